import gzip
import io
import multiprocessing
import os
import struct
import threading
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import narrowcast as nc
from narrowcast.files.io.input import Input, Unpacked
from tests.files.by_hand import assert_same, names_in, normal, written
from tests.support.platforms import posix_only

NOISE = np.random.default_rng(0).bytes(3 << 20)


def forked(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    return child


def succeeds(child):
    child.join(20)
    child.kill()
    return child.exitcode == 0


def test_an_input_needs_only_its_size_and_a_read_at_an_offset():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("member", b"contents")
    data = archive.getvalue()

    class InMemory(Input):
        def size_up_to(self, limit):
            return min(len(data), limit)

        def read_into(self, offset, out):
            out[:] = list(data[offset : offset + len(out)])

    assert InMemory().map(3, 9).tobytes() == data[3:12]
    assert InMemory().peek(len(data) - 2, 5) == data[-2:]
    assert zipfile.ZipFile(InMemory().for_library()).read("member") == b"contents"


@posix_only
@pytest.mark.parametrize("name", ["a.npz", "a.h5.gz"])
def test_forked_readers_each_get_the_values_that_they_ask_for(tmp_path, name):
    arrays = {str(number): normal((8, 64), number) for number in range(30)}
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({key: values.astype(">f4") for key, values in arrays.items()})
    written(tmp_path / "a.h5.gz", gzip.compress((tmp_path / "a.h5").read_bytes()))
    loaded = nc.load_all(tmp_path / name)

    def read_all():
        for key in [*arrays] * 20:
            assert_same(loaded[key], arrays[key])

    assert all(map(succeeds, [forked(read_all) for _ in range(3)]))


@posix_only
def test_a_fork_while_another_thread_unpacks_finishes_the_stream_itself(tmp_path):
    parent, is_midway, has_forked = os.getpid(), threading.Event(), threading.Event()

    class Pausing(io.BytesIO):
        def read1(self, count):
            if self.tell() and os.getpid() == parent:
                is_midway.set()
                has_forked.wait()
            return super().read1(count)

    def read_all():
        assert unpacked.peek(0, len(NOISE) + 1) == NOISE

    unpacked = Unpacked(Path("noise.gz"), tmp_path, lambda: Pausing(NOISE))
    (thread := threading.Thread(target=lambda: unpacked.size)).start()
    is_midway.wait()
    child = forked(read_all)
    has_forked.set()
    thread.join()
    assert succeeds(child)
    read_all()


def test_a_stream_that_was_interrupted_is_not_taken_for_a_shorter_one(tmp_path):
    interruptions = [KeyboardInterrupt]

    class Interrupted(io.BytesIO):
        def read1(self, count):
            piece = super().read1(count)
            if self.tell() > count and interruptions:
                raise interruptions.pop()
            return piece

    unpacked = Unpacked(Path("noise.gz"), tmp_path, lambda: Interrupted(NOISE))
    with pytest.raises(KeyboardInterrupt):
        unpacked.peek(0, len(NOISE))
    assert unpacked.peek(0, len(NOISE)) == NOISE


@pytest.mark.parametrize(
    "suffix", [".fbin", ".i8bin", ".fvecs", ".npy", ".idx", ".safetensors", ".h5", ".raw", ".npz"]
)
def test_a_gzipped_file_is_not_unpacked_far_past_its_header(tmp_path, suffix):
    values = nc.quantize(normal((2, 2)), "int8") if suffix == ".i8bin" else normal((2, 2))
    nc.save(tmp_path / f"a{suffix}", values)
    start = gzip.compress((tmp_path / f"a{suffix}").read_bytes() + bytes(8 << 20), 1)
    # Whoever unpacks to the end meets a wrong checksum, and gives another message.
    long = written(tmp_path / f"a{suffix}.gz", start[:-8] + struct.pack("<II", 1, 1))
    told = {"dtype": "float32", "shape": (2, 2)} if suffix == ".raw" else {}
    with pytest.raises(nc.Error, match="unpacks to over"):
        nc.load(long, **told)


@pytest.mark.parametrize("name", ["a.npz.gz", "a.parquet.gz"])
def test_a_gzipped_file_of_another_format_is_not_unpacked_to_find_an_index(tmp_path, name):
    with pytest.raises(nc.Error, match="unpacks to over"):
        nc.load(written(tmp_path / name, gzip.compress(bytes(3 << 20), 1)))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_gzipped_archive_may_be_as_long_as_its_members(tmp_path, save, is_streamed):
    class Stream(io.BytesIO):
        def seek(self, *where):
            if is_streamed:  # The sizes then follow each member's data.
                raise OSError
            return super().seek(*where)

    noise = np.frombuffer(NOISE, np.uint8)
    save(archive := Stream(), first=noise[:10], second=noise)
    path = written(tmp_path / "a.npz.gz", gzip.compress(archive.getvalue(), 0))
    assert_same(nc.load(path, "second"), noise)


def test_gzipped_parquet_is_read(tmp_path):
    nc.save(tmp_path / "a.parquet", values := normal((2000, 200)))
    packed = gzip.compress((tmp_path / "a.parquet").read_bytes(), 0)
    assert_same(nc.load(written(tmp_path / "a.parquet.gz", packed)), values)


def write_chunked(path, values):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=values, chunks=(10, 32))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", nc.save),
        ("a.h5", write_chunked),
        ("a.npy", lambda path, values: np.save(path, np.asfortranarray(values))),
        ("a.npz", np.savez_compressed),
    ],
)
def test_an_input_that_is_rewritten_meanwhile_is_refused(tmp_path, small_chunks, name, write):
    source = tmp_path / name
    write(source, -normal((100, 32)))
    later = source.read_bytes()
    source.unlink()
    write(source, normal((100, 32)))
    os.utime(source, (0, 0))
    loaded = nc.load_all(source)

    def rewrite(*progress):
        with source.open("r+b") as file:
            file.write(later)

    with pytest.raises(nc.Error, match="changed while it was being read"):
        nc.convert(source, tmp_path / "out.fbin", progress=rewrite)
    assert names_in(tmp_path) == [name]
    with pytest.raises(nc.Error, match="changed while it was being read"):
        next(iter(loaded.values()))
