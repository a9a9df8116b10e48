"""A file of test data, made chunk by chunk: the same values as `random` gives in memory."""

import functools
import secrets
from dataclasses import dataclass
from pathlib import Path

from narrowcast.codec.rounding import Rounding
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.dtypes import FLOAT32
from narrowcast.files.arrays import UNNAMED, Spec
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import dimensions, readable_size
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import output_name, writing
from narrowcast.layout import Shape
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.sampling import Distribution, Filler
from narrowcast.sampling.filling import array_form


@dataclass(frozen=True)
class RandomSummary:
    target: str
    shape: Shape
    dtype: str
    nbytes: int
    seed: int

    def __str__(self) -> str:
        what = f"{dimensions(self.shape)} {self.dtype}, {readable_size(self.nbytes)}"
        return f"{self.target}: {what}, from --seed {self.seed}"


def random_file(
    path: Path,
    shape: Shape,
    dtype: object = None,
    dist: Distribution | None = None,
    *,
    seed: int | None = None,
    rounding: Rounding = "nearest_even",
    name: str = UNNAMED,
    overwrite: bool = False,
    driver: Driver,
) -> RandomSummary:
    """The type is `dtype`, or else the suffix's, or else float32. A seed left out is chosen."""
    form = array_form(shape, dtype or output_name(path).dtype or FLOAT32)
    seed = secrets.randbits(32) if seed is None else seed
    filler, spec = Filler(dist, seed=seed, rounding=rounding), Spec(form.shape, form.dtype)
    filler.check(form)
    with writing(
        path, {name: TensorSpec(spec)}, overwrite=overwrite, progress=driver.progress
    ) as slots:
        work = functools.partial(_fill_chunk, filler, slots[name].codes)
        driver.run("Sampling", [Pass(work, Chunks.of(spec.shape, spec.dtype.bits))])
    return RandomSummary(str(path), spec.shape, spec.dtype.name, spec.nbytes, seed)


def _fill_chunk(filler: Filler, slot: Slot, chunk: Chunk, scratch: Scratch) -> int:
    with slot.filling(chunk, scratch) as destination:
        filler.run(destination, chunk)
    return chunk.size
