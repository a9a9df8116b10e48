"""`narrowcast testcase`."""

from narrowcast.cli import layers, shared
from narrowcast.cli.parser import Command, Flag, Positional
from narrowcast.commands.layers.networks import KINDS
from narrowcast.commands.testcase import testcase

COMMAND = Command(
    testcase,
    "Write a layer's seeded data and its expected output, to test a kernel against.",
    [
        Positional("folder", "DIR", "It is made if need be."),
        *layers.SEEDED_DATA,
        Flag("kind", "KIND", f"{', '.join(KINDS)} or matmul. The last two take N IC OC."),
        *layers.LAYER,
        Flag("output_padding", "P", "Outputs that a transposed layer adds after the last."),
        Flag(
            "weight_dtype", "TYPE", "int8 or int4. A matmul takes FP8 and MX, here and as its type."
        ),
        Flag("input_zero_point", "Z", "By default the lowest code, or 0 for int16.", int),
        Flag("output_zero_point", "Z", "By default one that suits the activation.", int),
        Flag("suite", "NAME", "corners: a set of awkward layers, and a C program that runs them."),
        Flag("model", "FILE", "Take the layer from this .tflite model."),
        Flag("layer", "N", "The number of that layer, among all its operators.", int),
        Flag("format", "F", "c, for a header, or safetensors."),
        Flag("name", "NAME", "The file's name, which also starts every C identifier."),
        shared.OVERWRITE,
    ],
)
