"""`narrowcast survey`."""

import dataclasses
from typing import Annotated

from narrowcast.cli import options
from narrowcast.cli.parser import Argument, Option
from narrowcast.cli.printing import printable, progress_bar, say, say_json, say_table
from narrowcast.commands.opening import open_source
from narrowcast.commands.plots.figure import plotting
from narrowcast.commands.survey import METRICS, NEIGHBOURS, Row, Survey, survey_source
from narrowcast.commands.survey.plot import plot_survey
from narrowcast.files.messages import readable_size
from narrowcast.files.read_options import ReadKeywords, ReadOptions

_METRIC_HELP = f"For the recall of vectors: one of {', '.join(METRICS)}. By default l2."
_TENSORS_SHOWN = 3


@options.reads_files
def command(
    path: Annotated[str, Argument(metavar="FILE", help="Or a folder, or a quoted pattern.")],
    *,
    metric: Annotated[str | None, Option(metavar="M", help=_METRIC_HELP)] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the sample.")] = 0,
    plot: Annotated[str | None, Option(metavar="PNG", help="Draw quality against size.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    reading: ReadKeywords,
) -> None:
    """Show what each format would cost, in size and in quality."""
    with progress_bar() as progress:
        source = open_source(
            path, dataclasses.replace(ReadOptions.of(**reading), progress=progress)
        )
        with plotting(plot, size=(9, 5.5), overwrite=overwrite, inputs=source.paths) as figure:
            survey = survey_source(source, metric, seed, progress)
            if figure:
                plot_survey(figure, survey)
    (say_json if as_json else _say)(survey)


def _say(survey: Survey) -> None:
    for note in survey.notes:
        say(note)
    say(f"{printable(survey.path)}: {survey.subject}, {readable_size(survey.nbytes)}")
    say(f"Measured on {survey.sample}.\n")
    heading = ["", "command", "bits", "size", "snr_db", "max_abs", "clipped", "flushed"]
    if survey.metric:
        heading += [f"recall@{NEIGHBOURS}", "raw codes"]
    say_table(heading, map(_cells, survey.rows), left=2)
    say("\n* Better than every format that is no larger.")
    if survey.metric:
        say("raw codes: the metric by which an index, which reads no scales, can search them.")
    lossy = [row for row in survey.rows if row.is_best and row.worst_tensors and row.max_abs]
    if lossy:
        say("\nThe tensors that suffer most:")
        say_table(("format", "tensor", "snr_db"), _suffering(lossy), left=2)


def _cells(row: Row) -> list[str]:
    cells = ["*" * row.is_best, row.command, f"{row.bits:.2f}", readable_size(row.nbytes)]
    cells += ["-", "-"] if row.snr_db is None else [f"{row.snr_db:.1f}", f"{row.max_abs:.3g}"]
    cells += map(_share, (row.clipped, row.flushed))
    return (
        cells if row.recall is None else [*cells, f"{row.recall:.3f}", row.search_on_codes or "no"]
    )


def _share(share: float) -> str:
    return f"{share:.2%}" if share >= 5e-5 else "<0.01%" if share else "0"


def _suffering(rows: list[Row]) -> list[tuple[str, str, str]]:
    return [
        ("" if place else row.name, name, f"{snr_db:.1f}")
        for row in rows
        for place, (name, snr_db) in enumerate(list(row.worst_tensors.items())[:_TENSORS_SHOWN])
    ]
