"""Test data: the same bits from the same seed, in any type and layout, on every machine.

A distribution and the destination's format choose a sampler (`dispatch`), which one kernel runs
(`fill_kernel`). docs/random-streams.md states the streams, which never change.
"""

# mypy: implicit-reexport
# ruff: noqa: F401
from narrowcast.sampling.distributions import (
    AllCodes,
    Bernoulli,
    Constant,
    Cycle,
    Distinct,
    Distribution,
    DistributionLike,
    Integers,
    NonZero,
    Normal,
    Ramp,
    Sparse,
    Uniform,
)
from narrowcast.sampling.filling import Filler
