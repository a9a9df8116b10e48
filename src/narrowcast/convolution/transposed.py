"""`conv_transpose` and `ConvTranspose`: an ordinary convolution for each phase of the outputs."""

from typing import Any, SupportsIndex

from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.layer import describe_layer, requantization_of
from narrowcast.convolution.options import ConvOptions, Limits
from narrowcast.convolution.phases import Transposition, filter_shape
from narrowcast.convolution.planner import Algorithm
from narrowcast.convolution.requantization import Requantization, Rule
from narrowcast.convolution.transposed_call import TransposedCall
from narrowcast.convolution.transposed_filters import TransposedFilters
from narrowcast.layout import Shape, ShapeLike, as_shape
from narrowcast.operand.form import Form
from narrowcast.tensor import as_operand
from narrowcast.tensor.calls import Argument, admit, prepared


def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: ShapeLike = 1,
    padding: PaddingLike = 0,
    output_padding: ShapeLike = 0,
    dilation: ShapeLike = 1,
    groups: SupportsIndex = 1,
    channel_axis: SupportsIndex = 1,
    activation: str | Limits | None = None,
    algorithm: Algorithm = "auto",
    output_scale: Any = None,
    output_zero_point: Any = None,
    requantize: Rule = "onnx",
    multipliers: Any = None,
    shifts: Any = None,
    out: Any = None,
) -> Any:
    """Transposed convolution in 1, 2 or 3 dimensions, with PyTorch's shapes.

    `weight` is (C, O / groups, ...). `padding` is cut from the ends of the result, and "same"
    leaves `stride` outputs for each input. `output_padding` adds outputs after the last. The other
    options and the types are those of `conv`.

    >>> conv_transpose([[[1.0, 2.0]]], [[[1.0, 10.0, 100.0]]], stride=2)
    array([[[  1.,  10., 102.,  20., 200.]]])
    """
    x_signature, x = admit(x)
    weight_signature, weight = admit(weight, "weight")
    bias_signature, bias = (None, None) if bias is None else admit(bias, "bias")
    call = _prepare_once(
        x_signature, weight_signature, bias_signature, output_padding, stride, padding, dilation,
        groups, channel_axis, activation, algorithm, output_scale, output_zero_point, requantize,
        multipliers, shifts,
    )  # fmt: skip
    return call(TransposedFilters(weight, bias, call.transposition.window))(x, out)


class ConvTranspose:
    """A transposed layer, with its own copy of the weights. `conv_transpose` has the options.

    >>> ConvTranspose([[[1.0, -1.0]]], stride=2)([[[1.0, 2.0]]])
    array([[[ 1., -1.,  2., -2.]]])
    """

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: ShapeLike = 1,
        padding: PaddingLike = 0,
        output_padding: ShapeLike = 0,
        dilation: ShapeLike = 1,
        groups: SupportsIndex = 1,
        channel_axis: SupportsIndex = 1,
        activation: str | Limits | None = None,
        algorithm: Algorithm = "auto",
        output_scale: Any = None,
        output_zero_point: Any = None,
        requantize: Rule = "onnx",
        multipliers: Any = None,
        shifts: Any = None,
    ) -> None:
        options, transposition = _read_options(
            as_operand(weight, "weight", allows_grad=True).form,
            None if bias is None else as_operand(bias, "bias", allows_grad=True).form,
            output_padding, stride, padding, dilation, groups, channel_axis, activation, algorithm,
            output_scale, output_zero_point, requantize, multipliers, shifts,
        )  # fmt: skip
        self.__setstate__((options, transposition, TransposedFilters(weight, bias, options.window)))

    def __call__(self, x: Any, out: Any = None) -> Any:
        """Convolve `x`, into `out` if that is given."""
        signature, x = admit(x)
        return self._find(signature)(x, out)

    def output_shape(self, shape: ShapeLike) -> Shape:
        """The shape of the result for an input of `shape`."""
        return self._transposition.output_shape(as_shape(shape))

    def requantization(self, x: Any) -> Requantization:
        """The multipliers, shifts and limits that turn sums into results, for a quantized `x`."""
        self._filters.check_exact()
        return requantization_of(self._options, self._filters.of_taps(), x)

    def __repr__(self) -> str:
        window = self._options.window
        layer = describe_layer(
            self._options, (window.channels, window.group_filters, *window.kernel)
        )
        return f"ConvTranspose({layer}, output_padding={self._transposition.output_padding})"

    def __getstate__(self) -> tuple[ConvOptions, Transposition, TransposedFilters]:
        return self._options, self._transposition, self._filters

    def __setstate__(self, state: tuple[ConvOptions, Transposition, TransposedFilters]) -> None:
        self._options, self._transposition, self._filters = options, transposition, filters = state
        self._find = prepared("x")(
            lambda x: TransposedCall(options, transposition, x, is_reused=True)(filters)
        )


@prepared("x", "weight", "bias")
def _prepare_once(
    x: Argument, weight: Argument, bias: Argument | None, *given: Any
) -> TransposedCall:
    options, transposition = _read_options(weight.form, bias.form if bias else None, *given)
    return TransposedCall(options, transposition, x, is_reused=False)


def _read_options(
    weight: Form, bias: Form | None, output_padding: Any, *given: Any
) -> tuple[ConvOptions, Transposition]:
    """`given` are the options of `ConvOptions.of`."""
    _, _, _, groups, *_ = given
    options = ConvOptions.of(
        weight._replace(shape=filter_shape(weight.shape, groups)), bias, *given
    )
    return options, Transposition.of(options.window, output_padding)
