"""`narrowcast compare`."""

from narrowcast.cli import shared
from narrowcast.cli.parser import Command, Flag, Positional
from narrowcast.commands.compare import compare_files

_RULE = "Pass when |actual - expected| <= A + R * |expected|."

COMMAND = Command(
    compare_files,
    "Say how two files differ. By default they may differ by one rounding to nearest.",
    [
        Positional("actual", "ACTUAL", shared.IN.help),
        Positional("expected", "EXPECTED", "The same, of any format and type."),
        Flag("rtol", "R", _RULE, float),
        Flag("atol", "A", _RULE, float),
        Flag("ulps", "N", "Pass when at most N units in the last place apart.", float),
        Flag("report", "", "Give the figures, and exit with 0 whatever they are."),
        Flag(
            "text", "FILE", "Run two language models on this text, and compare their predictions."
        ),
        Flag("tokens", "N", "How much of that text to use. By default 8192.", int),
        Flag("plot", "PNG", "Draw the errors."),
        shared.OVERWRITE,
        *shared.READING,
    ],
)
