"""The options that describe a convolution, which `conv`, `bench` and `testcase` share."""

from typing import Annotated, Any

from narrowcast.cli.parser import Argument, Option
from narrowcast.commands.layers.networks import Layer
from narrowcast.commands.layers.samples import TYPES
from narrowcast.convolution.requantization import RULES
from narrowcast.errors import Error
from narrowcast.files.read_options import parse_sizes

SIZE_NAMES = ("N", "IC", "IH", "IW", "FH", "FW", "OC")

_SIZES_HELP = "Batch, input channels, height, width, filter height and width, output channels."
_PADDING_HELP = "A number, one for each axis, BEFORE:AFTER for each axis, valid or same."

Sizes = Annotated[list[int] | None, Argument(metavar=" ".join(SIZE_NAMES), help=_SIZES_HELP)]
Stride = Annotated[str, Option(metavar="S", help="A number, or one for each axis, as in 2,1.")]
Padding = Annotated[str, Option(metavar="P", help=_PADDING_HELP)]
Dilation = Annotated[str, Option(metavar="D", help="A number, or one for each axis.")]
Groups = Annotated[int, Option(metavar="G", help="The input channels, for a depthwise layer.")]
Activation = Annotated[str | None, Option(metavar="A", help="relu, relu6 or LOW,HIGH.")]
Requantize = Annotated[str, Option(metavar="RULE", help=f"For integers: {', '.join(RULES)}.")]
Type = Annotated[str, Option(metavar="TYPE", help=f"One of {', '.join(TYPES)}.")]
Seed = Annotated[int, Option(metavar="N", help="The seed of the data.")]


def window_options(stride: str, padding: str, dilation: str, groups: int) -> dict[str, Any]:
    """The keywords of `conv` for what was typed."""
    pads: Any = padding
    if not padding.isalpha():
        pads = [parse_sizes("--padding", axis.replace(":", ",")) for axis in padding.split(",")]
    return {
        "stride": parse_sizes("--stride", stride),
        "padding": pads,
        "dilation": parse_sizes("--dilation", dilation),
        "groups": groups,
    }


def parse_activation(text: str | None) -> Any:
    if text is None or "," not in text:
        return text
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise Error(f"--activation must be relu, relu6 or LOW,HIGH, but is {text!r}.") from None


def parse_layer(sizes: list[int] | None, window: dict[str, Any]) -> Layer:
    if not sizes or len(sizes) != len(SIZE_NAMES) or min(sizes) < 1:
        given = " ".join(map(str, sizes or ())) or "none"
        raise Error(
            f"A layer takes seven sizes of 1 or more, {' '.join(SIZE_NAMES)}, but got {given}."
        )
    batch, channels, height, width, filter_height, filter_width, filters = sizes
    groups = window["groups"]
    if groups < 1 or channels % groups:
        raise Error(f"--groups must divide the {channels} input channels, but is {groups}.")
    weight_shape = filters, channels // groups, filter_height, filter_width
    name = " ".join(map(str, sizes))
    return Layer(name, (batch, channels, height, width), weight_shape, **window)
