"""The commands that no other area times, as whole processes beside the scripts they replace."""

import os
import pydoc_data.topics
import re
import shutil
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import narrowcast as nc
from benchmarks.files import GB, normal, vectors
from benchmarks.timing import OURS, Case, Command

PEERS = Path(__file__).with_name("command_peers.py")
MODEL, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 4096


def cases(scale, folder):
    if scale != 1:
        return
    for size, rows, images in (("small", 5000, 1), ("large", 1_000_000, 32)):
        yield Case(f"command: neighbors, {size}", partial(neighbors, folder, rows), rounds=2)
        yield Case(f"command: recall, {size}", partial(recall, folder, rows // 10), rounds=3)
        yield Case(f"command: conv, {size}", partial(conv, folder, images), rounds=2)
        yield Case(f"command: rows from HTTP, {size}", partial(remote, folder, rows), rounds=3)
    yield Case("command: testcase, 22 corners", partial(corners, folder), rounds=2)
    yield Case("command: survey, a model", survey, rounds=2)
    # PyTorch runs the model for both, so the most that can be asked is to add little to that.
    yield Case("command: calibrate", partial(calibrate, folder), 0.8, rounds=1)
    yield Case("command: compare --text", partial(divergence, folder), 0.8, rounds=1)


def contest(ours, peer, *arguments, output=None):
    def clear():
        if output and output.is_dir():
            shutil.rmtree(output)
        elif output:
            output.unlink(missing_ok=True)
        os.sync()

    contestants = {OURS: Command.narrowcast(*ours, before=clear)}
    contestants[OURS].time()  # This brings the input and the kernels into their caches.
    if peer:
        contestants[peer] = Command(sys.executable, "-P", PEERS, peer, *arguments, before=clear)
    return contestants


def saved(path, values):
    nc.save(path, values, overwrite=True)
    return path


def neighbors(folder, rows):
    base = saved(folder / "base.fbin", normal((rows, 128)))
    queries = saved(folder / "queries.fbin", nc.random((1000, 128), dist=nc.Normal(), seed=2))
    files = base, queries, folder / "truth.bin"
    return contest(("neighbors", *files), "faiss_truth", *files, output=files[-1])


def recall(folder, queries):
    files = [folder / "found.ibin", folder / "true.ibin"]
    for path, ids in zip(files, found_and_true_ids(queries, 100), strict=True):
        saved(path, ids)
    return contest(("recall", *files), "set_recall", *files)


def found_and_true_ids(queries, k):
    """Rows of distinct ids, of which nine in ten are shared."""
    ids = nc.random((queries, k + k // 10), "int32", nc.Distinct(), seed=1) & (2**31 - 1)
    return ids[:, -k:].copy(), ids[:, :k].copy()


def conv(folder, images):
    x = saved(folder / "x.npy", normal((images, 64, 112, 112)))
    files = x, saved(folder / "w.npy", normal((64, 64, 3, 3))), folder / "y.npy"
    return contest(("conv", *files, "--padding", 1), "pytorch_conv", *files, output=files[-1])


class RangeHandler(BaseHTTPRequestHandler):
    """Serves any range of one file, `server.file`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path = self.server.file
        if self.path != f"/{path.name}":
            return self.send_error(404)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        size = path.stat().st_size
        count = min(last + 1, size) - first
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + count - 1}/{size}")
        self.send_header("Content-Length", count)
        self.end_headers()
        with path.open("rb") as file:
            return self.connection.sendfile(file, first, count)

    def log_message(self, *_):
        pass


def remote(folder, rows):
    """Loopback has no latency for parallel ranges to hide, so this shows only their cost."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler)
    server.file = folder / "far.fbin"
    if not server.file.exists():
        vectors(server.file.name, GB, 128, folder)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    files = f"http://127.0.0.1:{server.server_port}/{server.file.name}", folder / "near.fbin"
    ours = "convert", *files, "--rows", f":{rows}"
    return contest(ours, "urllib_rows", *files, rows, output=files[-1])


def corners(folder):
    ours = "testcase", folder / "corners", "--suite", "corners", "--dtype", "int8"
    return contest(ours, None, output=folder / "corners")


def model():
    from huggingface_hub import snapshot_download

    return snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])


def survey():
    return contest(("survey", model()), None)


def sample_text(folder):
    (folder / "text.txt").write_text(pydoc_data.topics.topics["specialnames"], "utf-8")
    return folder / "text.txt"


def calibrate(folder):
    text, output = sample_text(folder), folder / "importance.safetensors"
    ours = "calibrate", model(), text, output, "--tokens", TOKENS
    return contest(ours, "hooked_forward", model(), text, TOKENS, output=output)


def divergence(folder):
    text, small = sample_text(folder), folder / "small"
    nc.quantize_file(model(), small, "w4a16", block=64)
    ours = "compare", small, model(), "--text", text, "--tokens", TOKENS
    return contest(ours, "pytorch_divergence", small, model(), text, TOKENS)
