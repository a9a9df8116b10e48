"""The convolution layers of real networks, for benchmarks. Each is a row of layers.csv."""

import csv
import functools
from dataclasses import dataclass
from importlib import resources
from typing import Any

from narrowcast.convolution.geometry import Geometry, PaddingLike, Window
from narrowcast.layout import Shape


@dataclass(frozen=True)
class Layer:
    """A two-dimensional convolution that occurs `count` times in its network."""

    name: str
    input_shape: tuple[int, int, int, int]
    weight_shape: tuple[int, int, int, int]
    stride: Shape = (1, 1)
    padding: PaddingLike = (0, 0)
    dilation: Shape = (1, 1)
    groups: int = 1
    count: int = 1

    @property
    def options(self) -> dict[str, Any]:
        """Keywords for `nc.conv`, which PyTorch's `conv2d` takes too."""
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    @functools.cached_property
    def geometry(self) -> Geometry:
        return Window.of(self.weight_shape, **self.options).over(self.input_shape)

    @property
    def output_shape(self) -> Shape:
        return self.geometry.output_shape

    @property
    def operations(self) -> int:
        """The multiplications and additions of a direct convolution."""
        return 2 * self.geometry.multiplies


@functools.cache
def networks() -> dict[str, list[Layer]]:
    """Every network's layers, by the network's name."""
    layers: dict[str, list[Layer]] = {}
    table = resources.files(__package__).joinpath("layers.csv").read_text(encoding="utf-8")
    for row in csv.DictReader(table.splitlines()):
        layers.setdefault(row.pop("suite"), []).append(_layer(row.pop("name"), row))
    return layers


def _layer(name: str, cells: dict[str, str]) -> Layer:
    row = {column: int(cell) for column, cell in cells.items()}
    return Layer(
        name,
        input_shape=(row["n"], row["ic"], row["ih"], row["iw"]),
        weight_shape=(row["oc"], row["ic"] // row["groups"], row["kh"], row["kw"]),
        stride=(row["stride_h"], row["stride_w"]),
        padding=(row["pad_h"], row["pad_w"]),
        dilation=(row["dil_h"], row["dil_w"]),
        groups=row["groups"],
        count=row["count"],
    )
