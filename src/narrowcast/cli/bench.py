"""`narrowcast bench`."""

from typing import Annotated, Any

from narrowcast.cli import layer_options, options
from narrowcast.cli.parser import Option
from narrowcast.cli.printing import complain, progress_bar, say, say_json
from narrowcast.commands.bench import bench
from narrowcast.commands.layers.networks import networks
from narrowcast.commands.layers.samples import DEFAULT_SEED
from narrowcast.errors import Error

_SUITE_HELP = f"The layers of {', '.join(networks())}, or all."


def command(
    sizes: layer_options.Sizes = None,
    *,
    stride: layer_options.Stride = "1",
    padding: layer_options.Padding = "0",
    dilation: layer_options.Dilation = "1",
    groups: layer_options.Groups = 1,
    channel_axis: Annotated[int, Option(metavar="AXIS", help="-1 for NHWC, 1 for NCHW.")] = -1,
    activation: layer_options.Activation = None,
    dtype: layer_options.Type = "float32",
    seed: layer_options.Seed = DEFAULT_SEED,
    requantize: layer_options.Requantize = None,
    suite: Annotated[str | None, Option(metavar="NETWORK", help=_SUITE_HELP)] = None,
    rounds: Annotated[int, Option(metavar="N", help="How often each is timed.")] = 5,
    as_csv: Annotated[bool, Option("--csv", help="Print the results as CSV.")] = False,
    plot: Annotated[str | None, Option(metavar="PNG", help="Draw the rates.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> int:
    """Time the convolution algorithms on a layer, and check their answers."""
    given: dict[str, Any] = dict(locals())
    del given["as_json"], given["as_csv"]
    if as_csv and as_json:
        raise Error("Give one of --csv and --json.")
    with progress_bar() as progress:
        result = bench(**given, progress=progress)
    if as_json:
        say_json(result.to_json())
    else:
        say(result.to_csv().rstrip() if as_csv else result)
    for failure in result.failures:
        complain(failure)
    return int(not result.ok)
