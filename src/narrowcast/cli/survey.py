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
        Flag("metric", "M", f"For recall: {', '.join(METRICS)}. By default the file's, or l2."),
        Flag("queries", "FILE", "The queries. By default the file's own, or some of its rows."),
        Flag("dims", "SIZES", "Also try vectors cut to these widths, as in 256,128."),
        Flag("seed", "N", "The seed of the sample.", int),
        Flag("plot", "PNG", "Draw quality against size."),
        shared.OVERWRITE,
        *shared.READING,
    ],
)
