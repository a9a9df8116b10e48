"""How a survey says what it looked at."""

from collections.abc import Iterator, Mapping, Sequence

from narrowcast.commands.survey.excerpt import Excerpt
from narrowcast.commands.survey.recall import RecallProbe
from narrowcast.files.arrays import UNNAMED
from narrowcast.files.messages import counted, dimensions
from narrowcast.files.tensors import StoredTensor


def describe(tensors: Mapping[str, StoredTensor]) -> str:
    types = " and ".join(sorted({each.dtype.name for each in tensors.values()}))
    if len(tensors) == 1:
        ((name, tensor),) = tensors.items()
        return f"{name!r}, " * (name != UNNAMED) + f"{dimensions(tensor.shape)} {types}"
    values = sum(each.codes.size for each in tensors.values())
    return f"{len(tensors):,} tensors of {types}, {values:,} values"


def describe_samples(
    samples: Sequence[Excerpt],
    tensors: Mapping[str, StoredTensor],
    search: RecallProbe | None,
    seed: int,
) -> str:
    read, values = (
        sum(each.values.size for each in samples),
        sum(each.codes.size for each in tensors.values()),
    )
    what = counted(len(samples[0].values), "vector") if search else counted(read, "value")
    if read < values:
        origin = f" from {len(samples):,} tensors" * (len(samples) > 1)
        what = f"a sample of {what}{origin} ({100 * read / values:.3g}%, seed {seed})"
    else:
        what = f"all {what}"
    return what + (f", with {len(search.queries)} of them as queries" if search else "")


def caveats(samples: Sequence[Excerpt]) -> Iterator[str]:
    if nonfinite := sum(each.nonfinite for each in samples):
        yield f"{nonfinite:,} of the values read are not finite, and count as zeros."
    if any(each.ends is None for each in samples):
        yield "Formats with one scale will do worse than this if the sample missed outliers."
