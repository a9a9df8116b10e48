"""Filling a tensor, or any chunk of one, from a distribution."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast import dtypes
from narrowcast.codec.philox import WORDS_A_BLOCK, Seed, seed_key
from narrowcast.codec.rounding import ROUNDINGS, Rounding
from narrowcast.dtypes import BINARY
from narrowcast.errors import Error, check_choice
from narrowcast.jit import plan_cache
from narrowcast.jit.records import as_words
from narrowcast.layout import Shape, ShapeLike, as_shape
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.sampling.dispatch import Mixture, choose_steps
from narrowcast.sampling.distributions import (
    Cycle,
    Distribution,
    DistributionLike,
    as_distribution,
)
from narrowcast.sampling.fill_kernel import WIDEST, FillParameters, Steps, sample
from narrowcast.tensor.inputs import as_number
from narrowcast.walk.space import Access
from narrowcast.walk.walk import Walk

# A distribution is refused if one of this many elements has no value after this many attempts.
_TRIAL_ELEMENTS, _TRIAL_ATTEMPTS = 64, 2048
# The plans of longer cycles are not kept, since each holds a copy of the values.
_LONGEST_KEPT_CYCLE = 1024
# A function's results are Python objects, so they are packed this many at a time.
_CALLS_A_BATCH = 1 << 16
_MOST_NUMPY_AXES = 64


class FillPlan:
    def __init__(self, walk: Walk, steps: Steps, parameters: FillParameters) -> None:
        self.steps, self.parameters = steps, parameters
        self._run, self._words = walk.run, as_words(parameters)

    def run(self, buffers: Sequence[Any], position: int, key: int) -> bool:
        """Fill the destination at `buffers`, and return whether every element found a value."""
        signed_key = key if key < 2**63 else key - 2**64
        if len(buffers) == 1:  # Unpacking a list of arguments is a tenth of a small fill.
            return not self._run(buffers[0], position, signed_key, self._words)
        return not self._run(*buffers, position, signed_key, self._words)


class Filler:
    """The checked options of `fill`, with the seed settled. It pickles if its `dist` does."""

    def __init__(
        self,
        dist: DistributionLike | None = None,
        *,
        seed: Seed = None,
        rounding: Rounding = "nearest_even",
    ) -> None:
        self._dist = None if dist is None else as_distribution("dist", dist)
        self._mixture, self._key = Mixture.of(dist), seed_key(seed)
        self._rounding = check_choice("rounding", rounding, ROUNDINGS)

    @property
    def is_sequential(self) -> bool:
        """Whether it calls a function, so that chunks must be row-major runs, filled in order."""
        return callable(self._mixture.base)

    @property
    def is_repeatable(self) -> bool:
        """Whether its plans are small and can run again, and so are worth keeping."""
        base = self._mixture.base
        is_long = isinstance(base, Cycle) and len(base.values) > _LONGEST_KEPT_CYCLE
        return not (is_long or self.is_sequential)

    def new_array(self, form: Form) -> NDArray[Any]:
        self.check(form)
        form.check_size()
        result = np.empty(form.shape, form.dtype.numpy)
        self.run(Operand.of(result))
        return result

    def check(self, form: Form) -> None:
        """Refuse now what a tensor without scales could not be filled with later."""
        if not self.is_sequential:
            self.plan(form)

    def run(self, destination: Operand, chunk: Chunk | None = None) -> None:
        chunk = chunk or Chunk.of(destination.shape)
        if self.is_sequential and not chunk.size:
            return
        plan = self.plan(destination.form, chunk)
        if (
            destination.scaling
            and chunk.size
            and not _passes_trial(plan.steps, plan.parameters, destination)
        ):
            raise self._unmet(destination.form)
        if not plan.run(destination.addresses, chunk.position, self._key):
            raise self._unmet(destination.form)

    def plan(self, form: Form, chunk: Chunk | None = None) -> FillPlan:
        chunk = chunk or Chunk.of(form.shape)
        mixture, base, position = self._mixture, self._mixture.base, chunk.position
        arguments = form, chunk.whole, position % WORDS_A_BLOCK, self._rounding
        if callable(base):
            calls = Cycle(_collect(base, chunk.size, position))
            plan = _make_plan(mixture._replace(base=calls), *arguments, position)
        else:
            plan = (_kept_plan if self.is_repeatable else _make_plan)(mixture, *arguments)
        if plan is None:
            raise self._unmet(form)
        return plan

    def _unmet(self, form: Form) -> Error:
        where = f"{form.dtype}{' under these scales' * bool(form.scaling)}"
        if self._mixture.is_nonzero:
            return Error(
                f"NonZero needs values that are not zero in {where}, but {self._mixture.base} "
                "gives none, or almost none. Use larger values or a finer type."
            )
        dist = self._dist or "The default, Uniform(0, 1),"
        return Error(f"{dist} stays in its range, but {where} has no value there. Widen the range.")


def array_form(shape: ShapeLike, dtype: object) -> Form:
    """The form of the array that `random` is asked for."""
    if isinstance(dtype, Distribution):
        raise Error(f'The type comes before the distribution: random(shape, "float32", {dtype}).')
    if dtypes.dtype(dtype) is BINARY:
        raise Error('Only a Tensor can be binary: use fill(Tensor.zeros(shape, "binary")).')
    form = Form.dense(dtypes.dtype(dtype), as_shape(shape))
    if len(form.shape) > _MOST_NUMPY_AXES:
        raise Error(
            f"An array has at most {_MOST_NUMPY_AXES} axes, but this has {len(form.shape)}."
        )
    return form


def _make_plan(
    mixture: Mixture, form: Form, whole: Shape, phase: int, rounding: Rounding, origin: int = 0
) -> FillPlan | None:
    """None if the format, having no scales, cannot meet the distribution."""
    steps, parameters = choose_steps(mixture, form, math.prod(whole), rounding, origin)
    if not form.scaling and form.size:
        trial = Operand.empty(Form.dense(form.dtype, (min(form.size, _TRIAL_ELEMENTS),)))
        if not _passes_trial(steps, parameters, trial):
            return None
    return FillPlan(_walk(steps, form, whole, phase), steps, parameters)


_kept_plan = plan_cache(_make_plan)


@plan_cache
def _walk(steps: Steps, form: Form, whole: Shape, phase: int) -> Walk:
    operands = {
        "destination": Access(form, "write"),
        "index": Access.of_index(form.shape, whole, phase),
        "key": Access.of_word(),
        "parameters": Access.of_record(),
    }
    cost = steps.sampler.nanoseconds
    # Philox is one long chain of multiplications, so it gains from running several side by side.
    return Walk(sample, form.shape, operands, {"steps": steps}, nanoseconds=cost, widest=WIDEST)


def _passes_trial(steps: Steps, parameters: FillParameters, like: Operand) -> bool:
    """Whether a few elements of scratch, or one under each scale, all find a value soon."""
    if not (steps.is_nonzero or steps.is_bounded):
        return True
    if like.scaling:
        grid = grid_shape(like.shape, like.scaling.block)
        scaling = like.scaling._replace(block=(1,) * len(grid))
        like = Operand.empty(Form.dense(like.dtype, grid)).scaled(scaling)
    walk = _walk(steps, like.form, like.shape, 0)
    plan = FillPlan(walk, steps, parameters._replace(most_attempts=_TRIAL_ATTEMPTS))
    return plan.run(like.addresses, position=0, key=0)


def _collect(function: Callable[[], Any], count: int, first: int) -> Any:
    """The next `count` results of a function, as something that `Cycle` takes exactly."""
    batches = []
    for start in range(0, count, _CALLS_A_BATCH):
        results = [function() for _ in range(min(_CALLS_A_BATCH, count - start))]
        if set(map(type, results)) != {float}:
            numbered = enumerate(results, first + start)
            results = [as_number(f"The function's value {at:,}", each) for at, each in numbered]
        batches.append(Cycle(results).values)
    if len({batch.dtype for batch in batches}) == 1:
        return np.concatenate(batches)
    return (number for batch in batches for number in batch.tolist())
