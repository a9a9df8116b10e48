"""Move tensors between number formats, exact to the bit and at memory speed."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# A name's module is imported on first use, so that a short command starts quickly.
_HOMES = {
    "errors": ["Error"],
    "dtypes": ["DType", "dtype"],
    "layout": ["Layout"],
    "jit.settings": ["get_num_threads", "set_num_threads"],
    "tensor.tensor": ["Tensor"],
    "api.casts": ["cast"],
    "api.quantize": ["dequantize", "quantize"],
    "sampling": [
        *("AllCodes", "Bernoulli", "Constant", "Cycle", "Distinct", "Integers"),
        *("NonZero", "Normal", "Ramp", "Sparse", "Uniform"),
    ],
    "comparison": ["Comparison"],
    "convolution": ["Conv", "conv"],
    "api.arrays": ["assert_close", "compare", "fill", "random"],
    "api.files": ["convert", "load", "load_all", "quantize_file", "save"],
}
__all__ = [name for names in _HOMES.values() for name in names]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"narrowcast.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'narrowcast' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
