"""How a survey says what it looked at."""

from collections.abc import Iterator, Mapping, Sequence

from narrowcast.commands.survey.excerpt import Excerpt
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
    seed: int,
    *,
    are_vectors: bool = False,
) -> str:
    read, values = (
        sum(each.values.size for each in samples),
        sum(each.codes.size for each in tensors.values()),
    )
    what = counted(len(samples[0].values), "vector") if are_vectors else counted(read, "value")
    if read < values:
        origin = f" from {len(samples):,} tensors" * (len(samples) > 1)
        what = f"a sample of {what}{origin} ({100 * read / values:.3g}%, seed {seed})"
    else:
        what = f"all {what}"
    return what


def caveats(samples: Sequence[Excerpt], *, is_preprocessed: bool = False) -> Iterator[str]:
    if nonfinite := sum(each.nonfinite for each in samples):
        yield f"{nonfinite:,} of the values read are not finite, and count as zeros."
    # The ends of the whole file say nothing of it once it is centred or normalized.
    is_partial = any(each.values.size < each.size for each in samples)
    if any(each.ends is None for each in samples) or (is_preprocessed and is_partial):
        yield "Formats with one scale will do worse than this if the sample missed outliers."
