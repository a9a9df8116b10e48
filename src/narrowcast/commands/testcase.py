"""`narrowcast testcase`: a layer's data and expected output, laid out for firmware."""

# ruff: noqa: PT028 (`testcase` is no test)

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.casting import Cast
from narrowcast.commands.layers import options
from narrowcast.commands.layers.samples import CHANNELS_LAST, DEFAULT_SEED, LayerSample, make_sample
from narrowcast.commands.layers.verdicts import pieces_of, reference
from narrowcast.commands.saving import save
from narrowcast.commands.tables import printable
from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.options import Limits, read_activation
from narrowcast.convolution.requantization import Rule
from narrowcast.errors import Error, check_choice
from narrowcast.files.io.paths import check_local
from narrowcast.files.messages import dimensions
from narrowcast.layout import Shape, ShapeLike
from narrowcast.tensor import Tensor

_SUFFIXES = {"c": ".h", "safetensors": ".safetensors"}
_FILTERS_LAST = (1, 2, 3, 0)


@dataclass(frozen=True)
class GoldenCase:
    path: Path
    dtype: str
    output_shape: Shape
    """NHWC."""
    seed: int
    requantize: Rule | None
    """None for a layer of floats."""

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("path", "dtype", "output_shape", "seed")}

    def __str__(self) -> str:
        outputs = f"{dimensions(self.output_shape)} {self.dtype} outputs"
        under = f", under the {self.requantize} rule" if self.requantize else ""
        return printable(f"Wrote {self.path}: {outputs}{under}.")


def testcase(
    folder: str | os.PathLike[str],
    sizes: ShapeLike | str | None = None,
    *,
    stride: ShapeLike | str = 1,
    padding: PaddingLike | str = 0,
    dilation: ShapeLike | str = 1,
    groups: int = 1,
    activation: str | Limits | None = None,
    dtype: object = "float32",
    seed: int = DEFAULT_SEED,
    requantize: Rule | None = None,
    format: str = "c",
    name: str = "testcase",
    overwrite: bool = False,
) -> GoldenCase:
    """Write a layer's seeded data and its expected output, to test a kernel against.

    `sizes` are N, IC, IH, IW, FH, FW and OC. `name` is the file's, and starts every identifier of
    a C header. Integer layers follow the "tflite" rule unless `requantize` names another.
    """
    layer = options.parse_layer(sizes, options.parse_window(stride, padding, dilation, groups))
    element, rule = options.parse_arithmetic(dtype, requantize, "tflite")
    suffix = _SUFFIXES[check_choice(option("format"), format, _SUFFIXES)]
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise Error(f"{option('name')} must be a C identifier, but is {name!r}.")
    sample = make_sample(layer, element, seed, options.parse_activation(activation), rule)
    about = {
        "layout": f"NHWC, with {'1HWO' if _is_depthwise(sample) else 'OHWI'} weights",
        "seed": str(seed),
    }
    if element.is_integer:
        about["requantize"] = rule
    check_local(folder)
    arrays, path = _arrays(sample), Path(folder, name + suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path, arrays, overwrite=overwrite, metadata=about)
    shape = arrays["output"].shape
    return GoldenCase(path, element.name, shape, seed, rule if element.is_integer else None)


# Else pytest would run it as a test wherever it is imported by name.
testcase.__test__ = False  # type: ignore[attr-defined]


def _arrays(sample: LayerSample) -> dict[str, Any]:
    """Activations are NHWC. Weights are OHWI, or 1HWO if the layer is depthwise."""
    geometry, epilogue = sample.layer.geometry, sample.epilogue
    window, (expected, allowed) = geometry.window, _expected(sample)
    scales = {
        "scale": epilogue.get("output_scale"),
        "zero_point": epilogue.get("output_zero_point"),
    }
    arrays = {
        "stride": np.array(window.stride, np.int32),
        "dilation": np.array(window.dilation, np.int32),
        "padding": np.array(geometry.padding, np.int32),
        "groups": np.array(window.groups, np.int32),
        "input": sample.x.transpose(CHANNELS_LAST),
        "weights": sample.weight.transpose(
            _FILTERS_LAST if _is_depthwise(sample) else CHANNELS_LAST
        ),
        "bias": sample.bias,
        "output": Tensor.from_codes(expected, **scales).transpose(CHANNELS_LAST),
    }
    if sample.dtype.is_integer:
        return arrays | _requantization(sample)
    limits = np.array(read_activation(epilogue["activation"]), np.float32)
    return arrays | {"activation": limits, "allowed_error": allowed.transpose(CHANNELS_LAST)}


def _is_depthwise(sample: LayerSample) -> bool:
    window = sample.layer.geometry.window
    return window.groups > 1 and window.group_channels == 1


def _expected(sample: LayerSample) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """The reference in the layer's type, and how far a kernel may be from that rounded value."""
    shape = sample.layer.output_shape
    expected, allowed = np.empty(shape, sample.dtype.numpy), np.empty(shape, np.float32)
    to_type, to_float64 = Cast(sample.dtype), Cast("float64")
    upward = Cast("float32", rounding="up")
    for piece in pieces_of(sample):
        exact, around_exact = reference(sample, piece)
        piece.of(expected)[...] = rounded = to_type(exact)
        piece.of(allowed)[...] = upward(around_exact + abs(to_float64(rounded) - exact))
    return expected, allowed


def _requantization(sample: LayerSample) -> dict[str, NDArray[Any]]:
    steps = sample.conv().requantization(sample.x)
    arrays = {
        "multipliers": steps.multipliers.astype(np.int32),
        "shifts": steps.shifts.astype(np.int32),
        "activation": np.array([steps.low[0], steps.high[0]], np.int32),
    }
    return arrays | {"factors": steps.factors} if steps.rule == "onnx" else arrays
