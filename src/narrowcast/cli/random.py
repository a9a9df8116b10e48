"""`narrowcast random`."""

from pathlib import Path
from typing import Annotated, Any

from narrowcast.cli import options
from narrowcast.cli.parser import Option
from narrowcast.cli.printing import progress_bar, report
from narrowcast.commands.random import random_file
from narrowcast.drivers.threads import Driver
from narrowcast.files.arrays import UNNAMED
from narrowcast.files.read_options import parse_sizes
from narrowcast.sampling.spelling import SPELLINGS, parse_distribution

_DIST_HELP = f"One of {' '.join(SPELLINGS)}. By default uniform:0,1, or every integer alike."
_TYPE_HELP = "By default the one that OUT names, or float32."


def command(
    target: options.Output,
    *,
    shape: Annotated[str, Option(metavar="SIZES", help="As in 1000,128.")],
    dtype: Annotated[str | None, Option(metavar="TYPE", help=_TYPE_HELP)] = None,
    dist: Annotated[str | None, Option(metavar="DIST", help=_DIST_HELP)] = None,
    seed: options.Seed = None,
    rounding: options.Rounding = None,
    name: Annotated[str, Option(metavar="TEXT", help="For a format with names.")] = UNNAMED,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write test data: the same bits from the same seed, on every machine."""
    rule: Any = rounding or "nearest_even"
    with progress_bar() as progress:
        summary = random_file(
            Path(target),
            parse_sizes("--shape", shape),
            dtype,
            None if dist is None else parse_distribution(dist),
            seed=seed,
            rounding=rule,
            name=name,
            overwrite=overwrite,
            driver=Driver(progress),
        )
    report(summary, as_json=as_json)
