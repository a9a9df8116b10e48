"""`testcase --suite corners`: small layers on which kernels go wrong, and their C runner."""

import math
import string
from collections.abc import Mapping
from importlib import resources
from typing import Any, NamedTuple

from narrowcast.commands.layers.cases import Case
from narrowcast.commands.layers.interface import ARRAYS, numbers_of
from narrowcast.commands.layers.networks import Kind, Layer
from narrowcast.commands.layers.options import parse_layer, parse_window
from narrowcast.commands.layers.samples import LayerSample
from narrowcast.dtypes import DType
from narrowcast.files.formats.c_header import prefix_of

INTERFACE = "narrowcast_kernel.h"
C_TYPES = {"float32": "float", "float64": "double"}
C_TYPES |= {name: f"{name}_t" for name in ("int8", "uint8", "int16")}


class Corner(NamedTuple):
    about: str
    sizes: str
    padding: str = "0"
    stride: str = "1"
    dilation: str = "1"
    activation: str | None = None

    def layer(self, kind: Kind) -> Layer:
        """A depthwise layer has as many input channels as output ones, or half as many."""
        sizes = list(map(int, self.sizes.split()))
        if kind == "depthwise":
            sizes[1] = sizes[-1] // (2 if sizes[-1] == 2 * sizes[1] else 1)
        return parse_layer(sizes, parse_window(self.stride, self.padding, self.dilation, 1), kind)


CORNERS = (
    Corner("whole vectors", "1 16 8 8 3 3 16", "same"),
    Corner("one channel", "1 1 7 7 3 3 1", "same"),
    Corner("three input channels", "1 3 9 9 3 3 8", "same", "2", activation="relu"),
    Corner("one channel over a vector", "1 17 5 5 3 3 17", "1"),
    Corner("one channel under a vector", "1 15 5 5 3 3 31", "1", activation="relu6"),
    Corner("two channels over a vector", "1 5 6 7 3 3 10"),
    Corner("one channel over a wide vector", "1 65 3 3 1 1 33"),
    Corner("one pixel", "1 12 1 1 1 1 11"),
    Corner("one column", "1 4 9 1 3 1 9", "same"),
    Corner("one row, with a tail", "1 8 1 19 1 5 12", "same"),
    Corner("a width one over a vector", "1 4 3 33 3 3 8", "1", activation="-1,1"),
    Corner("a width one under a vector", "1 8 3 15 1 1 13"),
    Corner("a batch", "3 6 4 5 2 3 9", "same"),
    Corner("an even filter, padded more after", "1 4 6 6 4 4 8", "same"),
    Corner("a stride, padded only after", "1 8 8 8 3 3 16", "same", "2"),
    Corner("other padding on each side", "1 4 6 7 3 3 9", "2:0,1:2"),
    Corner("a filter larger than the image", "1 4 3 3 5 5 8", "same"),
    Corner("a stride that leaves inputs over", "1 7 9 12 2 2 9", "0", "2,3"),
    Corner("a stride over a 1x1 filter", "1 8 7 7 1 1 12", "0", "2"),
    Corner("dilation", "1 4 9 9 3 3 8", "same", "1", "2"),
    Corner("other strides and dilations on each axis", "2 3 11 12 3 2 10", "1,2", "2,1", "2,3"),
    Corner("long sums", "1 128 5 5 3 3 8", "same"),
)


def interface_text() -> str:
    return _resource(INTERFACE)


def runner_text(entries: Mapping[str, tuple[Corner, LayerSample, Case]], dtype: DType) -> str:
    """`entries` are by the name of their header."""
    outputs = (sample.layer.output_shape for _, sample, _ in entries.values())
    return string.Template(_resource("runner.c")).substitute(
        element=C_TYPES[dtype.name],
        includes="\n".join(f'#include "{name}"' for name in entries),
        cases="\n".join(_initializer(name, *entry) for name, entry in entries.items()),
        largest=max(map(math.prod, outputs)),
        format="%.9g" if dtype.is_float else "%d",
    )


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="ascii")


def _initializer(header: str, corner: Corner, sample: LayerSample, case: Case) -> str:
    def array(name: str) -> str:
        return f"{prefix_of(header)}_{name}" if name in case.arrays else "0"

    fields = {name: _literal(value) for name, value in numbers_of(sample, case.arrays).items()}
    fields |= {name: array(name) for name in ARRAYS}
    layer = "".join(f"\n         .{name} = {value}," for name, value in fields.items())
    return (
        f'    {{"{header}: {corner.about} ({sample.layer.name})",\n     {{{layer}\n     }},\n'
        f"     {array('input')}, {array('output')}, {array('allowed_error')}, "
        f"{array('output')}_size}},"
    )


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_literal, value))}}}"
    return repr(value).replace("inf", "NARROWCAST_INFINITY")
