"""Inputs at an address: on fsspec's memory file system, and on a server that runs on loopback."""

import base64
import gzip
import http.server
import json
import pickle
import re
import sys
import threading
import traceback
import zlib
from pathlib import Path

import fsspec
import numpy as np
import pytest

import narrowcast as nc
from narrowcast.cli import main
from narrowcast.files.io import remote_input, remote_requests
from narrowcast.files.io.paths import as_path, input_at

X = np.random.default_rng(0).normal(size=(3000, 32)).astype(np.float32)
SECRETS = ("alice", "hunter2", "sig=", "t0ken")


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves ranges of the working folder's files. `server.fault` may answer in its place."""

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        server.requests.append((self.path, self.headers.get("Authorization")))
        if not path.is_file():
            return super().do_GET()
        data = path.read_bytes()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        part = data[first : last + 1]
        headers = {
            "Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}",
            "Content-Length": len(part),
            "ETag": zlib.crc32(data),
        }
        status, headers, part = server.fault(path, first, headers, part) or (206, headers, part)
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        server.sent.append(len(part))
        return self.wfile.write(part)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(remote_requests, "RETRY_SECONDS", (0, 0))
    nc.save("x.fbin", X)


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler, False) as running:
        running.request_queue_size = 64
        running.server_bind()
        running.server_activate()
        running.requests, running.sent, running.fault = [], [], lambda *_: None
        running.handle_error = lambda *_: None
        running.root = f"127.0.0.1:{running.server_port}"
        running.url = lambda name: f"http://alice:hunter2@{running.root}/{name}?sig=t0ken%2F"
        thread = threading.Thread(target=running.serve_forever, args=(0.005,))
        thread.start()
        yield running
        running.shutdown()
        thread.join()


@pytest.fixture(params=["http", "memory"])
def publish(request, tmp_path):
    """Gives the address of a file or folder of the working folder."""
    if request.param == "http":
        yield request.getfixturevalue("server").url
        return
    memory = fsspec.filesystem("memory")

    def copied(name):
        for path in filter(Path.is_file, Path().rglob("*")):
            memory.pipe_file(f"/{tmp_path.name}/{path.as_posix()}", path.read_bytes())
        return f"memory://{tmp_path.name}/{name}"

    yield copied
    memory.rm(f"/{tmp_path.name}", recursive=True)


def refusal(call, *arguments, kind=nc.Error):
    """The message. Nothing in its traceback, or chained to it, may hold a secret."""
    with pytest.raises(kind) as caught:
        call(*arguments)
    text = "".join(traceback.format_exception(caught.value)) + repr(caught.value.__context__)
    assert not [secret for secret in SECRETS if secret in text]
    return str(caught.value)


@pytest.mark.parametrize(
    "suffix", [".fbin", ".fvecs", ".npz", ".hdf5", ".parquet", ".arrow", ".csv", ".safetensors"]
)
def test_formats_are_read_at_an_address(publish, suffix):
    nc.save(f"y{suffix}", X)
    np.testing.assert_array_equal(nc.load(publish(f"y{suffix}"), rows="5:").astype("f4"), X[5:])


def test_scales_shards_and_gzip_are_found(publish):
    Path("parts").mkdir()
    for number in (1, 2):
        nc.quantize_file("x.fbin", f"parts/{number}-of-2.i8bin", center=True, metric="l2")
    Path("x.fbin.gz").write_bytes(gzip.compress(Path("x.fbin").read_bytes(), 1))
    for name in ("parts/1-of-2.i8bin", "parts/", "par*/*.i8bin", "x.fbin.gz"):
        np.testing.assert_array_equal(nc.load(publish(name)), nc.load(name))
    like = publish("parts/1-of-2.i8bin.scales.safetensors")
    assert nc.quantize(X, like=like).tobytes() == nc.load("parts/1-of-2.i8bin").tobytes()


def test_a_model_folder_is_converted_with_its_other_files(publish):
    Path("model/extra").mkdir(parents=True)
    Path("model/config.json").write_text('{"dtype": "float32"}')
    Path("model/extra/notes.txt").write_text("kept")
    nc.save("model/model.safetensors", {"a.weight": X})
    nc.convert(publish("model/"), "out/", to="float16")
    np.testing.assert_array_equal(nc.load("out"), X.astype(np.float16))
    assert Path("out/extra/notes.txt").read_text() == "kept"
    assert json.loads(Path("out/config.json").read_text()) == {"dtype": "float16"}


@pytest.mark.parametrize("suffix", [".fbin", ".fvecs", ".npy"])
def test_only_the_rows_asked_for_are_fetched(server, suffix):
    nc.save(f"big{suffix}", np.tile(X, (10, 1)))
    nc.convert(server.url(f"big{suffix}"), "out.npy", rows=":2000")
    np.testing.assert_array_equal(np.load("out.npy"), X[:2000])
    assert sum(server.sent) < 1.05 * X[:2000].nbytes + remote_requests.HEAD_BYTES
    login = f"Basic {base64.b64encode(b'alice:hunter2').decode()}"
    assert (f"/big{suffix}?sig=t0ken%2F", login) in server.requests


def test_ranges_are_fetched_side_by_side(server, monkeypatch):
    monkeypatch.setattr(remote_input, "REQUEST_BYTES", X.nbytes // 4)
    together = threading.Barrier(4, timeout=20)
    server.fault = lambda path, first, *_: first and together.wait() and None
    np.testing.assert_array_equal(nc.load(server.url("x.fbin")), X)


def test_an_input_can_be_sent_to_a_worker(server):
    file = pickle.loads(pickle.dumps(input_at(as_path(server.url("x.fbin")))))
    assert file.peek(8, X.nbytes) == X.tobytes()


def cut_short(path, first, headers, part):
    return first and (206, headers, part[:100])


def unavailable(path, first, headers, part):
    return first and (503, {"Content-Length": 0}, b"")


def without_ranges(path, first, headers, part):
    return 200, {"Content-Length": path.stat().st_size}, path.read_bytes()


def another_range(path, first, headers, part):
    return first and (206, headers | {"Content-Range": f"bytes 0-9/{path.stat().st_size}"}, part)


def changing(path, first, headers, part):
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))


@pytest.mark.parametrize("fault", [cut_short, unavailable])
def test_a_passing_fault_is_retried(server, fault):
    left = [fault, fault]
    server.fault = lambda path, first, *rest: first and left and left.pop()(path, first, *rest)
    np.testing.assert_array_equal(nc.load(server.url("x.fbin")), X)
    assert not left


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (cut_short, "the reply was cut short, in each of 3 tries"),
        (unavailable, "the server answered 503, in each of 3 tries"),
        (without_ranges, "does not send ranges"),
        (another_range, "does not send ranges"),
        (changing, "changed while it was being read"),
    ],
)
def test_a_lasting_fault_is_named_and_leaves_no_output(server, fault, reason):
    server.fault = fault
    message = refusal(nc.convert, server.url("x.fbin"), "out.npy")
    assert message.startswith(f"http://{server.root}/x.fbin: ")
    assert reason in message
    assert not Path("out.npy").exists()


def test_a_file_that_is_replaced_is_refused(publish):
    file = input_at(as_path(publish("x.fbin")))
    nc.save("x.fbin", -X, overwrite=True)
    publish("x.fbin")
    assert "changed while" in refusal(file.peek, 100_000, 8)


def test_a_missing_file_is_not_found(publish):
    assert "absent.fbin" in refusal(nc.load, publish("absent.fbin"), kind=FileNotFoundError)


def test_codes_whose_scales_may_be_forbidden_are_read_only_on_request(server):
    nc.quantize_file("x.fbin", "x.i8bin")
    server.fault = lambda path, *_: path.suffix != ".i8bin" and (403, {"Content-Length": 0}, b"")
    url = server.url("x.i8bin")
    assert "If they are plain values, give dtype='int8'" in refusal(nc.load, url)
    assert np.array_equal(nc.load(url, dtype="int8"), nc.load("x.i8bin").codes)


def test_misplaced_addresses_are_refused_without_their_secrets(server, monkeypatch):
    url = server.url("x.fbin")
    assert "on this machine" in refusal(nc.convert, "x.fbin", url)
    assert "on this machine" in refusal(nc.save, url, X)
    assert "chain" in refusal(nc.load, f"simplecache::{url}")
    assert "%2F" in refusal(nc.load, url.replace(":hunter2", ":hunter2/"))
    assert "x.what" in refusal(nc.load, Path(url.replace(".fbin", ".what")), kind=OSError)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert "narrowcast[remote]" in refusal(nc.load, url)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("info URL --stats", 0),
        ("convert URL out.hdf5", 0),
        ("quantize URL out.i8bin", 0),
        ("compare URL URL", 0),
        ("survey URL --rows :60 --queries URL", 0),
        ("neighbors URL URL out.hdf5 -k 1", 0),
        ("recall URL URL", 2),
        ("info x.fbin URL", 2),
        ("random URL --shape 2", 2),
    ],
)
@pytest.mark.parametrize("view", [[], ["--json"]])
def test_no_command_shows_or_writes_a_secret(server, capsys, line, status, view):
    assert main([*line.replace("URL", server.url("x.fbin")).split(), *view]) == status
    written = b"".join(path.read_bytes() for path in Path().iterdir()).decode("latin-1")
    text = "".join(capsys.readouterr()) + written
    assert not [secret for secret in SECRETS if secret in text]


def test_an_address_given_for_an_array_or_a_kernel_is_not_quoted():
    address = "memory://user:hush@x.npy?key=hush"
    assert "hush" not in str(as_path(f" {address}"))
    for call in (
        lambda: nc.cast(address, "int8"),
        lambda: nc.compare([address], [1]),
        lambda: nc.bench((1,) * 7, kernel=address),
        lambda: nc.calibrate("model", "text.txt", address),
    ):
        with pytest.raises(nc.Error) as refused:
            call()
        assert "hush" not in "".join(traceback.format_exception(refused.value))


def test_a_table_of_layers_is_read_at_an_address(publish):
    Path("layers.csv").write_text("ic,ih,iw,oc,kh,kw\n1,1,1,1,1,1\n")
    assert nc.bench(layers=publish("layers.csv"), algorithm="direct", rounds=1).ok
