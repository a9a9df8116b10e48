import array
import gc

import numpy as np
import pytest
import scipy.sparse

import narrowcast as nc


class Exporter:
    """An array that offers nothing but DLPack."""

    def __init__(self, x, device=(1, 0)):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, lambda: device


class OldExporter(Exporter):
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = lambda: x.__dlpack__(), lambda: (1, 0)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(
    "x",
    [
        [1, 2, 3],
        (1.0, 2, 3),
        range(1, 4),
        array.array("h", [1, 2, 3]),
        memoryview(np.float32([3, 2, 1])[::-1]),
        np.array([(1, 0), (2, 0), (3, 0)], "f4,i1")["f0"],
        Exporter(np.float16([3, 9, 2, 9, 1])[::-2]),
        OldExporter(np.int8([1, 2, 3])),
        nc.Tensor.from_codes([2, 4, 6], "int4", scale=0.5),
    ],
    ids=lambda x: type(x).__name__,
)
def test_every_kind_of_array_gives_numpy(x):
    np.testing.assert_array_equal(nc.cast(x, "int32"), np.int32([1, 2, 3]), strict=True)


def test_a_scalar_gives_an_array_of_rank_0():
    np.testing.assert_array_equal(nc.cast(2.5, "int8"), np.array(2, np.int8), strict=True)


def test_a_list_of_large_integers_is_never_rounded_on_the_way_in():
    assert nc.cast([1, 2**63 + 1], "uint64").tolist() == [1, 2**63 + 1]
    assert nc.cast([1, np.uint64(2**63 + 1)], "uint64").tolist() == [1, 2**63 + 1]
    with pytest.raises(nc.Error, match="No one type holds"):
        nc.cast([-1, 2**63 + 1], "uint64")


def test_a_tensor_keeps_its_exporter_alive():
    t = nc.Tensor.from_codes(Exporter(np.arange(100_000)))
    gc.collect()
    np.testing.assert_array_equal(t.codes, np.arange(100_000))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (b"1234", "untyped bytes"),
        (bytearray(4), "untyped bytearray"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        (np.array([1j]), "complex"),
        (Exporter(np.array([1j])), "complex"),
        (scipy.sparse.eye(2), "sparse"),
        (Exporter(np.ones(2), device=(2, 0)), "GPU"),
        ([[1, 2], [3]], "rows of one length"),
        (["a"], "holds 'a'"),
        ([2**70], "at most 64 bits"),
        (None, "holds None"),
        (np.array([1], "datetime64[s]"), "not a type"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_would_lose_meaning_is_refused_by_name(x, message):
    with pytest.raises(nc.Error, match=message):
        nc.cast(x, "float32")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2", "float64", "bool"])
@pytest.mark.parametrize("rows", [3, 2000])
def test_pytorch_in_gives_pytorch_out_in_the_same_order(torch, dtype, rows):
    x = torch.randn(rows, 1100, generator=torch.Generator().manual_seed(0)).T
    expected = x.to(getattr(torch, dtype))
    for _ in range(2):
        actual = nc.cast(x, getattr(torch, dtype))
        assert (actual.dtype, actual.stride()) == (expected.dtype, expected.stride())
        assert torch.equal(nc.cast(actual, "float32"), expected.float())


def test_a_type_that_pytorch_lacks_gives_a_tensor(torch):
    for _ in range(2):
        t = nc.cast(torch.tensor([0.5, 1.0]), "float4_e2m1fn")
        assert (type(t), t.tobytes()) == (nc.Tensor, b"\x21")


def test_narrow_types_come_through_dlpack(torch):
    for dtype in (torch.bfloat16, torch.float8_e4m3fn):
        assert nc.cast(Exporter(torch.tensor([1.5, -2]).to(dtype)), "float32").tolist() == [1.5, -2]


def test_a_lazily_negated_tensor_is_read_as_negated(torch):
    x = torch.tensor([1 + 2j, 3 + 4j])
    assert nc.cast(x.imag, "int8").tolist() == [2, 4]
    assert nc.cast(x.conj().imag, "int8").tolist() == [-2, -4]


def test_a_gradient_is_never_dropped_in_silence(torch):
    x = torch.ones(3, requires_grad=True)
    with torch.no_grad():
        assert nc.cast(x, "int8").tolist() == [1, 1, 1]
    with pytest.raises(nc.Error, match="needs a gradient"):
        nc.cast(x, "int8")
    assert nc.quantize(x, "int8").codes.tolist() == [127] * 3


def test_autograd_notices_a_write(torch):
    for _ in range(2):
        saved = torch.ones(3)
        loss = (torch.ones(3, requires_grad=True) * saved).sum()
        nc.cast(torch.zeros(3), "float32", out=saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_inference_mode_works(torch):
    with torch.inference_mode():
        out = torch.zeros(2)
        assert nc.cast(torch.ones(2), "float32", out=out).tolist() == [1, 1]


def test_pytorch_tensors_that_are_not_plain_memory_are_refused(torch):
    x = torch.ones(2, 2)
    nc.cast(x, "float16")
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    for odd, message in [
        (freed, "freed"),
        (x.to_sparse(), "sparse"),
        (x.to("meta"), "CPU"),
        (x * 1j, "complex"),
    ]:
        with pytest.raises(nc.Error, match=message):
            nc.cast(odd, "float16")
