"""The options that `conv_files`, `bench` and `testcase` share, as Python values or as text."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.commands.layers.networks import Kind, Layer, TransposedLayer
from narrowcast.commands.layers.samples import IntegerChoices
from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.requantization import RULES, Rule
from narrowcast.errors import Error, check_choice
from narrowcast.files.read_options import parse_sizes
from narrowcast.layout import ShapeLike, as_integers

SIZE_NAMES = ("N", "IC", "IH", "IW", "FH", "FW", "OC")
TYPES = ("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16")
WEIGHT_TYPES = ("int8", "int4")


class Given:
    """The arguments of a call, for refusing those that could not act."""

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        parameters = inspect.signature(function).parameters
        self._names = [
            name for name, each in parameters.items() if str(arguments[name]) != str(each.default)
        ]

    def refuse(self, keywords: Iterable[str], reason: str) -> None:
        for keyword in keywords:
            if keyword in self._names:
                raise Error(
                    f"{reason}. Leave out {'the sizes' if keyword == 'sizes' else option(keyword)}."
                )


def parse_window(
    stride: ShapeLike | str, padding: PaddingLike | str, dilation: ShapeLike | str, groups: int
) -> dict[str, Any]:
    """The keywords of `conv`.

    >>> parse_window("2,1", "0:1,2", 1, 1)
    {'stride': (2, 1), 'padding': [(0, 1), (2,)], 'dilation': (1,), 'groups': 1}
    """
    if isinstance(padding, str) and not padding.isalpha():
        axes = padding.split(",")
        padding = [parse_sizes(option("padding"), axis.replace(":", ",")) for axis in axes]
    return {
        "stride": parse_sizes(option("stride"), stride),
        "padding": padding,
        "dilation": parse_sizes(option("dilation"), dilation),
        "groups": groups,
    }


def parse_activation(activation: Any) -> Any:
    if not isinstance(activation, str) or "," not in activation:
        return activation
    try:
        return tuple(map(float, activation.split(",")))
    except ValueError:
        raise Error(
            f"{option('activation')} takes relu, relu6 or LOW,HIGH, but got {activation!r}."
        ) from None


def parse_layer(
    sizes: ShapeLike | str | None,
    window: dict[str, Any],
    kind: Kind = "conv",
    output_padding: ShapeLike | str = 0,
) -> Layer:
    numbers = _parse_layer_sizes(sizes, kind)
    name = " ".join(map(str, numbers))
    if kind == "linear":
        return Layer(
            name, (numbers[0], numbers[1], 1, 1), (numbers[2], numbers[1], 1, 1), kind=kind
        )
    batch, channels, height, width, filter_height, filter_width, filters = numbers
    (groups,) = as_integers(option("groups"), [window["groups"]])
    if kind != "conv":
        groups, given = channels if kind == "depthwise" else 1, groups
        if given not in (1, groups):
            raise Error(f"{option('kind', kind)} has {option('groups', groups)}, not {given}.")
    if groups < 1 or channels % groups:
        raise Error(f"{option('groups', groups)} must divide the {channels} input channels.")
    input_shape = batch, channels, height, width
    weight_shape = filters, channels // groups, filter_height, filter_width
    if kind == "transposed":
        extra = parse_sizes(option("output_padding"), output_padding)
        return TransposedLayer(name, input_shape, weight_shape, **window, output_padding=extra)
    window = window | {"groups": groups, "kind": kind}
    return Layer(name, input_shape, weight_shape, **window)


def _parse_layer_sizes(sizes: ShapeLike | str | None, kind: Kind) -> Any:
    if isinstance(sizes, str):
        sizes = ",".join(sizes.replace(",", " ").split())
    numbers = () if sizes is None else parse_sizes("A layer", sizes)
    count, names = ("three", ("N", "IC", "OC")) if kind == "linear" else ("seven", SIZE_NAMES)
    if len(numbers) != len(names) or min(numbers) < 1:
        raise Error(
            f"This layer takes {count} sizes of 1 or more, {' '.join(names)}, "
            f"but got {' '.join(map(str, numbers)) or 'none'}."
        )
    return numbers


def parse_choices(
    weight_dtype: object, input_zero_point: int | None, output_zero_point: int | None
) -> IntegerChoices:
    chosen = dtypes.dtype("int8" if weight_dtype is None else weight_dtype)
    check_choice(option("weight_dtype"), chosen.name, WEIGHT_TYPES)
    return IntegerChoices(chosen, input_zero_point, output_zero_point, is_planted=True)


def parse_arithmetic(
    dtype: object, requantize: str | None, default: Rule
) -> tuple[dtypes.DType, Rule]:
    """A layer's type, and the rule that requantizes its sums if they are integers."""
    chosen = dtypes.dtype(dtype)
    check_choice(option("dtype"), chosen.name, TYPES)
    if requantize is None:
        return chosen, default
    if chosen.is_float:
        raise Error(
            f"{option('requantize')} rounds integer sums, but this layer is {chosen}. "
            f"Leave it out, or give {option('dtype', 'int8')}."
        )
    return chosen, check_choice(option("requantize"), requantize, RULES)
