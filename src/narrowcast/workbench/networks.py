"""The convolution layers of real networks, for benchmarks. Each is a row of layers.csv."""

import csv
import functools
import math
from dataclasses import dataclass
from importlib import resources
from typing import Any

from narrowcast.errors import check_choice

Pair = tuple[int, int]


@dataclass(frozen=True)
class Layer:
    """A two-dimensional convolution that occurs `count` times in its network."""

    name: str
    input_shape: tuple[int, int, int, int]
    weight_shape: tuple[int, int, int, int]
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    count: int = 1

    @property
    def options(self) -> dict[str, Any]:
        """Keywords for `nc.conv`, which PyTorch's `conv2d` takes too."""
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    @property
    def output_shape(self) -> tuple[int, ...]:
        axes = self.input_shape[2:], self.weight_shape[2:], self.stride, self.padding, self.dilation
        sizes = [
            (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
            for size, taps, stride, padding, dilation in zip(*axes, strict=True)
        ]
        return self.input_shape[0], self.weight_shape[0], *sizes

    @property
    def operations(self) -> int:
        """The multiplications and additions of a direct convolution."""
        return 2 * math.prod(self.output_shape) * math.prod(self.weight_shape[1:])


@functools.cache
def networks() -> dict[str, list[Layer]]:
    """Every network's layers, by the network's name."""
    layers: dict[str, list[Layer]] = {}
    table = resources.files(__package__).joinpath("layers.csv").read_text(encoding="utf-8")
    for row in csv.DictReader(table.splitlines()):
        layers.setdefault(row.pop("suite"), []).append(_layer(row.pop("name"), row))
    return layers


def network(name: str) -> list[Layer]:
    """One network's layers.

    >>> network("vgg16")[0].weight_shape
    (64, 3, 3, 3)
    """
    return networks()[check_choice("The suite", name, networks())]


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
