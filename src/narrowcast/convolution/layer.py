"""`Conv`: a layer whose weights are laid out once."""

import ctypes
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from narrowcast import dtypes
from narrowcast.convolution.call import Call, plan_call
from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.floats import FloatProblem
from narrowcast.convolution.geometry import Geometry, PaddingLike, Window
from narrowcast.convolution.integers import IntegerLayer, IntegerProblem, is_small_integer
from narrowcast.convolution.planner import ALGORITHMS, Algorithm, choose, obstacle
from narrowcast.convolution.problem import Arguments, Limits, Loaded, Problem, read_activation
from narrowcast.convolution.requantization import RULES, Requantization, Rule
from narrowcast.errors import Error, check_choice
from narrowcast.jit import plan_cache
from narrowcast.layout import Shape, ShapeLike, as_shape
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.product.workspace import Bytes
from narrowcast.tensor import as_operand
from narrowcast.tensor.pytorch import is_torch
from narrowcast.tensor.shortcuts import signature
from narrowcast.walk.transfer import copy, real_values

# How many forms and scales of input a layer remembers.
_REMEMBERED = 64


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
            _keep_number(output_scale, "output_scale"),
            _keep_number(output_zero_point, "output_zero_point"),
            check_choice("requantize", requantize, RULES),
        )
        self._forget()

    def __call__(self, x: Any, out: Any = None) -> Any:
        """Convolve `x`, into `out` if that is given."""
        quick_key: Any = signature(x), _settings()
        if out is None and (shortcut := self._shortcuts.get(quick_key)):
            return shortcut(x)
        source = as_operand(x)
        key: Any = source.form, source.scaling and _scale_key(source.scaling), type(x), _settings()
        if (bound := self._calls.get(key)) is None:
            problem = self._problem(source)
            call = self._call(problem, x, source)
            loaded: Loaded = ()
            if call.method:
                loaded = problem.load(call.method, self._pack(problem, call.method))
            bound = _remember(self._calls, key, functools.partial(call, problem, loaded))
            if quick_key[0] and (run := call.shortcut(x)):
                _remember(self._shortcuts, quick_key, functools.partial(run, loaded=loaded))
        return bound(source, out)

    def plan(self, shape: ShapeLike, dtype: object = None) -> Plan:
        """What will run. The type is float32 by default, or bytes if the layer requantizes.

        >>> Conv([[[1.0, 1.0]]], stride=2).plan((1, 1, 10)).output_shape
        (1, 1, 5)
        """
        default = "float32"
        if self._arguments.output_scale is not None:
            zero_point = self._arguments.output_zero_point
            default = "uint8" if zero_point is not None and np.max(zero_point) > 127 else "int8"
        geometry = self._arguments.window.over(as_shape(shape))
        form = Form.dense(dtypes.dtype(dtype or default), as_shape(shape))
        problem = self._problem(Operand(form, 0, None))
        method = choose(geometry, problem.arithmetic, self._algorithm(problem), is_prepared=True)
        window = geometry.window
        usable = tuple(a for a in ALGORITHMS[1:] if not obstacle(a, window, problem.arithmetic))
        if method is None:
            return Plan("reference", "plain sums in float64", geometry, usable)
        return Plan(method.algorithm, method.description, geometry, usable)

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
        self._calls: dict[Hashable, Callable[[Operand, Any], Any]] = {}
        self._shortcuts: dict[Hashable, Callable[[Any], Any]] = {}
        self._integers: IntegerLayer | None = None
        self._packed: dict[Hashable, Bytes] = {}

    def _keep(self, array: Any, name: str) -> Operand:
        def own(part: Operand) -> Operand:
            return copy(part.scaled(None), Form.dense(part.dtype, part.shape))

        given = as_operand(array, name, allows_grad=True)
        return own(given).scaled(given.scaling and given.scaling.map(own))

    def _problem(self, source: Operand) -> Problem:
        if not (is_small_integer(source.dtype) and self._arguments.weight.dtype.is_integer):
            return FloatProblem(self._arguments, source.form)
        self._integers = self._integers or IntegerLayer(self._arguments)
        return IntegerProblem(self._integers, source)

    def _algorithm(self, problem: Problem) -> Algorithm:
        return self._arguments.algorithm if problem.fits_kernels else "reference"

    def _call(self, problem: Problem, x: Any, source: Operand) -> Call:
        return plan_call(
            self._arguments.window,
            source.form,
            problem.arithmetic,
            self._algorithm(problem),
            problem.scaling and problem.scaling.map(lambda part: part.form),
            self._is_prepared,
            is_torch(x),
        )

    def _pack(self, problem: Problem, method: Method) -> Bytes:
        key = method.cpu, method.dot, method.description, problem.arithmetic.is_exact
        if key not in self._packed:
            _remember(self._packed, key, method.pack(problem.weights(method)))
        return self._packed[key]


def _keep_number(given: Any, name: str) -> Any:
    """One number that the caller cannot change afterwards. An array's keeps its type."""
    if given is None or type(given) in (int, float):
        return given
    values = real_values(as_operand(given, name, allows_grad=True))
    if values.size != 1:
        raise Error(f"{name} must be one number, but has the shape {values.shape}.")
    return values.flat[0]


@plan_cache
def _settings() -> object:
    """A token that changes with the destination and the thread count."""
    return object()


def _scale_key(scaling: Scaling[Operand]) -> Hashable:
    """The first scale and zero point, which are all that an exact convolution allows."""
    parts = [part for part in scaling[1:] if part and 0 not in part.form.shape]
    return tuple([ctypes.string_at(part.address, part.form.dtype.itemsize) for part in parts])


def _remember(cache: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(cache) >= _REMEMBERED:
        cache.clear()
    cache[key] = value
    return value
