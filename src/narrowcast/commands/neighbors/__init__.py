"""`neighbors_file`: the ground truth of a base and its queries.

`sides` opens the two, or `holdout` splits one file into both. `streaming` searches the base where
it lies, and `outputs` says what each kind of file is to hold.
"""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from narrowcast.advice import option
from narrowcast.commands.neighbors import holdout as splitting, outputs, sides, streaming
from narrowcast.commands.steps.rules import refuse_given
from narrowcast.commands.steps.run import read_options, running
from narrowcast.drivers.threads import Driver
from narrowcast.errors import Error
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.progress import Progress
from narrowcast.files.messages import counted
from narrowcast.files.read_options import ReadKeywords, ReadOptions
from narrowcast.files.source import PathLike
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import writing
from narrowcast.search.metrics import Metric, metric_named
from narrowcast.search.vectors import Question


@dataclass(frozen=True)
class GroundTruth:
    """What `neighbors_file` did. It prints as a short report."""

    target: str
    split: Sequence[str]
    """The files of the base and the queries, if they are written beside the target."""
    vectors: int
    queries: int
    dimensions: int
    k: int
    metric: str
    seconds: float
    notes: Sequence[str]

    def __str__(self) -> str:
        queries = "1 query" if self.queries == 1 else f"{self.queries:,} queries"
        report = (
            f"{self.target}: the {self.k:,} nearest by {self.metric} for {queries}, among "
            f"{counted(self.vectors, 'vector')} of {self.dimensions:,}, in {self.seconds:.2f} s"
        )
        split = (
            [f"The base is in {self.split[0]}, and the queries in {self.split[1]}."]
            if self.split
            else []
        )
        return "\n".join([*self.notes, report, *split])


def neighbors_file(
    base: PathLike,
    queries: PathLike | None = None,
    target: PathLike | None = None,
    *,
    k: int = 100,
    metric: str | None = None,
    holdout: int | None = None,
    seed: int | None = None,
    query_name: str | None = None,
    overwrite: bool = False,
    cluster: Any = None,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> GroundTruth:
    """Write each query's `k` nearest in `base`, in the format that the suffix of `target` names.

    With `holdout`, give only the base and the target: that many vectors are drawn from the base to
    be the queries, and both parts are written too. `metric` is by default the one that an
    ann-benchmarks base names, and else l2.

    Ids count from the first row that `rows` chooses, and leave out any that were drawn. An
    ann-benchmarks file gives `train` as the base and `test` as the queries.
    """
    given = None if metric is None else metric_named(metric)
    queries, path = _queries_and_output(queries, target, holdout)
    options = read_options(reading, path, progress)
    with running(overwrite, cluster, progress) as run, contextlib.ExitStack() as stack:
        stored, asked, measure = _open(base, queries, options, given, holdout, seed, query_name)
        coordinates = stored.side.coordinates(measure)
        question = Question.of(stored.side, asked.name, asked.tensor.load(), k, measure)
        files = outputs.plan_files(
            path, stored.array, asked.array, question.k, measure, is_split=queries is None
        )
        inputs = [*stored.source.paths, *asked.source.paths]
        slots = [_opened(stack, each, overwrite, inputs, progress) for each in files]
        if cluster is None:
            found = streaming.search_stored(stored, question, progress)
        else:
            found = streaming.search_on_cluster(stored, question, run.driver)
        outputs.write_truth(path, slots[0], found, measure, coordinates)
        _write_vectors(files, slots, Driver(progress))
    notes = [*stored.losses, *asked.losses]
    if options.rows and options.rows.start:
        notes.append(f"Ids count from the first row that {option('rows')} takes.")
    return GroundTruth(
        str(path),
        tuple(str(each.path) for each in files[1:]),
        stored.tensor.shape[0],
        len(question.queries),
        coordinates,
        question.k,
        measure.name,
        time.perf_counter() - run.started,
        tuple(dict.fromkeys(notes)),
    )


def _queries_and_output(
    queries: PathLike | None, target: PathLike | None, holdout: int | None
) -> tuple[PathLike | None, Path]:
    given = [each for each in (queries, target) if each is not None]
    if holdout is not None and len(given) != 1:
        raise Error(f"{option('holdout')} draws the queries: give only the base and the output.")
    if holdout is None and len(given) != 2:
        raise Error(
            f"Give the base, the queries and the output, or draw the queries from the base with "
            f"{option('holdout', 1000)}."
        )
    return queries if holdout is None else None, Path(given[-1])


def _open(
    base: PathLike,
    queries: PathLike | None,
    options: ReadOptions,
    metric: Metric | None,
    holdout: int | None,
    seed: int | None,
    query_name: str | None,
) -> tuple[sides.StoredVectors, sides.StoredVectors, Metric]:
    if queries is not None:
        refuse_given(f"nothing is drawn without {option('holdout')}", seed=seed)
        stored, asked = sides.open_both(base, queries, options, query_name)
        metric = metric or stored.own_metric
        return stored.under(metric), asked.under(metric), metric
    assert holdout is not None
    refuse_given("the queries are drawn from the base", query_name=query_name)
    whole = sides.open_base(base, options)
    metric = metric or whole.own_metric
    return *splitting.split(whole.under(metric), holdout, seed or 0), metric


def _opened(
    stack: contextlib.ExitStack,
    file: outputs.Contents,
    overwrite: bool,
    inputs: Sequence[Path],
    progress: Progress | None,
) -> dict[str, Slot]:
    """Before the search, so that no long wait precedes a refusal to write."""
    specs = {name: TensorSpec(spec) for name, spec in file.specs.items()}
    opener = writing(
        file.path, specs, file.metadata, overwrite=overwrite, inputs=inputs, progress=progress
    )
    return {name: slot.codes for name, slot in stack.enter_context(opener).items()}


def _write_vectors(
    files: Sequence[outputs.Contents], slots: Sequence[Mapping[str, Slot]], driver: Driver
) -> None:
    passes = [
        outputs.copy_pass(array, own[name])
        for file, own in zip(files, slots, strict=True)
        for name, (_, array) in file.vectors.items()
    ]
    driver.run("Writing the vectors", passes, merge=lambda first, second: None)
