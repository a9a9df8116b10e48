"""`narrowcast convert`."""

from narrowcast.cli import shared
from narrowcast.cli.parser import Command, Flag
from narrowcast.commands.convert import convert

COMMAND = Command(
    convert,
    "Convert a file, shards or a model folder to another type or format.",
    [
        shared.IN,
        shared.OUT,
        Flag("to", "TYPE", "The type, unless OUT names it."),
        Flag("bias", "B", "Write (x - B) * S.", float),
        Flag("scale", "S", "Write (x - B) * S.", float),
        shared.ROUNDING,
        Flag("overflow", "RULE", "One of raise (the default), saturate, nonfinite, auto."),
        Flag("nan", "V", "Write V in place of NaN.", float),
        shared.SEED,
        *shared.STREAMING,
        *shared.READING,
    ],
)
