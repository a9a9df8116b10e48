"""`random_file`: test data made chunk by chunk: the same values as `random` gives in memory."""

import functools
import secrets
from dataclasses import dataclass
from pathlib import Path

from narrowcast.advice import option
from narrowcast.codec.rounding import Rounding
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, Spec
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.progress import Progress
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import dimensions, readable_size
from narrowcast.files.read_options import parse_sizes
from narrowcast.files.source import PathLike
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import output_name, writing
from narrowcast.layout import Shape, ShapeLike
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.sampling import Distribution, Filler
from narrowcast.sampling.filling import array_form
from narrowcast.sampling.spelling import parse_distribution


@dataclass(frozen=True)
class RandomSummary:
    target: str
    shape: Shape
    dtype: str
    nbytes: int
    seed: int

    def __str__(self) -> str:
        what = f"{dimensions(self.shape)} {self.dtype}, {readable_size(self.nbytes)}"
        return f"{self.target}: {what}, from {option('seed', self.seed)}"


def random_file(
    target: PathLike,
    shape: ShapeLike | str,
    dtype: object = None,
    dist: Distribution | str | None = None,
    *,
    seed: int | None = None,
    rounding: Rounding = "nearest_even",
    name: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> RandomSummary:
    """Write test data: the same bits from the same seed, on every machine.

    The type is `dtype`, or else the suffix's, or else float32. A seed that is left out is chosen.
    """
    path, file = Path(target), output_name(Path(target))
    if name is not None and not file.format.has_names:
        raise Error(f"{path}: the {file.format.title} format has no room for {option('name')}.")
    form = array_form(parse_sizes(option("shape"), shape), dtype or file.dtype or FLOAT32)
    seed = secrets.randbits(32) if seed is None else seed
    dist = parse_distribution(dist) if isinstance(dist, str) else dist
    filler, spec = Filler(dist, seed=seed, rounding=rounding), Spec(form.shape, form.dtype)
    filler.check(form)
    specs = {UNNAMED if name is None else name: TensorSpec(spec)}
    with writing(path, specs, overwrite=overwrite, progress=progress) as slots:
        (slot,) = slots.values()
        work = functools.partial(_fill_chunk, filler, slot.codes)
        Driver(progress).run("Sampling", [Pass(work, Chunks.of(spec.shape, spec.dtype.bits))])
    return RandomSummary(str(path), spec.shape, spec.dtype.name, spec.nbytes, seed)


def _fill_chunk(filler: Filler, slot: Slot, chunk: Chunk, scratch: Scratch) -> int:
    with slot.filling(chunk, scratch) as destination:
        filler.run(destination, chunk)
    return chunk.size
