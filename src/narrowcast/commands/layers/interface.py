"""`narrowcast_layer` of narrowcast_kernel.h, which is how a user's kernel is told of its layer."""

import ctypes
from typing import Any

from narrowcast.commands.layers.samples import CHANNELS_LAST, LayerSample

ARRAYS = ("weights", "bias", "multipliers", "shifts", "factors")


class LayerStruct(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int32 * 4) for name in ("input_shape", "output_shape")),
        *((name, ctypes.c_int32 * 2) for name in ("filter_size", "stride", "dilation")),
        ("padding", ctypes.c_int32 * 4),
        *((name, ctypes.c_int32) for name in ("groups", "is_depthwise")),
        *((name, ctypes.c_int32) for name in ("input_zero_point", "output_zero_point")),
        ("activation", ctypes.c_float * 2),
        *((name, ctypes.c_void_p) for name in ARRAYS),
    )


def numbers_of(sample: LayerSample, arguments: dict[str, Any]) -> dict[str, Any]:
    """The fields that are no pointers."""
    layer, is_integer = sample.layer, sample.dtype.is_integer
    zero_point = sample.x.zero_point if is_integer else None
    return {
        "input_shape": arguments["input"].shape,
        "output_shape": tuple(layer.output_shape[axis] for axis in CHANNELS_LAST),
        "filter_size": layer.window.kernel,
        "stride": layer.window.stride,
        "dilation": layer.window.dilation,
        "padding": layer.sides,
        "groups": layer.groups,
        "is_depthwise": int(layer.is_depthwise),
        "input_zero_point": 0 if zero_point is None else int(zero_point),
        "output_zero_point": sample.epilogue.get("output_zero_point", 0),
        "activation": tuple(arguments["activation"].tolist()),
    }
