"""Small calls that between them use every kernel. A new kernel needs a call here that reaches it.

They are planned and compiled for each CPU in turn, but their jobs do nothing. So results are
rubbish, and a call that depends on one may stop early with an `Error`. Each call takes a folder.
"""

import contextlib
import inspect

import numpy as np

import narrowcast as nc
from narrowcast.comparison import Tolerance
from narrowcast.comparison.comparing import plan_comparison
from narrowcast.comparison.noise import measure_noise
from narrowcast.comparison.statistics import measure
from narrowcast.convolution.engine.method import ConvAxis, Frame, Work
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.paired import Paired
from narrowcast.dtypes import DTYPES, INT32
from narrowcast.files.derived import MemoryArray
from narrowcast.jit import F32
from narrowcast.jit.dot import Dot
from narrowcast.jit.pool import team_member
from narrowcast.models.schemes.packing import UnpackedRows
from narrowcast.quantization.normalizing import normalize_rows
from narrowcast.tensor import as_operand
from narrowcast.torch_backend.digests import digest
from narrowcast.walk.transfer import check_transfer
from narrowcast.walk.transfer_kernel import Rules

X = np.ones((40, 40), np.float32)
IMAGE, CODES = X.reshape(1, 16, 10, 10), np.ones((1, 10, 10, 16), np.uint8)


def casts(folder):
    for dtype in ("float16", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu", "int8", "uint64"):
        nc.cast(nc.cast(X, dtype), "float64")
        nc.cast(X.astype(np.float64), dtype, rounding="down")
    nc.cast(X.astype(np.int64).T, "float16", out=np.zeros((40, 40), np.float16))
    nc.cast(X.astype(np.float64), "int16")
    nc.cast(np.zeros(5000, nc.dtype("float8_e4m3fn").numpy), "int16")
    nc.cast(np.zeros(5000, nc.dtype("float8_e4m3fn").numpy), "int8")


def refusal(folder):
    source, destination = as_operand(X), as_operand(np.zeros(X.shape, np.int8))
    check_transfer(source, destination, Rules(overflow="raise"))


def recipes(folder):
    for recipe in ("uint4", "mxfp6", "nf4", "binary"):
        nc.dequantize(nc.quantize(X, recipe))
    nc.quantize(np.ones((1024, 1024), np.float32), "int8", axis=0)


def scale_searches(folder):
    nc.quantize(X, "uint4", block=32, search=True, scale_dtype="float16")
    nc.quantize(X.astype(np.float64), "mxfp4", search=True)
    with np.errstate(all="ignore"):
        nc.quantize(np.ones(1 << 16, np.float32), "int8", search=True)


def percentile(folder):
    with contextlib.suppress(IndexError):  # The histogram stays empty.
        nc.quantize(np.ones(1 << 20, np.float32), "int8", percentile=99)


def comparisons(folder):
    nc.compare(X, nc.random(X.shape, "float16", nc.Normal(), seed=0))
    nc.assert_close(X, X)
    form = as_operand(X).form
    assert plan_comparison(form, form, X.shape, Tolerance(), form).lister
    measure(as_operand(X), pivot=1)
    measure_noise(as_operand(X), as_operand(X))


def float_convolutions(folder):
    weight = np.ones((16, 16, 3, 3), np.float32)
    nc.conv(IMAGE.astype(np.float16), weight, algorithm="winograd")
    for algorithm in ("im2col", "direct"):
        nc.conv(IMAGE, weight, algorithm=algorithm)
    nc.conv(IMAGE, weight[:, :1], groups=16, stride=2, algorithm="direct")
    nc.conv_transpose(IMAGE, weight[..., :2, :2], stride=2)
    nc.conv(IMAGE, weight, dilation=4, padding=4, algorithm="direct")
    nc.conv(IMAGE, weight[:3, :, :1, :1])
    nc.conv(np.ones((1, 1, 200, 256), np.float32), weight[:1, :1])


def integer_convolutions(folder):
    for weight in (np.ones((16, 16, 1, 1), np.int8), np.full((16, 16, 1, 1), 200, np.uint8)):
        nc.conv(CODES, weight, channel_axis=-1, output_scale=1, requantize="tflite")
    nc.conv(CODES, np.ones((16, 1, 3, 3), np.int8), groups=16, channel_axis=-1, output_scale=1)
    nc.conv(CODES, np.ones((16, 16, 3, 3), np.int8), channel_axis=-1, algorithm="winograd")
    for rule in ("tflite", "tflite_float"):
        weight = np.ones((16, 1, 3, 3), np.int8)
        options = {"groups": 16, "channel_axis": -1, "output_scale": 1, "requantize": rule}
        nc.conv(np.ones((1, 8, 8, 16), np.int16), weight, **options)


def block_types(folder):
    np.asarray(nc.quantize(np.ones((2, 32), np.float32), "iq4_nl"))
    nc.dequantize(nc.quantize(np.ones((2, 32), np.float16), "q5_1"), "float16")


def matrix_products(folder):
    weight = np.ones((40, 256), np.float32)
    nc.matmul(X.astype(np.float16), X.astype(np.float16))
    nc.matmul(X.astype(np.float16), X[0].astype(np.float16))
    nc.matmul(np.ones(300, np.float16), np.ones((300, 2), np.float16))
    nc.matmul(X.astype(np.int8), X.astype(np.int8))
    nc.Linear(nc.Tensor.zeros(weight.shape, "q4_k"))(weight.astype(np.float64))
    nc.Linear(nc.Tensor.zeros(weight.shape, "float4_e2m1fn", scale=1.0))(weight[0])


def packed_words(folder):
    words = MemoryArray(X.shape, INT32, as_operand(X.view(np.int32)))
    UnpackedRows((320, 40), DTYPES["uint4"], words, tuple(range(0, 32, 4))).load()


def reading_text(folder):
    (folder / "rows.csv").write_text("1.5,2.5\n" * 50_000)
    nc.load(folder / "rows.csv")


def writing_text(folder):
    nc.save(folder / "written.csv", np.ones((1000, 100), np.int8))
    nc.save(folder / "floats.csv", np.ones((1000, 100), np.float32))


def normalizing(folder):
    normalize_rows(as_operand(X), as_operand(X.copy()))
    np.save(folder / "rows.npy", X)
    nc.convert(folder / "rows.npy", folder / "unit.npy", normalize=True)


@np.errstate(all="ignore")
def searches(folder):
    base = np.ones((4000, 40), np.float32)
    for metric, vectors in [("cosine", base), ("hamming", base.astype(np.uint8))]:
        nc.neighbors(vectors, vectors[:200], 1, metric=metric)
        nc.neighbors(nc.Tensor.from_codes(vectors), vectors[:1], 1, metric=metric)
    nc.neighbors(base, base[0], 1)


def compiled_models(folder):
    digest(X)
    team_member.address()


def paired_products(folder):
    """Only one kind of CPU would choose them."""
    window, axes = Window.of((16, 16, 1, 1)), (ConvAxis(),) * 4
    Paired(window, Dot.of_floats(F32)).program(
        Frame(axes, (0,) * 4, (0,) * 4, Work((1,) * 4, 1, 1), axes)
    )


EXERCISES = [
    each
    for each in list(globals().values())
    if inspect.isfunction(each) and each.__module__ == __name__
]
