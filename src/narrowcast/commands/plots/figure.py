"""What every plot shares: the optional import, one look, and a file that appears whole."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.io.output import Output
from narrowcast.files.io.paths import check_local
from narrowcast.files.messages import import_extra

# Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#8A8A8A"

_SUFFIXES = (".png", ".svg", ".pdf")
_LOOK = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "savefig.dpi": 150,
}


@contextlib.contextmanager
def plotting(
    path: str | os.PathLike[str] | None,
    *,
    size: tuple[float, float] = (8, 5),
    overwrite: bool = False,
    inputs: Iterable[Path] = (),
) -> Iterator[Any]:
    """A Matplotlib figure of `size` inches, saved when the block ends. None if there is no path.

    Do the long work inside the block, so that it never precedes a refusal to write the plot.
    """
    if path is None:
        if overwrite:
            raise Error(f"{option('overwrite')} has nothing to replace without {option('plot')}.")
        yield None
        return
    check_local(path)
    path = Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise Error(f"{option('plot')} writes {', '.join(_SUFFIXES)}, but is {path}.")
    figures, styles = (import_extra(f"matplotlib.{name}", "plot") for name in ("figure", "style"))
    with (
        Output(path, overwrite=overwrite, inputs=inputs) as output,
        styles.context(["default", _LOOK]),
    ):
        figure = figures.Figure(size, layout="constrained")
        yield figure
        figure.savefig(output.draft().path, format=path.suffix[1:].lower())


def literal(text: object) -> str:
    """Text from a file or a user, which must not be read as a formula or need a rare font."""
    return str(text).encode("unicode_escape").decode().replace("$", r"\$")
