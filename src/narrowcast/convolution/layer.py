"""`conv` and `Conv`."""

from collections.abc import Hashable
from typing import Any, NamedTuple, SupportsIndex

from narrowcast import dtypes
from narrowcast.convolution.call import Call, scale_key
from narrowcast.convolution.engine.memory import Bytes
from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.execution import Engine
from narrowcast.convolution.floats import FloatProblem
from narrowcast.convolution.geometry import Geometry, PaddingLike, Window
from narrowcast.convolution.integers import IntegerProblem, is_small_integer
from narrowcast.convolution.planner import ALGORITHMS, Algorithm, choose, obstacle
from narrowcast.convolution.problem import Arguments, Limits, Problem, read_activation
from narrowcast.convolution.requantization import RULES, Requantization, Rule
from narrowcast.elementwise.form import Form
from narrowcast.elementwise.operand import Operand
from narrowcast.elementwise.transfer import copy
from narrowcast.errors import Error, check_choice
from narrowcast.jit import plan_cache
from narrowcast.layout import Shape, ShapeLike, as_shape
from narrowcast.tensor import as_operand

# How many forms and scales of input a layer remembers.
_CACHED_CALLS = 64


class Plan(NamedTuple):
    """What a layer will do with an input of one shape and type."""

    algorithm: Algorithm
    detail: str
    """The tile or the path within the algorithm."""
    geometry: Geometry
    algorithms: tuple[Algorithm, ...]
    """All that could run it."""

    @property
    def output_shape(self) -> Shape:
        return self.geometry.output_shape

    def __str__(self) -> str:
        return f"{self.algorithm}, {self.detail}"


class Conv:
    """A convolution layer, which keeps its own copy of the weights. `conv` has the options.

    The weights are laid out for an algorithm when it first runs, and never again.

    >>> layer = Conv([[[1.0, 1.0]]], padding="same")
    >>> layer([[[1.0, 2.0, 3.0]]])
    array([[[3., 5., 3.]]])
    """

    _is_prepared = True

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: ShapeLike = 1,
        padding: PaddingLike = 0,
        dilation: ShapeLike = 1,
        groups: SupportsIndex = 1,
        channel_axis: SupportsIndex = 1,
        activation: str | Limits | None = None,
        algorithm: Algorithm = "auto",
        output_scale: Any = None,
        output_zero_point: Any = None,
        requantize: Rule = "onnx",
    ) -> None:
        weights = self._keep(weight, "weight")
        window = Window.of(weights.shape, stride, padding, dilation, groups, channel_axis)
        biases = None if bias is None else self._keep(bias, "bias")
        if biases and biases.shape != (window.filters,):
            raise Error(
                f"bias must have one value for each filter, the shape ({window.filters},), "
                f"but has {biases.shape}."
            )
        if output_scale is None and output_zero_point is not None:
            raise Error("output_zero_point goes with output_scale. Give that too.")
        self._arguments = Arguments(
            window,
            weights,
            biases,
            read_activation(activation),
            check_choice("algorithm", algorithm, ALGORITHMS),
            output_scale,
            output_zero_point,
            check_choice("requantize", requantize, RULES),
        )
        self._forget()

    def __call__(self, x: Any, out: Any = None) -> Any:
        source = as_operand(x)
        key: Any = source.form, source.scaling and scale_key(source), type(x), _settings()
        call = self._calls.get(key)
        if call is None:
            call = _remember(self._calls, key, self._make_call(x, source))
        return call(source, out)

    def plan(self, shape: ShapeLike, dtype: object = None) -> Plan:
        """What will run. The type is float32 by default, or int8 if the layer requantizes.

        >>> Conv([[[1.0, 1.0]]], stride=2).plan((1, 1, 10)).output_shape
        (1, 1, 5)
        """
        default = "float32" if self._arguments.output_scale is None else "int8"
        geometry = self._arguments.window.over(as_shape(shape))
        form = Form.dense(dtypes.dtype(dtype or default), as_shape(shape))
        problem = self._problem(Operand(form, 0, None), checks_scales=False)
        method, window = self._choose(geometry, problem), geometry.window
        usable = tuple(a for a in ALGORITHMS[1:] if not obstacle(a, window, problem.arithmetic))
        if method is None:
            return Plan("reference", "plain sums in float64", geometry, usable)
        algorithm = next(name for name in ALGORITHMS if name == method.algorithm)
        return Plan(algorithm, method.description, geometry, usable)

    def requantization(self, x: Any) -> Requantization:
        """The multipliers, shifts and limits that turn sums into results, for a quantized `x`."""
        problem = self._problem(as_operand(x))
        if not isinstance(problem, IntegerProblem):
            raise Error("Only a convolution of integers of at most 8 bits is requantized.")
        return problem.requantization

    def __repr__(self) -> str:
        weight, window = self._arguments.weight, self._arguments.window
        names = ("stride", "padding", "dilation", "groups")
        options = ", ".join(f"{name}={getattr(window, name)!r}" for name in names)
        return f"Conv({weight.dtype} weight of the shape {weight.shape}, {options})"

    def __getstate__(self) -> Arguments:
        return self._arguments

    def __setstate__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._forget()

    def _forget(self) -> None:
        self._calls: dict[Hashable, Call] = {}
        self._packed: dict[Hashable, Bytes] = {}

    def _keep(self, array: Any, name: str) -> Operand:
        def own(part: Operand) -> Operand:
            return copy(part.scaled(None), Form.dense(part.dtype, part.shape))

        given = as_operand(array, name, allows_grad=True)
        return own(given).scaled(given.scaling and given.scaling.map(own))

    def _problem(self, source: Operand, *, checks_scales: bool = True) -> Problem:
        arguments = self._arguments
        if not (is_small_integer(source.dtype) and is_small_integer(arguments.weight.dtype)):
            return FloatProblem(arguments, source.form)
        if arguments.bias and not checks_scales:
            arguments = arguments._replace(bias=arguments.bias.scaled(None))
        return IntegerProblem(arguments, source)

    def _choose(self, geometry: Geometry, problem: Problem) -> Method | None:
        method = choose(geometry, problem.arithmetic, self._arguments.algorithm, self._is_prepared)
        return method if problem.fits_kernels else None

    def _make_call(self, x: Any, source: Operand) -> Call:
        geometry, problem = self._arguments.window.over(source.shape), self._problem(source)
        if (method := self._choose(geometry, problem)) is None:
            return Call(problem, geometry, None, x, source)
        key = method.cpu, method.dot, method.description, problem.arithmetic.is_exact
        if (packed := self._packed.get(key)) is None:
            packed = _remember(self._packed, key, method.pack(problem.weights(method)))
        return Call(problem, geometry, Engine(problem, method, packed), x, source)


class _Once(Conv):
    """For one call: the weights are read where they lie, and laying them out counts as a cost."""

    _is_prepared = False

    def _keep(self, array: Any, name: str) -> Operand:
        return as_operand(array, name)


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: ShapeLike = 1,
    padding: PaddingLike = 0,
    dilation: ShapeLike = 1,
    groups: SupportsIndex = 1,
    channel_axis: SupportsIndex = 1,
    activation: str | Limits | None = None,
    algorithm: Algorithm = "auto",
    output_scale: Any = None,
    output_zero_point: Any = None,
    requantize: Rule = "onnx",
    out: Any = None,
) -> Any:
    """Cross-correlate in 1, 2 or 3 dimensions, with PyTorch's shapes.

    `x` is (N, C, ...), or (N, ..., C) with `channel_axis=-1`; `weight` is (O, C / groups, ...).
    `padding` is a number, a number or a (before, after) pair for each axis, "valid" or "same".
    `activation` is "relu", "relu6" or a (low, high) clamp.

    Integers of at most 8 bits give exact int32 sums. With `output_scale` and `output_zero_point`
    these become a quantized `Tensor` of x's type, under the rule `requantize`.

    >>> conv([[[1.0, 2.0, 3.0]]], [[[1.0, -2.0]]], [4.0], activation="relu")
    array([[[1., 0.]]])
    """
    layer = _Once(
        weight,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        channel_axis=channel_axis,
        activation=activation,
        algorithm=algorithm,
        output_scale=output_scale,
        output_zero_point=output_zero_point,
        requantize=requantize,
    )
    source = as_operand(x)
    return layer._make_call(x, source)(source, out)


@plan_cache
def _settings() -> object:
    """A token that changes with the target and the thread count."""
    return object()


def _remember(cache: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(cache) >= _CACHED_CALLS:
        cache.clear()
    cache[key] = value
    return value
