"""Distributions as a command line spells them."""

import contextlib
import dataclasses

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.sampling import distributions as dists
from narrowcast.sampling.distributions import Distribution

SPELLINGS = (
    *("uniform:LOW,HIGH", "normal:MEAN,STD", "integers:LOW,HIGH", "bernoulli:P", "constant:V"),
    *("ramp:START,STEP", "cycle:V,V,...", "distinct", "allcodes"),
    *("sparse:DENSITY:DIST", "nonzero:DIST"),
)
_KINDS = {kind.__name__.lower(): kind for kind in Distribution.__subclasses__()}


def parse_distribution(text: str) -> Distribution:
    """
    >>> parse_distribution("sparse:0.1:normal:0,2")
    Sparse(dist=Normal(mean=0, std=2), density=0.1)
    """
    name, _, rest = text.partition(":")
    name = name.strip().lower().replace("-", "").replace("_", "")
    kind = _KINDS.get(name)
    if kind is None:
        raise Error(f"{option('dist')} must be one of {' '.join(SPELLINGS)}, but has {text!r}.")
    if kind is dists.NonZero and rest:
        return dists.NonZero(parse_distribution(rest))
    density, _, inner = rest.partition(":")
    if kind is dists.Sparse and inner:
        return dists.Sparse(parse_distribution(inner), _number(density))
    has_numbers = rest and kind is not dists.Sparse
    numbers = [_number(each) for each in rest.split(",")] if has_numbers else []
    if kind is dists.Cycle:
        return dists.Cycle(numbers)
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    required = sum(each.default is dataclasses.MISSING for each in fields)
    if not required <= len(numbers) <= len(fields):
        spelling = next(each for each in SPELLINGS if each.startswith(name))
        raise Error(f"{option('dist', name)} is written {spelling}, but is {text!r}.")
    return kind(*numbers)


def _number(text: str) -> float:
    for read in (int, float):
        with contextlib.suppress(ValueError):
            return read(text)
    example = option("dist", "normal:0,1")
    raise Error(f"A distribution takes numbers after its name, as in {example}, but has {text!r}.")
