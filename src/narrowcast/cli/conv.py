"""`narrowcast conv`."""

from typing import Annotated, Any

from narrowcast.cli import layer_options, options
from narrowcast.cli.parser import Argument, Option
from narrowcast.cli.printing import report
from narrowcast.commands.conv import conv_files
from narrowcast.convolution.planner import ALGORITHMS
from narrowcast.files.read_options import ReadKeywords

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
    requantize: layer_options.Requantize = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    reading: ReadKeywords,
) -> None:
    """Convolve the array in one file by the weights in another."""
    given: dict[str, Any] = dict(locals())
    del given["as_json"], given["reading"]
    report(conv_files(**given, **reading), as_json=as_json)
