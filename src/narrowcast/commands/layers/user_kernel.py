"""The user's own kernel as a contestant: a Python function, or one in a shared library."""

import ctypes
import functools
import pkgutil
import re
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from narrowcast.advice import option
from narrowcast.commands.layers.cases import arguments_of
from narrowcast.commands.layers.interface import ARRAYS, LayerStruct, numbers_of
from narrowcast.commands.layers.samples import LayerSample
from narrowcast.errors import Error
from narrowcast.files.io.paths import check_local
from narrowcast.tensor import Tensor

NAME = "kernel"
_SYMBOL = "narrowcast_kernel"
_SPEC = re.compile(r"(?P<place>.*?)(:(?P<function>[\w.]+))?", re.DOTALL)


class UserKernel(NamedTuple):
    function: Callable[..., Any]
    is_native: bool
    description: str

    @classmethod
    def of(cls, given: Any) -> "UserKernel":
        """A function, "file.py:function", "module:function", or "library.so[:symbol]"."""
        if callable(given):
            return cls(given, False, getattr(given, "__name__", type(given).__name__))
        check_local(text := str(given), option("kernel"))
        parts = _SPEC.fullmatch(text)
        assert parts is not None
        path, name = Path(parts["place"]), parts["function"] or _SYMBOL
        is_native = path.is_file() and path.suffix != ".py"
        function = _native(path, name) if is_native else _in_python(path, name, text)
        if not callable(function):
            raise Error(f"{path} has no function {name!r}. Name yours after a colon: {path}:NAME.")
        return cls(function, is_native, text)

    def contestant(self, sample: LayerSample) -> Callable[[], Any]:
        """What returns its NHWC output. It works on copies, so it cannot spoil the reference."""
        arguments = arguments_of(sample)
        numbers = numbers_of(sample, arguments)
        names = [name for name in ("input", *ARRAYS) if name in arguments]
        arrays = {
            name: np.array(Tensor.from_codes(arguments[name]).codes, order="C") for name in names
        }
        x = arrays.pop("input")
        if not self.is_native:
            layer = SimpleNamespace(**numbers, **dict.fromkeys(ARRAYS) | arrays)
            return functools.partial(_users_code, self.function, layer, x)
        # Fresh memory could still hold another contestant's right answer.
        output = np.empty(numbers["output_shape"], x.dtype)
        output.view(np.uint8)[...] = 0x5A
        struct = LayerStruct(**numbers, **{name: each.ctypes.data for name, each in arrays.items()})
        pointers = (
            ctypes.byref(struct),
            *(ctypes.c_void_p(each.ctypes.data) for each in (x, output)),
        )

        def call(kept_alive: object = (arrays, x)) -> Any:
            self.function(*pointers)
            return output

        return call


def channels_first(output: Any, sample: LayerSample) -> Any:
    """What a kernel returned, checked, and in the shape of our own results."""
    batch, filters, height, width = sample.layer.output_shape
    shape = getattr(output, "shape", None)
    if shape is None or tuple(shape) != (batch, height, width, filters):
        got = type(output).__name__ if shape is None else f"the shape {tuple(shape)}"
        raise Error(
            f"The kernel must return an NHWC array of the shape {(batch, height, width, filters)}, "
            f"but returned {got}."
        )
    return Tensor.from_codes(output).transpose(0, 3, 1, 2)


def _users_code(function: Callable[..., Any], *arguments: object) -> Any:
    """Its failure is not a bug of ours, and its `exit(0)` is no pass."""
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if isinstance(error, SyntaxError) else f" ({last.filename}, line {last.lineno})"
        raise Error(f"The kernel raised {type(error).__name__}: {error}{place}.") from error


def _native(path: Path, name: str) -> Any:
    try:
        return getattr(ctypes.CDLL(str(path.absolute())), name, None)
    except OSError as error:
        raise Error(f"{option('kernel')} must be Python or a shared library: {error}") from None


def _in_python(path: Path, name: str, text: str) -> Any:
    if path.is_file():
        return _users_code(runpy.run_path, str(path)).get(name)
    try:
        return pkgutil.resolve_name(text)
    except (ImportError, AttributeError, ValueError) as error:
        raise Error(f"{option('kernel', text)} names no file and no function: {error}.") from None
