"""Convolutions whose arrays are in files: what `narrowcast conv` and `testcase` do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from narrowcast.commands.layers.samples import Sample
from narrowcast.commands.loading import save
from narrowcast.commands.testcase import case_arrays, is_depthwise
from narrowcast.convolution import conv
from narrowcast.errors import Error, check_choice
from narrowcast.files.io.output import Output
from narrowcast.files.messages import dimensions, listed
from narrowcast.files.source import Source
from narrowcast.files.writer import output_name
from narrowcast.layout import Shape
from narrowcast.tensor import Tensor

TESTCASE_SUFFIXES = {"c": ".h", "safetensors": ".safetensors"}


class Convolved(NamedTuple):
    path: Path
    shape: Shape
    dtype: str
    notes: Sequence[str]

    def __str__(self) -> str:
        return "\n".join(
            [*self.notes, f"Wrote {self.path}: {dimensions(self.shape)} {self.dtype}."]
        )


def conv_files(
    sources: list[Source], destination: Path, *, overwrite: bool, **options: Any
) -> Convolved:
    """The sources are x, weight and any bias. They are mapped; the result must fit in memory."""
    output_name(destination)
    inputs = [path for source in sources for path in source.paths]
    Output(destination, overwrite=overwrite, inputs=inputs).check_replaceable()
    for source, flag in zip(sources[1:], ("--weight-name", "--bias-name"), strict=False):
        if len(source.picked) > 1:
            raise Error(f"{source.path} holds {listed(source.picked)}. Pick one with {flag}.")
    sources = [source.narrowed() for source in sources]
    result = conv(*(Tensor(source.one().load()) for source in sources), **options)
    saved = save(destination, result, overwrite=overwrite)
    notes = [*(note for source in sources for note in source.notes), *saved.notes]
    return Convolved(destination, result.shape, saved.tensors[0].to_dtype, notes)


def save_testcase(
    folder: Path, name: str, format: str, sample: Sample, seed: int, *, overwrite: bool
) -> Path:
    """One file, whose `name` also starts every identifier of a C header."""
    suffix = TESTCASE_SUFFIXES[check_choice("--format", format, TESTCASE_SUFFIXES)]
    if not (name.isascii() and name.isidentifier()):
        raise Error(f"--name must be a C identifier, but is {name!r}.")
    about = {
        "layout": f"NHWC, with {'1HWO' if is_depthwise(sample) else 'OHWI'} weights",
        "seed": str(seed),
    }
    if sample.dtype.is_integer:
        about["requantize"] = sample.finishing["requantize"]
    arrays, path = case_arrays(sample), folder / f"{name}{suffix}"
    folder.mkdir(parents=True, exist_ok=True)
    save(path, arrays, overwrite=overwrite, metadata=about)
    return path
