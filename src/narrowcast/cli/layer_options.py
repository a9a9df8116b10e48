"""The options that describe a convolution, which `conv`, `bench` and `testcase` share."""

from typing import Annotated

from narrowcast.cli.parser import Argument, Option
from narrowcast.commands.layers.options import SIZE_NAMES, TYPES
from narrowcast.convolution.requantization import RULES

_SIZES_HELP = "Batch, input channels, height, width, filter height and width, output channels."
_PADDING_HELP = "A number, one for each axis, BEFORE:AFTER for each axis, valid or same."

Sizes = Annotated[list[int] | None, Argument(metavar=" ".join(SIZE_NAMES), help=_SIZES_HELP)]
Stride = Annotated[str, Option(metavar="S", help="A number, or one for each axis, as in 2,1.")]
Padding = Annotated[str, Option(metavar="P", help=_PADDING_HELP)]
Dilation = Annotated[str, Option(metavar="D", help="A number, or one for each axis.")]
Groups = Annotated[int, Option(metavar="G", help="The input channels, for a depthwise layer.")]
Activation = Annotated[str | None, Option(metavar="A", help="relu, relu6 or LOW,HIGH.")]
Requantize = Annotated[
    str | None, Option(metavar="RULE", help=f"For integers: {', '.join(RULES)}.")
]
Type = Annotated[str, Option(metavar="TYPE", help=f"One of {', '.join(TYPES)}.")]
Seed = Annotated[int, Option(metavar="N", help="The seed of the data.")]
