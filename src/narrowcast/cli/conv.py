"""`narrowcast conv`."""

from narrowcast.cli import layers, shared
from narrowcast.cli.parser import Command, Flag, Positional
from narrowcast.commands.conv import WEIGHT_LAYOUTS, conv_files
from narrowcast.convolution.planner import ALGORITHMS

COMMAND = Command(
    conv_files,
    "Convolve the array in one file by the weights in another.",
    [
        Positional("x", "X", "(N, C, ...). The reading options apply to it."),
        Positional("weight", "WEIGHT", "(O, C / groups, ...)."),
        shared.OUT,
        Flag("bias", "FILE", "One value for each filter."),
        Flag("weight_name", "NAME", "The weights' name, in a file that has several arrays."),
        Flag("bias_name", "NAME", "The same for the bias."),
        Flag("weight_layout", "AXES", f"One of {', '.join(WEIGHT_LAYOUTS)}."),
        *layers.LAYER,
        Flag("channel_axis", "AXIS", "-1 if X is (N, ..., C).", int),
        Flag("algorithm", "NAME", f"One of {', '.join(ALGORITHMS)}."),
        Flag("output_scale", "S", "Requantize integer sums to this scale.", float),
        Flag("output_zero_point", "Z", "And to this zero point.", int),
        shared.OVERWRITE,
        *shared.READING,
    ],
)
