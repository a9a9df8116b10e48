"""`narrowcast testcase`."""

from pathlib import Path
from typing import Annotated

from narrowcast.cli import layer_options, options
from narrowcast.cli.parser import Argument, Option
from narrowcast.cli.printing import printable, say, say_json
from narrowcast.commands.conv import save_testcase
from narrowcast.commands.layers.samples import DEFAULT_SEED, make_sample
from narrowcast.convolution.requantization import RULES
from narrowcast.errors import check_choice
from narrowcast.files.messages import dimensions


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
    requantize: layer_options.Requantize = "tflite",
    format: Annotated[str, Option(metavar="F", help="c, for a header, or safetensors.")] = "c",
    name: Annotated[str, Option(help="Of the file, and the start of C names.")] = "testcase",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a layer's seeded data and its expected output, to test a kernel against."""
    window = layer_options.window_options(stride, padding, dilation, groups)
    layer = layer_options.parse_layer(sizes, window)
    rule = check_choice("--requantize", requantize, RULES)
    sample = make_sample(layer, dtype, seed, layer_options.parse_activation(activation), rule)
    path = save_testcase(folder, name, format, sample, seed, overwrite=overwrite)
    batch, filters, *size = layer.output_shape
    shape = (batch, *size, filters)
    if as_json:
        say_json({"path": path, "dtype": sample.dtype, "output_shape": shape, "seed": seed})
    else:
        under = f", under the {rule} rule" if sample.dtype.is_integer else ""
        say(printable(f"Wrote {path}: {dimensions(shape)} {sample.dtype} outputs{under}."))
