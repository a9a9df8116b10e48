"""Move tensors between number formats, exact to the bit and at memory speed."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from narrowcast.api.casts import cast as cast
    from narrowcast.api.layers import quantize_layer as quantize_layer
    from narrowcast.api.quantizing import (
        dequantize as dequantize,
        fake_quantize as fake_quantize,
        quantize as quantize,
    )
    from narrowcast.api.searching import neighbors as neighbors, recall as recall
    from narrowcast.api.test_data import (
        assert_close as assert_close,
        compare as compare,
        fill as fill,
        random as random,
    )
    from narrowcast.commands.bench import bench as bench
    from narrowcast.commands.calibrate import calibrate as calibrate
    from narrowcast.commands.compare import compare_files as compare_files
    from narrowcast.commands.conv import conv_files as conv_files
    from narrowcast.commands.convert import convert as convert
    from narrowcast.commands.info import info as info
    from narrowcast.commands.loading import load as load, load_all as load_all
    from narrowcast.commands.neighbors import neighbors_file as neighbors_file
    from narrowcast.commands.quantize import quantize_file as quantize_file
    from narrowcast.commands.random import random_file as random_file
    from narrowcast.commands.recall import recall_files as recall_files
    from narrowcast.commands.saving import save as save
    from narrowcast.commands.survey import survey as survey
    from narrowcast.commands.testcase import testcase as testcase
    from narrowcast.comparison import Comparison as Comparison
    from narrowcast.convolution import (
        Conv as Conv,
        ConvTranspose as ConvTranspose,
        conv as conv,
        conv_transpose as conv_transpose,
    )
    from narrowcast.dtypes import DType as DType, dtype as dtype
    from narrowcast.errors import Error as Error
    from narrowcast.jit.settings import (
        get_num_threads as get_num_threads,
        set_num_threads as set_num_threads,
    )
    from narrowcast.layout import Layout as Layout
    from narrowcast.linear import Linear as Linear, matmul as matmul
    from narrowcast.sampling import (
        AllCodes as AllCodes,
        Bernoulli as Bernoulli,
        Constant as Constant,
        Cycle as Cycle,
        Distinct as Distinct,
        Integers as Integers,
        NonZero as NonZero,
        Normal as Normal,
        Ramp as Ramp,
        Sparse as Sparse,
        Uniform as Uniform,
    )
    from narrowcast.tensor import Tensor as Tensor
else:
    # A name's module is imported on first use, so that a short command starts quickly.
    _HOMES = {
        "api.test_data": ["assert_close", "compare", "fill", "random"],
        "api.casts": ["cast"],
        "api.layers": ["quantize_layer"],
        "api.searching": ["neighbors", "recall"],
        "commands.neighbors": ["neighbors_file"],
        "commands.recall": ["recall_files"],
        "commands.bench": ["bench"],
        "commands.calibrate": ["calibrate"],
        "commands.compare": ["compare_files"],
        "commands.conv": ["conv_files"],
        "commands.info": ["info"],
        "commands.random": ["random_file"],
        "commands.survey": ["survey"],
        "commands.testcase": ["testcase"],
        "commands.convert": ["convert"],
        "commands.loading": ["load", "load_all"],
        "commands.quantize": ["quantize_file"],
        "commands.saving": ["save"],
        "api.quantizing": ["dequantize", "fake_quantize", "quantize"],
        "comparison": ["Comparison"],
        "convolution": ["Conv", "ConvTranspose", "conv", "conv_transpose"],
        "dtypes": ["DType", "dtype"],
        "errors": ["Error"],
        "jit.settings": ["get_num_threads", "set_num_threads"],
        "layout": ["Layout"],
        "linear": ["Linear", "matmul"],
        "sampling": [
            *("AllCodes", "Bernoulli", "Constant", "Cycle", "Distinct", "Integers"),
            *("NonZero", "Normal", "Ramp", "Sparse", "Uniform"),
        ],
        "tensor": ["Tensor"],
    }
    __all__ = [name for names in _HOMES.values() for name in names]

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"narrowcast.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'narrowcast' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
