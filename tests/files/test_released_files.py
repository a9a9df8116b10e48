"""Files that release 0.1 wrote must open for ever. Never write those in release_0_1/ again.

All were made from `SOURCE`. What they must hold is worked out here by each recipe's definition.
"""

import gzip
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc

FOLDER = Path(__file__).with_name("release_0_1")
SOURCE = ((np.arange(128) * 37 % 61 - 24) / 8).reshape(4, 32) * [[1], [2], [0.5], [4]]
E4M3, E2M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float4_e2m1fn


def rounded(values, kind):
    top = float(ml_dtypes.finfo(kind).max)
    return values.clip(-top, top).astype(kind).astype(float)


def symmetric(values, top, axis=None):
    scale = np.float32(abs(values).max(axis, keepdims=True) / top)
    return np.rint(np.float32(values) / scale) * scale


def uint4(blocks):
    low = blocks.min(1, keepdims=True)
    scale = np.float32((blocks.max(1, keepdims=True) - low) / 15)
    zero = np.rint(-low / scale)
    return ((np.rint(np.float32(blocks) / scale) + zero).clip(0, 15) - zero) * scale


def mx(kind):
    """The largest exponent of both types is 2."""
    scale = 2 ** (np.floor(np.log2(abs(SOURCE).max(1, keepdims=True))) - 2)
    return rounded(SOURCE / scale, kind) * scale


def nvfp4(blocks):
    overall = abs(blocks).max() / (6 * 448)
    scale = rounded(abs(blocks).max(1, keepdims=True) / 6 / overall, E4M3) * overall
    return rounded(blocks / scale, E2M1) * scale


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


SIGNS = np.where(SOURCE > 0, 1, -1)
RECIPES = {
    "plain": ("bfloat16", SOURCE),
    "int8": ("int8", symmetric(SOURCE, 127, axis=1)),
    "uint4": ("uint4", uint4(SOURCE.reshape(8, 16)).reshape(4, 32)),
    "fp8": ("float8_e4m3fn", rounded(SOURCE / (17.5 / 448), E4M3) * (17.5 / 448)),
    "mxfp4": ("float4_e2m1fn", mx(E2M1)),
    "mxfp6": ("float6_e2m3fn", mx(E2M3)),
    "mxint8": ("int8", SOURCE),
    "nvfp4": ("float4_e2m1fn", nvfp4(SOURCE.reshape(8, 16)).reshape(4, 32)),
    "binary": ("binary", SIGNS),
    "odd_int4": ("int4", symmetric(SOURCE[:3, :5], 7)),
}
WITH_SIDECARS = {
    **{f"base.{end}": ("int8", symmetric(SOURCE, 127)) for end in ("i8bin", "hdf5", "npz", "csv")},
    "normalized.i8bin": ("int8", symmetric(unit(SOURCE), 127)),
    "binary.u8bin": ("binary", SIGNS),
}


def assert_holds(tensor, dtype, values):
    assert (str(tensor.dtype), tensor.shape) == (dtype, values.shape)
    np.testing.assert_allclose(np.asarray(tensor, float), values, rtol=1e-6)


def test_every_recipe_in_a_safetensors_file_decodes_as_it_did():
    tensors = nc.load_all(FOLDER / "recipes.safetensors")
    assert (list(tensors), tensors.metadata) == (list(RECIPES), {"note": "kept"})
    for name, expected in RECIPES.items():
        assert_holds(tensors[name], *expected)


@pytest.mark.parametrize("name", WITH_SIDECARS)
def test_a_file_still_matches_its_sidecar_even_once_copied_and_gzipped(tmp_path, name):
    assert_holds(nc.load(FOLDER / name), *WITH_SIDECARS[name])
    shutil.copy(FOLDER / f"{name}.scales.safetensors", tmp_path)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress((FOLDER / name).read_bytes()))
    assert_holds(nc.load(tmp_path / f"{name}.gz"), *WITH_SIDECARS[name])


def test_queries_are_normalized_and_scaled_like_an_old_base(tmp_path):
    nc.save(tmp_path / "queries.fbin", np.float32(8 * SOURCE[:2]))
    nc.quantize_file(
        tmp_path / "queries.fbin", tmp_path / "queries.i8bin", like=FOLDER / "normalized.i8bin"
    )
    codes = (FOLDER / "normalized.i8bin").read_bytes()[8:]
    assert (tmp_path / "queries.i8bin").read_bytes()[8:] == codes[:64]
