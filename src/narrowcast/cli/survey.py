"""`narrowcast survey`."""

from narrowcast.cli import shared
from narrowcast.cli.parser import Command, Flag
from narrowcast.commands.survey import survey
from narrowcast.commands.survey.recall import METRICS

COMMAND = Command(
    survey,
    "Show what each format would cost, in size and in quality.",
    [
        shared.FILE,
        Flag("metric", "M", f"For the recall of vectors: {', '.join(METRICS)}. By default l2."),
        Flag("seed", "N", "The seed of the sample.", int),
        Flag("plot", "PNG", "Draw quality against size."),
        shared.OVERWRITE,
        *shared.READING,
    ],
)
