"""A run: every step's tensor written into one output, and the summary of that."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from narrowcast.commands.steps import rules
from narrowcast.commands.steps.batches import RefusedBatchError, TensorBatch, batches_of
from narrowcast.commands.steps.step import NOTHING, Outcome, Step
from narrowcast.commands.steps.summary import Summary, TensorSummary
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.files.columns.table import Carried
from narrowcast.files.formats import FileName, Metadata
from narrowcast.files.io.paths import check_local
from narrowcast.files.io.progress import Progress
from narrowcast.files.messages import listed
from narrowcast.files.read_options import ReadKeywords, ReadOptions
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor, TensorSpec
from narrowcast.files.writer import TensorSlot, output_name, writing

Steps = Mapping[str, Step]
Slots = Mapping[str, TensorSlot]
Opener = Callable[[Mapping[str, TensorSpec]], contextlib.AbstractContextManager[Slots]]

# More keep a cluster busier, but each may hold a megabyte of histograms.
_TENSORS_AT_ONCE = 64


@dataclass(frozen=True)
class Run:
    driver: Driver
    overwrite: bool = False
    started: float = field(default_factory=time.perf_counter)

    def into_file(
        self, path: Path, source: Source, steps: Steps, label: str, file: FileName | None = None
    ) -> Summary:
        format = (file or output_name(path)).format
        if format.is_table:
            flat = (step.tensor for step in steps.values() if len(step.tensor.shape) > 2)
            source = source.noting(*(f"Each row of {each} is written flat." for each in flat))
        if not format.has_room_for_scales:
            copies = (step.tensor for step in steps.values() if step.action == "copied")
            source = source.noting(*filter(None, map(_search_note, copies)))
        opener = functools.partial(
            writing,
            path,
            metadata=_true_metadata(source),
            overwrite=self.overwrite,
            inputs=source.paths,
            progress=self.driver.progress,
            name=file,
            carried=source.carried,
        )
        summary = self.into(opener, path, source, steps, label)
        if format.is_exported:  # Text and Parquet take another number of bytes than the values.
            scales = sum(step.spec.scale_bytes for step in steps.values())
            beside = 0 if format.has_room_for_scales else scales
            summary = replace(summary, bytes_after=path.stat().st_size + beside)
        if source.carried and any(name not in steps for name in source.carried.names):
            summary = _with_other_columns(summary, source.carried)
        if format.is_table and not format.has_names:
            summary = replace(summary, tensors=tuple(map(_as_column, summary.tensors)))
        return summary

    def into(self, opener: Opener, path: Path, source: Source, steps: Steps, label: str) -> Summary:
        """The output is opened first, so that no long pass precedes a refusal to write it."""
        with opener({name: step.spec for name, step in steps.items()}) as slots:
            try:
                steps, outcomes = self._written(steps, slots, label, batches_of(steps, slots))
            except RefusedBatchError as refused:
                self._written({name: steps[name] for name in refused.args}, slots, label)
                raise
            for name, step in steps.items():
                step.check(outcomes[name], self.driver)
        return self._summary(path, source, steps, outcomes)

    def _written(
        self, steps: Steps, slots: Slots, label: str, batches: Sequence[TensorBatch] = ()
    ) -> tuple[Steps, Mapping[str, Outcome]]:
        """Fill the slots. Returns the steps after their earlier passes, and what each did."""
        batched = {name for batch in batches for name in batch.names}
        alone = self._prepared({name: steps[name] for name in steps if name not in batched})
        own = [(name, each) for name in alone for each in alone[name].passes(slots[name])]
        passes: list[Pass[Any]] = [*(each for _, each in own), *map(TensorBatch.as_pass, batches)]
        results = self.driver.run(label, passes)
        outcomes = dict.fromkeys(steps, NOTHING)
        for (name, _), outcome in zip(own, results, strict=False):
            outcomes[name] += outcome or NOTHING
        for batch, found in zip(batches, results[len(own) :], strict=True):
            outcomes.update(zip(batch.names, found or (), strict=True))
        return {**steps, **alone}, outcomes

    def _prepared(self, steps: Steps) -> Steps:
        """The steps after their earlier passes, which several tensors make side by side."""
        ready, names = dict(steps), list(steps)
        for first in range(0, len(names), _TENSORS_AT_ONCE):
            batch = names[first : first + _TENSORS_AT_ONCE]
            while passes := {name: each for name in batch if (each := ready[name].next_pass())}:
                results = self.driver.run("Finding scales", list(passes.values()))
                for name, measured in zip(passes, results, strict=True):
                    ready[name] = ready[name].after(measured)
        return {name: step.among(ready) for name, step in ready.items()}

    def _summary(
        self, path: Path, source: Source, steps: Steps, outcomes: Mapping[str, Outcome]
    ) -> Summary:
        total = Outcome.total(outcomes.values())
        # The first of a weight's originals is its codes, which live on as values.
        stored = (list(tensor.originals)[1:] or [name] for name, tensor in source.tensors.items())
        removed = [name for names in stored for name in names if name not in steps]
        notes = [f"Removed the scales {listed(removed, 3)}."] if removed else []
        return Summary(
            str(path),
            tuple(_summary_of(name, step, outcomes[name]) for name, step in steps.items()),
            bytes_before=sum(step.tensor.stored_bytes for step in steps.values()),
            bytes_after=sum(step.spec.nbytes for step in steps.values()),
            **total.counts,
            snr_db=total.snr_db,
            removed=tuple(removed),
            seconds=time.perf_counter() - self.started,
            notes=(*source.notes, *notes),
        )


@contextlib.contextmanager
def running(overwrite: bool, cluster: Any, progress: Progress | None) -> Iterator[Run]:
    """A run on this machine's threads, or on a Dask cluster."""
    if cluster is None:
        yield Run(Driver(progress), overwrite)
        return
    from narrowcast.drivers.cluster import connected

    with connected(cluster, progress) as driver:
        yield Run(driver, overwrite)


def read_options(
    given: ReadKeywords, destination: PathLike, progress: Progress | None, wants_codes: bool = False
) -> ReadOptions:
    """Text and compressed input is unpacked beside the output, since /tmp may be small."""
    check_local(destination)
    folder = Path(os.path.realpath(destination)).parent
    return replace(
        ReadOptions.of(**given),
        wants_codes=wants_codes,
        spool_folder=folder if folder.is_dir() else None,
        progress=progress,
    )


def _true_metadata(source: Source) -> Metadata:
    """An ann-benchmarks file states the width of its vectors, which may have been cut."""
    base = source.tensors.get("train")
    if base and base.preprocessing.columns and "dimension" in source.metadata:
        return {**source.metadata, "dimension": base.shape[-1]}
    return source.metadata


def _with_other_columns(summary: Summary, carried: Carried) -> Summary:
    """The size after is the whole table's, so the size before must be too, or else say so."""
    if carried.stored_bytes is not None:
        return replace(summary, bytes_before=carried.stored_bytes)
    note = "The size before is that of the vectors alone, and the size after that of the table."
    return replace(summary, notes=(*summary.notes, note))


def _search_note(tensor: StoredTensor) -> str | None:
    if tensor.scaling is None:
        return None
    count, point = tensor.scaling.scale.size, tensor.scaling.zero_point
    is_shifted = count == 1 and rules.is_shifted(point.load() if point else None)
    reason = rules.why_unsearchable(count, is_shifted, None, is_centered=bool(tensor.center))
    return reason and f"The codes {reason}."


def _as_column(tensor: TensorSummary) -> TensorSummary:
    return replace(tensor, shape=(*tensor.shape, 1)) if len(tensor.shape) == 1 else tensor


def _summary_of(name: str, step: Step, outcome: Outcome) -> TensorSummary:
    types = step.tensor.dtype.name, step.spec.codes.dtype.name
    return TensorSummary(
        name, step.tensor.shape, *types, step.action, **outcome.counts, snr_db=outcome.noise
    )
