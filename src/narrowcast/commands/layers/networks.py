"""A layer's shape, and tables of layers. Those of real networks are the rows of layers.csv."""

import csv
import functools
import math
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Literal, get_args

from narrowcast.convolution import Conv, ConvTranspose, allowed_error
from narrowcast.convolution.geometry import Geometry, PaddingLike, Window
from narrowcast.convolution.phases import Transposition
from narrowcast.errors import Error
from narrowcast.files.io.paths import input_at
from narrowcast.files.messages import about, listed
from narrowcast.layout import Shape

Kind = Literal["conv", "depthwise", "transposed", "linear"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_REQUIRED = ("ic", "ih", "iw", "oc", "kh", "kw")
_DEFAULTS = dict.fromkeys(("n", "stride_h", "stride_w", "dil_h", "dil_w", "groups", "count"), 1)
_DEFAULTS |= {"pad_h": 0, "pad_w": 0}
_COLUMNS = ("suite", "name", *_REQUIRED, *_DEFAULTS)


@dataclass(frozen=True)
class Layer:
    """A two-dimensional convolution that occurs `count` times in its network.

    A linear layer is one of 1 x 1 images and filters. Weights are OIHW, whatever the kind.
    """

    name: str
    input_shape: tuple[int, int, int, int]
    weight_shape: tuple[int, int, int, int]
    stride: Shape = (1, 1)
    padding: PaddingLike = (0, 0)
    dilation: Shape = (1, 1)
    groups: int = 1
    count: int = 1
    kind: Kind = "conv"

    @property
    def options(self) -> dict[str, Any]:
        """Keywords for `nc.conv`, which PyTorch's `conv2d` takes too."""
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    @functools.cached_property
    def window(self) -> Window:
        return Window.of(self.weight_shape, self.stride, self.padding, self.dilation, self.groups)

    @functools.cached_property
    def geometry(self) -> Geometry:
        return self.window.over(self.input_shape)

    @property
    def output_shape(self) -> Shape:
        return self.geometry.output_shape

    @property
    def sides(self) -> tuple[int, ...]:
        """The padding at the top, bottom, left and right."""
        return tuple(side for pair in self.geometry.padding for side in pair)

    @property
    def terms(self) -> int:
        """The products in a typical sum."""
        return self.window.terms

    @property
    def operations(self) -> int:
        """The multiplications and additions of a direct convolution."""
        return 2 * self.geometry.multiplies

    @property
    def is_depthwise(self) -> bool:
        return self.kind == "depthwise" or (self.groups > 1 and self.weight_shape[1] == 1)

    def build(self, weight: Any, bias: Any, **options: Any) -> Any:
        return Conv(weight, bias, **self.options | options)

    def allowed_error(self, x: Any, weight: Any, bias: Any) -> Any:
        return allowed_error(x, weight, bias, **self.options)

    def middle_window(self) -> tuple[Any, ...] | None:
        """The index of the inputs of one middle output, unless that reads padding."""
        window, geometry, taps = self.window, self.geometry, []
        for axis, size in enumerate(geometry.size):
            first = geometry.outputs[axis] // 2 * window.stride[axis] - geometry.padding[axis][0]
            if first < 0 or first + window.reach[axis] > size:
                return None
            taps.append(slice(first, first + window.reach[axis], window.dilation[axis]))
        return 0, slice(None), *taps


@dataclass(frozen=True)
class TransposedLayer(Layer):
    """It has one group, and no `geometry`. Its padding is cut from the output."""

    kind: Kind = "transposed"
    output_padding: Shape = (0,)

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"output_padding": self.output_padding}

    @functools.cached_property
    def _transposition(self) -> Transposition:
        return Transposition.of(self.window, self.output_padding)

    @property
    def output_shape(self) -> Shape:
        return self._transposition.output_shape(self.input_shape)

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(side for pair in self._transposition.padding for side in pair)

    @property
    def terms(self) -> int:
        return max(self.window.terms // math.prod(self.window.stride), self.weight_shape[1])

    def build(self, weight: Any, bias: Any, **options: Any) -> Any:
        return ConvTranspose(weight.transpose(1, 0, 2, 3), bias, **self.options | options)

    def allowed_error(self, x: Any, weight: Any, bias: Any) -> Any:
        return allowed_error(x, weight.transpose(1, 0, 2, 3), bias, transposed=True, **self.options)

    def middle_window(self) -> None:
        return None


@functools.cache
def networks() -> dict[str, list[Layer]]:
    """Every network's layers, by the network's name."""
    table = resources.files(__package__).joinpath("layers.csv").read_text(encoding="utf-8")
    return _by_suite(table.splitlines())


def read_layers(path: Path) -> dict[str, list[Layer]]:
    """A user's own table, with the columns of layers.csv. Only the six sizes are required."""
    with about(path):
        file = input_at(path)
        try:
            return _by_suite(file.peek(0, file.size).decode("utf-8-sig").splitlines(keepends=True))
        except (UnicodeDecodeError, csv.Error) as error:
            raise Error(f"this must be CSV in UTF-8, but is not ({error}).") from None


def _by_suite(lines: list[str]) -> dict[str, list[Layer]]:
    delimiter = max(",;\t", key=next(filter(str.strip, lines), "").count)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    layers: dict[str, list[Layer]] = {}
    rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
    header = [name.lower() for name in next(rows, [])]
    names = list(filter(None, header))
    if not set(_REQUIRED) <= set(names) <= set(_COLUMNS) or len(set(names)) < len(names):
        raise Error(
            f"the first line must name the columns {', '.join(_REQUIRED)}, and "
            f"may name {', '.join(each for each in _COLUMNS if each not in _REQUIRED)}. "
            f"It has {listed(names, len(_COLUMNS)) or 'nothing'}."
        )
    for row in rows:
        with about(f"line {reader.line_num}"):
            cells = dict(zip(header, row, strict=False))
            if len(row) < len(header) or any(row[len(header) :]) or cells.pop("", ""):
                raise Error(f"it must have one cell for each of the {len(names)} columns.")
            suite, name = cells.pop("suite", ""), cells.pop("name", "")
            layers.setdefault(suite, []).append(_layer(name or f"line {reader.line_num}", cells))
    if not layers:
        raise Error("it holds no layer.")
    return layers


def _layer(name: str, cells: dict[str, str]) -> Layer:
    row = _DEFAULTS | {column: _count(column, cell) for column, cell in cells.items()}
    if row["ic"] % row["groups"]:
        raise Error(f"its {row['groups']} groups must divide its {row['ic']} input channels.")
    layer = Layer(
        name,
        input_shape=(row["n"], row["ic"], row["ih"], row["iw"]),
        weight_shape=(row["oc"], row["ic"] // row["groups"], row["kh"], row["kw"]),
        stride=(row["stride_h"], row["stride_w"]),
        padding=(row["pad_h"], row["pad_w"]),
        dilation=(row["dil_h"], row["dil_w"]),
        groups=row["groups"],
        count=row["count"],
    )
    _ = layer.geometry  # It checks that the filter fits.
    return layer


def _count(column: str, cell: str) -> int:
    least, cell = _DEFAULTS.get(column, 1), cell.removesuffix(".0")
    if not (cell.isdecimal() and len(cell) < 19 and int(cell) >= least):
        raise Error(f"{column} must be a whole number of {least} or more, but is {cell[:40]!r}.")
    return int(cell)
