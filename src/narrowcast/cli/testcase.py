"""`narrowcast testcase`."""

from pathlib import Path
from typing import Annotated, Any

from narrowcast.cli import layer_options, options
from narrowcast.cli.parser import Argument, Option
from narrowcast.cli.printing import report
from narrowcast.commands.layers.samples import DEFAULT_SEED
from narrowcast.commands.testcase import testcase


def command(
    folder: Annotated[Path, Argument(metavar="DIR", help="It is made if need be.")],
    sizes: layer_options.Sizes = None,
    *,
    stride: layer_options.Stride = "1",
    padding: layer_options.Padding = "0",
    dilation: layer_options.Dilation = "1",
    groups: layer_options.Groups = 1,
    activation: layer_options.Activation = None,
    dtype: layer_options.Type = "float32",
    seed: layer_options.Seed = DEFAULT_SEED,
    requantize: layer_options.Requantize = None,
    format: Annotated[str, Option(metavar="F", help="c, for a header, or safetensors.")] = "c",
    name: Annotated[str, Option(help="Of the file, and the start of C names.")] = "testcase",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a layer's seeded data and its expected output, to test a kernel against."""
    given: dict[str, Any] = dict(locals())
    del given["as_json"]
    case = testcase(**given)
    report(case.to_json() if as_json else case, as_json=as_json)
