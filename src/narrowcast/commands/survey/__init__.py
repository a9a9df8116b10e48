"""`survey`: which format should I use?

A seeded `excerpt` of the file is put through each of the `candidates` and back. What that costs is
measured (`measuring`), and for vectors also what it does to a search (`recall`).
"""

from dataclasses import replace
from typing import Unpack

from narrowcast.commands.opening import open_source
from narrowcast.commands.plots.figure import plotting
from narrowcast.commands.survey.measuring import survey_source
from narrowcast.commands.survey.plot import plot_survey
from narrowcast.commands.survey.report import Survey
from narrowcast.files.io.progress import Progress
from narrowcast.files.read_options import ReadKeywords, ReadOptions
from narrowcast.files.source import PathLike
from narrowcast.models.folders import Model


def survey(
    path: PathLike,
    *,
    metric: str | None = None,
    seed: int = 0,
    plot: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> Survey:
    """Measure what each format would cost on a file's values, in size and in quality.

    One matrix is taken as vectors, and its recall is measured under `metric`, by default l2.
    A model folder gets the schemes that loaders run.
    """
    options = replace(ReadOptions.of(**reading), progress=progress)
    source = open_source(path, options)
    is_whole = metric is None and not (options.names or options.rows or options.shape)
    with plotting(plot, size=(9, 5.5), overwrite=overwrite, inputs=source.paths) as figure:
        if isinstance(source, Model) and source.config and is_whole:
            from narrowcast.commands.survey.model import survey_model

            found = survey_model(source, options, seed, progress)
        else:
            found = survey_source(source, metric, seed, progress)
        if figure:
            plot_survey(figure, found)
    return found
