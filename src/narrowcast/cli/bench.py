"""`narrowcast bench`."""

from narrowcast.cli import layers, shared
from narrowcast.cli.parser import Command, Flag
from narrowcast.commands.bench import Benchmark, bench
from narrowcast.commands.layers.networks import networks

COMMAND = Command(
    bench,
    "Time the convolution algorithms on a layer, and check their answers.",
    [
        *layers.SEEDED_DATA,
        *layers.LAYER,
        Flag("channel_axis", "AXIS", "-1 for NHWC, 1 for NCHW.", int),
        Flag("suite", "NETWORK", f"The layers of {', '.join(networks())}, or all."),
        Flag("rounds", "N", "How often each is timed.", int),
        Flag("plot", "PNG", "Draw the rates."),
        shared.OVERWRITE,
    ],
    views={"csv": Benchmark.to_csv},
)
