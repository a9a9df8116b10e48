"""`compare`, with all its statistics, beside `allclose`, which gives only a verdict."""

import sys
from functools import partial

import numpy as np
import torch

import narrowcast as nc
from benchmarks.timing import OURS, Case, Command

LARGE = 2**24
RTOL, ATOL = 1e-2, 1e-3
_COMPARE_WITH_NUMPY = """
import sys, numpy as np
sys.exit(not np.allclose(np.load(sys.argv[1]), np.load(sys.argv[2]), rtol=1e-2, atol=1e-3))
"""
_MEASURE_WITH_NUMPY = """
import sys, numpy as np
x = np.load(sys.argv[1])
print(x.min(), x.max(), x.mean(), x.std())
print(np.count_nonzero(x), np.isnan(x).sum(), np.isinf(x).sum())
"""

VIEWS = {
    "both transposed": lambda a, e: (a.T, e.T),
    "one transposed": lambda a, e: (np.asfortranarray(a), e),
    "every other column": lambda a, e: (a[:, ::2], e[:, ::2]),
    "3 columns": lambda a, e: (a.reshape(-1, 23)[:, :3], e.reshape(-1, 23)[:, :3]),
}


def cases(scale, folder):
    size, rows = LARGE * scale, 2**19 * scale
    yield _case("float32, large", partial(plain, "float32", "float32", size), 5, size)
    yield Case("command: compare", partial(compare_files, folder, rows), 2, 128 * rows, rounds=3)
    yield Case("command: info --stats", partial(measure_file, folder, rows), 2, rounds=3)
    yield Case("command: survey, vectors", partial(survey_file, folder, rows), rounds=2)
    if scale > 1:
        return
    for power in (8, 16):
        prepare = partial(plain, "float32", "float32", 2**power)
        yield _case(f"float32, 2^{power}", prepare, 2, 2**power)
    for power in (16, 24):
        yield _case(f"assert_close, 2^{power}", partial(asserted, 2**power), 5, 2**power)
    for types in (("float64",) * 2, ("bfloat16", "float32"), ("float16",) * 2, ("int64",) * 2):
        yield _case(f"{' with '.join(types)}, large", partial(plain, *types, size), 2, size)
    yield _case("float32, a tenth failing", partial(failing, size), 2, size)
    yield _case("float32, errors that grow", partial(growing, size), 2, size)
    for recipe in ("int8", "mxfp4"):
        yield _case(f"{recipe} with float32, large", partial(quantized, recipe, size), 4, size)
    for name, view in VIEWS.items():
        yield _case(f"float32, {name}", partial(strided, view), 2, None)


def _case(name, prepare, target, size):
    return Case(name, prepare, target, size, aside=("torch.allclose",), rounds=3)


def pair(shape, actual_type="float32", expected_type="float32"):
    expected = nc.random(shape, "float32", nc.Normal(0, 100), seed=1)
    actual = expected * nc.random(shape, "float32", nc.Uniform(0.99999, 1.00001), seed=2)
    return nc.cast(actual, actual_type), nc.cast(expected, expected_type)


def contest(actual, expected, *, decode=lambda x: x):
    contestants = {
        OURS: lambda: nc.compare(actual, expected, rtol=RTOL, atol=ATOL).ok,
        "np.allclose": lambda: np.allclose(decode(actual), expected, RTOL, ATOL),
    }
    if actual.dtype == expected.dtype:
        tensors = torch.from_numpy(actual), torch.from_numpy(expected)
        contestants["torch.allclose"] = lambda: torch.allclose(*tensors, RTOL, ATOL)
    return contestants


def plain(actual_type, expected_type, size):
    return contest(*pair(size, actual_type, expected_type))


def asserted(size):
    actual, expected = pair(size)
    ours = partial(nc.assert_close, actual, expected, rtol=RTOL, atol=ATOL)
    return contest(actual, expected) | {OURS: ours}


def failing(size):
    actual, expected = pair(size)
    return contest(
        actual + nc.random(size, dist=nc.Sparse(nc.Normal(0, 50), 0.1), seed=3), expected
    )


def growing(size):
    return contest(nc.random(size, dist=nc.Ramp(0, 1.001)), nc.random(size, dist=nc.Ramp()))


def quantized(recipe, size):
    _, expected = pair((size // 4096, 4096))
    return contest(nc.quantize(expected, recipe), expected, decode=nc.dequantize)


def strided(view):
    return contest(*view(*pair((2001, 2001))))


def _save_pair(folder, rows):
    paths = folder / "actual.npy", folder / "expected.npy"
    if not paths[0].exists():
        for path, array in zip(paths, pair((rows, 128)), strict=True):
            np.save(path, array)
    return paths


def compare_files(folder, rows):
    paths = _save_pair(folder, rows)
    return {
        OURS: Command.narrowcast("compare", *paths, "--rtol", RTOL, "--atol", ATOL),
        "NumPy": Command(sys.executable, "-c", _COMPARE_WITH_NUMPY, *paths),
    }


def measure_file(folder, rows):
    path = _save_pair(folder, rows)[0]
    return {
        OURS: Command.narrowcast("info", path, "--stats"),
        "NumPy": Command(sys.executable, "-c", _MEASURE_WITH_NUMPY, path),
    }


def survey_file(folder, rows):
    return {OURS: Command.narrowcast("survey", _save_pair(folder, rows)[0])}
