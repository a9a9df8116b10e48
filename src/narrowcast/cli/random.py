"""`narrowcast random`."""

from narrowcast.cli import shared
from narrowcast.cli.parser import Command, Flag
from narrowcast.commands.random import random_file
from narrowcast.sampling.spelling import SPELLINGS

_DIST_HELP = f"One of {' '.join(SPELLINGS)}. By default uniform:0,1, or every integer alike."

COMMAND = Command(
    random_file,
    "Write test data: the same bits from the same seed, on every machine.",
    [
        shared.OUT,
        Flag("shape", "SIZES", "As in 1000,128."),
        Flag("dtype", "TYPE", "By default the one that OUT names, or float32."),
        Flag("dist", "DIST", _DIST_HELP),
        shared.SEED,
        shared.ROUNDING,
        Flag("name", "TEXT", "The array's name, in a format that has names."),
        shared.OVERWRITE,
    ],
)
