"""A run: every step's tensor written into one output, and the summary of that."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from narrowcast.commands.steps import rules
from narrowcast.commands.steps.step import Outcome, Step
from narrowcast.commands.steps.summary import Summary, TensorSummary
from narrowcast.drivers.threads import Driver
from narrowcast.files.messages import listed
from narrowcast.files.source import Source
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import TensorSlot, output_name, writing
from narrowcast.models.schemes import BLOCKS_SUFFIX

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

    def into_file(self, path: Path, source: Source, steps: Steps, label: str) -> Summary:
        if output_name(path).format.is_table:
            flat = (step.tensor for step in steps.values() if len(step.tensor.shape) > 2)
            source = source.noting(*(f"Each row of {each} is written flat." for each in flat))
        if not output_name(path).format.has_room_for_scales:
            copies = (step for step in steps.values() if step.action == "copied")
            source = source.noting(
                *filter(None, (rules.search_note(each.tensor) for each in copies))
            )
        opener = functools.partial(
            writing,
            path,
            metadata=source.metadata,
            overwrite=self.overwrite,
            inputs=source.paths,
            progress=self.driver.progress,
        )
        return self.into(opener, path, source, steps, label)

    def into(self, opener: Opener, path: Path, source: Source, steps: Steps, label: str) -> Summary:
        """The output is opened first, so that no long pass precedes a refusal to write it."""
        with opener({name: step.spec for name, step in steps.items()}) as slots:
            steps = self._prepared(steps)
            passes = [(name, each) for name in steps for each in steps[name].passes(slots[name])]
            outcomes = dict.fromkeys(steps, Outcome())
            results = self.driver.run(label, [each for _, each in passes])
            for (name, _), outcome in zip(passes, results, strict=True):
                outcomes[name] += outcome or Outcome()
            for name, step in steps.items():
                step.check(outcomes[name], self.driver)
        return self._summary(path, source, steps, outcomes)

    def _prepared(self, steps: Steps) -> Steps:
        """The steps after their earlier passes, which several tensors make side by side."""
        ready, names = dict(steps), list(steps)
        for first in range(0, len(names), _TENSORS_AT_ONCE):
            batch = names[first : first + _TENSORS_AT_ONCE]
            while passes := {name: each for name in batch if (each := ready[name].next_pass())}:
                results = self.driver.run("Finding scales", list(passes.values()))
                for name, measured in zip(passes, results, strict=True):
                    ready[name] = ready[name].after(measured)
        return ready

    def _summary(
        self, path: Path, source: Source, steps: Steps, outcomes: Mapping[str, Outcome]
    ) -> Summary:
        total = sum(outcomes.values(), Outcome())
        stored = (
            each for name, tensor in source.tensors.items() for each in tensor.originals or [name]
        )
        removed = [
            name for name in stored if name not in steps and not name.endswith(BLOCKS_SUFFIX)
        ]
        notes = [f"Removed the scales {listed(removed, 3)}."] if removed else []
        return Summary(
            str(path),
            tuple(_summary_of(name, step, outcomes[name]) for name, step in steps.items()),
            bytes_before=sum(step.tensor.spec.nbytes for step in steps.values()),
            bytes_after=sum(step.spec.nbytes for step in steps.values()),
            **total.counts,
            snr_db=total.snr_db,
            removed=tuple(removed),
            seconds=time.perf_counter() - self.started,
            notes=(*source.notes, *notes),
        )


def _summary_of(name: str, step: Step, outcome: Outcome) -> TensorSummary:
    types = step.tensor.dtype.name, step.spec.codes.dtype.name
    return TensorSummary(
        name, step.tensor.shape, *types, step.action, **outcome.counts, snr_db=outcome.snr_db
    )
