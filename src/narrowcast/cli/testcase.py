"""`narrowcast testcase`."""

from narrowcast.cli import layers, shared
from narrowcast.cli.parser import Command, Flag, Positional
from narrowcast.commands.testcase import testcase

COMMAND = Command(
    testcase,
    "Write a layer's seeded data and its expected output, to test a kernel against.",
    [
        Positional("folder", "DIR", "It is made if need be."),
        *layers.SEEDED_DATA,
        *layers.LAYER,
        Flag("format", "F", "c, for a header, or safetensors."),
        Flag("name", "NAME", "The file's name, which also starts every C identifier."),
        shared.OVERWRITE,
    ],
)
