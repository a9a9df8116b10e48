"""`narrowcast conv`."""

from pathlib import Path
from typing import Annotated

from narrowcast.cli import layer_options, options
from narrowcast.cli.parser import Argument, Option
from narrowcast.cli.printing import report
from narrowcast.commands.conv import conv_files
from narrowcast.convolution.planner import ALGORITHMS
from narrowcast.files.read_options import ReadKeywords, ReadOptions
from narrowcast.files.source import open_source

_Name = Annotated[str | None, Option(metavar="NAME", help="Its name, in a file that has several.")]


@options.reads_files
def command(
    x: Annotated[str, Argument(metavar="X", help="(N, C, ...). The reading options apply to it.")],
    weight: Annotated[str, Argument(metavar="WEIGHT", help="(O, C / groups, ...).")],
    target: options.Output,
    *,
    bias: Annotated[str | None, Option(metavar="FILE", help="One value for each filter.")] = None,
    weight_name: _Name = None,
    bias_name: _Name = None,
    stride: layer_options.Stride = "1",
    padding: layer_options.Padding = "0",
    dilation: layer_options.Dilation = "1",
    groups: layer_options.Groups = 1,
    channel_axis: Annotated[int, Option(metavar="AXIS", help="-1 if X is (N, ..., C).")] = 1,
    activation: layer_options.Activation = None,
    algorithm: Annotated[str, Option(metavar="NAME", help=", ".join(ALGORITHMS))] = "auto",
    output_scale: Annotated[float | None, Option(metavar="S", help="Requantize to this.")] = None,
    output_zero_point: Annotated[int | None, Option(metavar="Z", help="And to this.")] = None,
    requantize: layer_options.Requantize = "onnx",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    reading: ReadKeywords,
) -> None:
    """Convolve the array in one file by the weights in another."""
    sources = [
        open_source(x, ReadOptions.of(**reading)),
        open_source(weight, ReadOptions.of(name=weight_name)),
    ]
    if bias or bias_name:
        sources.append(open_source(bias or weight, ReadOptions.of(name=bias_name)))
    summary = conv_files(
        sources,
        Path(target),
        overwrite=overwrite,
        **layer_options.window_options(stride, padding, dilation, groups),
        channel_axis=channel_axis,
        activation=layer_options.parse_activation(activation),
        algorithm=algorithm,
        output_scale=output_scale,
        output_zero_point=output_zero_point,
        requantize=requantize,
    )
    report(summary, as_json=as_json)
