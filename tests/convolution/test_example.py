import runpy
from pathlib import Path

import numpy as np
import pytest

import narrowcast as nc

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet18.py"))


def test_resnet18_matches_pytorch_and_sees_a_suit_and_a_uniform(example, capsys):
    example["main"]()
    assert "classes: [834, 652" in capsys.readouterr().out


def test_resnet18_in_int8_keeps_every_bias_and_its_verdict(example):
    torch = pytest.importorskip("torch")

    def int8_layer(weight, bias, **options):
        def convolve(x):
            qx = nc.quantize(x, "uint8")
            qw, qb = nc.quantize_layer(weight, bias, qx.scale)
            sums = np.asarray(nc.conv(qx, qw, qb, **options), np.float32)
            nc.assert_close(np.asarray(qb), bias, atol=2e-3)
            assert nc.compare(sums, torch.conv2d(x, weight, bias, **options)).snr_db > 20
            return torch.tensor(sums)

        return convolve

    logits = example["ResNet18"](example["load_state"](), int8_layer)(example["load_photo"]())
    assert logits.argmax() in (834, 652)
