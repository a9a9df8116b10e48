"""The options that `conv_files`, `bench` and `testcase` share, as Python values or as text."""

from typing import Any

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.commands.layers.networks import Layer
from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.requantization import RULES, Rule
from narrowcast.errors import Error, check_choice
from narrowcast.files.read_options import parse_sizes
from narrowcast.layout import ShapeLike, as_integers

SIZE_NAMES = ("N", "IC", "IH", "IW", "FH", "FW", "OC")
TYPES = ("float32", "float16", "bfloat16", "float64", "int8", "uint8")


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


def parse_layer(sizes: ShapeLike | str | None, window: dict[str, Any]) -> Layer:
    if isinstance(sizes, str):
        sizes = ",".join(sizes.replace(",", " ").split())
    numbers = () if sizes is None else parse_sizes("A layer", sizes)
    name = " ".join(map(str, numbers))
    if len(numbers) != len(SIZE_NAMES) or min(numbers) < 1:
        raise Error(
            f"A layer takes seven sizes of 1 or more, {' '.join(SIZE_NAMES)}, "
            f"but got {name or 'none'}."
        )
    batch, channels, height, width, filter_height, filter_width, filters = numbers
    (groups,) = as_integers(option("groups"), [window["groups"]])
    if groups < 1 or channels % groups:
        raise Error(f"{option('groups', groups)} must divide the {channels} input channels.")
    weight_shape = filters, channels // groups, filter_height, filter_width
    return Layer(name, (batch, channels, height, width), weight_shape, **window)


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
