"""`narrowcast conv`: a convolution whose arrays are in files."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

from narrowcast.advice import command, current_spelling, option, spelled_by
from narrowcast.commands.layers.options import parse_activation, parse_window
from narrowcast.commands.opening import open_source
from narrowcast.commands.saving import save
from narrowcast.convolution import conv
from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.options import Limits
from narrowcast.convolution.planner import Algorithm
from narrowcast.convolution.requantization import Rule
from narrowcast.errors import Error, check_choice
from narrowcast.files.io.output import Output
from narrowcast.files.messages import dimensions, listed
from narrowcast.files.read_options import ReadKeywords, ReadOptions
from narrowcast.files.source import Source
from narrowcast.files.writer import output_name
from narrowcast.layout import Shape, ShapeLike
from narrowcast.tensor import Tensor

_X_OPTIONS = ReadKeywords.__optional_keys__ - {"name"}
WEIGHT_LAYOUTS = ("OIHW", "OHWI", "1HWO", "HWIO")


class Convolved(NamedTuple):
    path: Path
    shape: Shape
    dtype: str
    notes: Sequence[str]

    def __str__(self) -> str:
        wrote = f"Wrote {self.path}: {dimensions(self.shape)} {self.dtype}."
        return "\n".join([*self.notes, wrote])


def conv_files(
    x: str | os.PathLike[str],
    weight: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    bias: str | os.PathLike[str] | None = None,
    weight_name: str | None = None,
    bias_name: str | None = None,
    weight_layout: str | None = None,
    stride: ShapeLike | str = 1,
    padding: PaddingLike | str = 0,
    dilation: ShapeLike | str = 1,
    groups: int = 1,
    channel_axis: int = 1,
    activation: str | Limits | None = None,
    algorithm: Algorithm = "auto",
    output_scale: float | None = None,
    output_zero_point: int | None = None,
    requantize: Rule | None = None,
    overwrite: bool = False,
    **reading: Unpack[ReadKeywords],
) -> Convolved:
    """Convolve the array in one file by the weights in another.

    The reading options apply to `x`. With `bias_name` alone, the bias is in the weights' file.
    `weight_layout` names the weights' axes, if they are not in PyTorch's order.
    The inputs are mapped, and the result must fit in memory.
    """
    if requantize is not None and output_scale is None:
        raise Error(f"{option('requantize')} needs {option('output_scale')}. Give that too.")
    destination, window = Path(target), parse_window(stride, padding, dilation, groups)
    output_name(destination)
    sources = [_open(x, "name", **reading), _open(weight, "weight_name", name=weight_name)]
    if bias is not None or bias_name is not None:
        sources.append(_open(weight if bias is None else bias, "bias_name", name=bias_name))
    inputs = [path for source in sources for path in source.paths]
    Output(destination, overwrite=overwrite, inputs=inputs).check_replaceable()
    arrays = [Tensor(source.one().load()) for source in sources]
    if weight_layout is not None:
        arrays[1] = _filters_first(arrays[1], weight_layout)
    result = conv(
        *arrays,
        **window,
        channel_axis=channel_axis,
        activation=parse_activation(activation),
        algorithm=algorithm,
        output_scale=output_scale,
        output_zero_point=output_zero_point,
        requantize="onnx" if requantize is None else requantize,
    )
    saved = save(destination, result, overwrite=overwrite)
    notes = [*(note for source in sources for note in source.notes), *saved.notes]
    return Convolved(destination, result.shape, saved.tensors[0].to_dtype, notes)


def _filters_first(weight: Tensor, layout: str) -> Tensor:
    check_choice(option("weight_layout"), layout, WEIGHT_LAYOUTS)
    if weight.ndim != len(layout) or (layout[0] == "1" and weight.shape[0] != 1):
        shape = dimensions(weight.shape)
        raise Error(f"{option('weight_layout', layout)} does not fit weights of {shape}.")
    return weight.transpose([layout.replace("1", "I").index(axis) for axis in "OIHW"])


def _open(path: str | os.PathLike[str], keyword: str, **reading: Unpack[ReadKeywords]) -> Source:
    """One array of a file. `keyword` is the option that gives its name."""
    options = ReadOptions.of(**reading)
    with spelled_by(dataclasses.replace(current_spelling(), renamed={"name": keyword})):
        try:
            source = open_source(path, options)
        except Error as error:
            if keyword == "name" or not any(option(each) in str(error) for each in _X_OPTIONS):
                raise
            advice = f"Here that option would apply to x, so give it to {command('convert')} first."
            raise Error(f"{error}\n{advice}") from None
        if options.names and not source.format.has_names:
            raise Error(f"{path} holds one array, which has no name. Leave out {option('name')}.")
        if keyword != "name" and len(source.picked) > 1:  # A file's default array is its data.
            raise Error(f"{path} holds {listed(source.picked)}. Pick one with {option('name')}.")
        return source.narrowed()
