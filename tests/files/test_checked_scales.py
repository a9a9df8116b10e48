import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, normal
from tests.models.checkpoints import BF16, CODES, checkpoint


def with_row_scale(folder, codes, scale, dtype=np.float32):
    scales = np.ones((len(codes), 1), dtype)
    scales[150] = scale
    return checkpoint(folder, None, {"a.weight": codes, "a.weight_scale": scales})


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize("scale", [np.nan, np.inf, -np.inf, 0.0, -0.0])
def test_a_scale_that_spoils_its_block_is_refused(tmp_path, scale, dtype):
    folder = with_row_scale(tmp_path / "in", CODES, scale, dtype)
    message = rf"'a.weight_scale' holds a scale of {scale} at index \(150, 0\)"
    with pytest.raises(nc.Error, match=message):
        nc.convert(folder, tmp_path / "out")
    with pytest.raises(nc.Error, match=message):
        nc.load(folder)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("scale", [0, -2])
def test_a_negative_scale_and_a_zero_over_zeros_are_sound(tmp_path, scale):
    codes = CODES.copy()
    codes[150] = scale
    nc.convert(with_row_scale(tmp_path / "in", codes, scale), tmp_path / "out", to="float32")
    expected = codes.astype("f4")
    expected[150] *= scale
    assert_same(nc.load(tmp_path / "out"), expected)


def test_a_nan_exponent_of_mxfp4_is_refused(tmp_path):
    shard = {"w_blocks": np.ones((2, 2, 16), "u1"), "w_scales": np.uint8([[0, 127], [255, 127]])}
    with pytest.raises(nc.Error, match=r"nan at index \(1, 0\)"):
        nc.convert(checkpoint(tmp_path / "in", None, shard), tmp_path / "out")


@pytest.mark.parametrize("scale", [np.nan, 0])
def test_our_own_damaged_scales_are_refused_wherever_they_are_used(tmp_path, scale):
    nc.save(tmp_path / "x.fbin", normal((8, 4)))
    nc.quantize_file(tmp_path / "x.fbin", tmp_path / "q.i8bin")
    sidecar = tmp_path / "q.i8bin.scales.safetensors"
    sidecar.write_bytes(sidecar.read_bytes()[:-4] + np.float32(scale).tobytes())
    with pytest.raises(nc.Error, match="holds a scale of"):
        nc.convert(tmp_path / "q.i8bin", tmp_path / "out.fbin")
    with pytest.raises(nc.Error, match="holds a scale of"):
        nc.quantize_file(tmp_path / "x.fbin", tmp_path / "out.i8bin", like=tmp_path / "q.i8bin")
