"""`narrowcast bench`."""

from narrowcast.cli import layers, shared
from narrowcast.cli.parser import Command, Flag
from narrowcast.commands.bench import Benchmark, bench
from narrowcast.commands.layers.networks import networks
from narrowcast.commands.layers.races import ALGORITHMS

COMMAND = Command(
    bench,
    "Time the convolution algorithms on a layer, and check their answers.",
    [
        *layers.SEEDED_DATA,
        *layers.LAYER,
        Flag("channel_axis", "AXIS", "-1 for NHWC, 1 for NCHW.", int),
        Flag("suite", "NETWORK", f"The layers of {', '.join(networks())}, or all."),
        Flag("layers", "CSV", "Your own layers, with the columns ic, ih, iw, oc, kh, kw and more."),
        Flag("kernel", "FUNCTION", "Your own, as FILE.py:NAME, MODULE:NAME or LIBRARY.so[:NAME]."),
        Flag("algorithm", "NAMES", f"Only these, of {','.join(ALGORITHMS)}."),
        Flag("threads", "N", "How many threads the algorithms may use.", int),
        Flag("rounds", "N", "How often each is timed.", int),
        Flag("plot", "PNG", "Draw the rates."),
        shared.OVERWRITE,
    ],
    views={"csv": Benchmark.to_csv},
)
