"""The cache, the pool and the settings, as whole processes meet them."""

import os
import subprocess
import sys

import numpy as np
import pytest

import narrowcast as nc
from tests.support.platforms import posix_only

CAST = """
import numpy as np, narrowcast as nc
x = np.arange(300_000, dtype=np.float32) % 2000
def check():
    assert (nc.cast(x, "float16") == x).all()
check()
"""
NO_COMPILING = "from narrowcast.jit import compiler; compiler.compile_module = None\n"


def start(code, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], env=inherited | environment, **pipes)


def finish(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return output.strip()


def run(code, **environment):
    return finish(start(code, **environment))


def test_eight_processes_fill_one_empty_cache_and_the_next_compiles_nothing(tmp_path):
    cache = {"NARROWCAST_CACHE_DIR": str(tmp_path / "new")}
    for process in [start(CAST, **cache) for _ in range(8)]:
        finish(process)
    run(NO_COMPILING + CAST, **cache)
    assert os.name != "posix" or (tmp_path / "new").stat().st_mode & 0o077 == 0


def test_damaged_cache_files_are_replaced(tmp_path):
    run(CAST, NARROWCAST_CACHE_DIR=str(tmp_path))
    empty, cut, flipped, swapped = sorted(tmp_path.iterdir(), key=os.path.getsize)[-4:]
    swapped.write_bytes(cut.read_bytes())
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:200] + b"\xcc" * 50 + flipped.read_bytes()[250:])
    run(CAST, NARROWCAST_CACHE_DIR=str(tmp_path))
    run(NO_COMPILING + CAST, NARROWCAST_CACHE_DIR=str(tmp_path))


@posix_only
def test_code_that_others_could_have_written_is_not_run(tmp_path):
    run(CAST, NARROWCAST_CACHE_DIR=str(tmp_path))
    for file in tmp_path.iterdir():
        file.chmod(0o666)
    process = start(NO_COMPILING + CAST, NARROWCAST_CACHE_DIR=str(tmp_path))
    assert "'NoneType' object is not callable" in process.communicate()[1]


def test_a_home_that_cannot_be_written_works(tmp_path):
    (tmp_path / "home").touch()  # Not even root can make a folder in a file.
    run(CAST, HOME=str(tmp_path / "home"), XDG_CACHE_HOME="", NARROWCAST_CACHE_DIR="")


@posix_only
def test_a_fork_after_use_works_in_both_processes():
    forks = """
import os
for _ in range(10):
    check()
    if (child := os.fork()) == 0:
        check()
        os._exit(int((nc.cast(x, "int16") != x).any()))
    assert os.waitpid(child, 0)[1] == 0
"""
    run(CAST + forks, NARROWCAST_NUM_THREADS="3")


@posix_only
def test_a_fork_while_another_thread_compiles_leaves_the_child_able_to(tmp_path):
    forks = """
import os, signal, threading
busy = threading.Thread(target=lambda: [nc.cast(x, to) for to in ("int8", "int16", "int32")])
busy.start()
for _ in range(3):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int((nc.cast(x, "uint16") != x).any()))
    assert os.waitpid(child, 0)[1] == 0
"""
    run(CAST + forks, NARROWCAST_CACHE_DIR=str(tmp_path))


def test_eight_threads_compile_and_run_at_once(tmp_path):
    threads = """
from concurrent.futures import ThreadPoolExecutor
def work(dtype):
    return all((nc.cast(x, dtype) == x).all() for _ in range(100))
print(all(ThreadPoolExecutor(8).map(work, ["int16", "int32", "float64", "float16"] * 2)))
"""
    assert (
        run(CAST.removesuffix("check()\n") + threads, NARROWCAST_CACHE_DIR=str(tmp_path)) == "True"
    )


@posix_only
def test_a_long_call_can_be_interrupted():
    interrupted = """
import signal, threading
endless = np.broadcast_to(np.float32(1), (2**20, 2**20))
signal.signal(signal.SIGINT, signal.default_int_handler)
nc.quantize(endless[:9], "int8")
threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
try:
    nc.quantize(endless, "int8", percentile=50)
except KeyboardInterrupt:
    check()
    print("stopped")
"""
    assert run(CAST + interrupted) == "stopped"


def test_flush_to_zero_left_on_by_another_library_changes_nothing():
    torch = pytest.importorskip("torch")
    x = np.full(100_000, 1e-40)
    expected = x.astype(np.float32).tobytes()
    torch.set_flush_denormal(True)
    try:
        assert nc.cast(x, "float32").tobytes() == expected
        assert not x.astype(np.float32).view(np.uint32).any()  # The caller's mode is back.
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"NARROWCAST_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, "3"),
        ({"OMP_NUM_THREADS": "5,2"}, "5"),
        ({"NARROWCAST_NUM_THREADS": "many"}, "NARROWCAST_NUM_THREADS must be a whole number"),
    ],
)
def test_the_default_thread_count(environment, expected):
    code = (
        "import narrowcast as nc\ntry: print(nc.get_num_threads())\nexcept nc.Error as e: print(e)"
    )
    assert run(code, **environment).startswith(expected)
