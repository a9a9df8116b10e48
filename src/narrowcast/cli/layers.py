"""The flags that describe a convolution, which `conv`, `bench` and `testcase` share."""

from narrowcast.cli.parser import Flag, Positional
from narrowcast.commands.layers.options import SIZE_NAMES, TYPES
from narrowcast.convolution.requantization import RULES

LAYER = (
    Flag("stride", "S", "A number, or one for each axis, as in 2,1."),
    Flag("padding", "P", "A number, one for each axis, BEFORE:AFTER for each axis, valid or same."),
    Flag("dilation", "D", "A number, or one for each axis."),
    Flag("groups", "G", "The input channels, for a depthwise layer.", int),
    Flag("activation", "A", "relu, relu6 or LOW,HIGH."),
    Flag("requantize", "RULE", f"For integers: {', '.join(RULES)}."),
)

SEEDED_DATA = (
    Positional(
        "sizes",
        " ".join(SIZE_NAMES),
        "Batch, input channels, height, width, filter height and width, output channels.",
        int,
        repeats=True,
    ),
    Flag("dtype", "TYPE", f"One of {', '.join(TYPES)}."),
    Flag("seed", "N", "The seed of the data.", int),
)
