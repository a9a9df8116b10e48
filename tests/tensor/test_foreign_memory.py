"""Arrays of other libraries whose memory is missing, or is not what it seems."""

import numpy as np
import pytest

import narrowcast as nc

torch = pytest.importorskip("torch")
forward_ad, FakeTensorMode = torch.autograd.forward_ad, torch._subclasses.FakeTensorMode
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx

READERS = {
    "cast": lambda x: nc.cast(x, "float16"),
    "scale": lambda x: nc.cast(np.ones(x.shape), "float16", scale=x),
    "quantize": lambda x: nc.quantize(x, "int8", scale=0.5),
    "dequantize": nc.dequantize,
    "compare": lambda x: nc.compare(x, np.zeros(x.shape)).max_abs,
    "conv": lambda x: nc.conv(x, np.ones((1, 1, 1), np.float32)),
}
WRITERS = {
    "fill": nc.fill,
    "out": lambda x: nc.cast(np.ones(x.shape), "float32", out=x),
    "conv out": lambda x: nc.conv(np.ones((1, 1, 8), "f4"), np.ones((1, 1, 1), "f4"), out=x),
}
EVERY_CALL = pytest.mark.parametrize("call", (READERS | WRITERS).values(), ids=READERS | WRITERS)


@EVERY_CALL
@pytest.mark.parametrize("start", [0, 8])
@pytest.mark.parametrize("bytes_left", [0, 28])
def test_a_view_of_a_storage_that_has_shrunk_is_refused(call, start, bytes_left):
    flat = torch.ones(16)
    view = flat[start : start + 8].view(1, 1, 8)
    call(view)
    flat.untyped_storage().resize_(bytes_left)
    with pytest.raises(nc.Error, match="freed"):
        call(view)


def test_a_tensor_keeps_the_storage_that_it_shares():
    codes = torch.arange(4, dtype=torch.bfloat16)
    shared = nc.Tensor.from_codes(codes[1:])
    with pytest.raises(RuntimeError, match="not resizable"):
        codes.untyped_storage().resize_(0)
    codes[1] = 9
    codes.set_()
    assert list(shared) == [9, 2, 3]


def zero_tensor():
    x = torch.ones(1, 1, 9, requires_grad=True)
    (gradient,) = torch.autograd.grad(x.sgn().sum(), x)
    assert gradient._is_zerotensor()
    return gradient[..., 1:]


@pytest.mark.parametrize("call", READERS.values(), ids=READERS)
def test_lazy_zeros_and_negations_are_read_by_value(call):
    assert not np.asarray(call(zero_tensor())).any()
    values = torch.arange(8.0).view(1, 1, 8)
    call(values)
    np.testing.assert_array_equal(call(torch._neg_view(values)), call(-values))


@pytest.mark.parametrize("call", WRITERS.values(), ids=WRITERS)
def test_lazy_zeros_and_negations_cannot_be_written(call):
    for lazy in (zero_tensor(), torch._neg_view(torch.ones(1, 1, 8))):
        with pytest.raises(nc.Error, match="read-only"):
            call(lazy)


def under_fake_mode(call, x):
    with FakeTensorMode(allow_non_fake_inputs=True):
        call(x)


def with_a_tangent(call, x):
    with forward_ad.dual_level():
        call(forward_ad.make_dual(x, x.clone()))


@EVERY_CALL
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "misuse",
    [
        lambda call, x: torch.jit.trace(call, x),
        lambda call, x: make_fx(lambda x: call(x))(x),
        under_fake_mode,
        lambda call, x: call(FakeTensorMode().from_tensor(x)),
        lambda call, x: call(x.to("meta")),
        lambda call, x: torch.vmap(call)(x[None]),
        lambda call, x: torch.func.functionalize(call)(x),
        lambda call, x: call(x.to_sparse()),
        lambda call, x: call(x.to_mkldnn()),
        lambda call, x: call((x * 1j).conj()),
    ],
)
def test_tracing_and_tensors_without_plain_memory_are_refused(call, misuse):
    x = torch.ones(1, 1, 8)
    call(x)
    with pytest.raises(nc.Error):
        misuse(call, x)


@pytest.mark.filterwarnings("ignore")
def test_a_forward_mode_gradient_is_not_dropped():
    with pytest.raises(nc.Error, match="forward-mode"):
        with_a_tangent(READERS["cast"], torch.ones(3))


class NumpyOnly:
    """An array whose DLPack export fails, as JAX's does for int4, or names a device, as MLX's."""

    def __init__(self, values, device):
        self.values, self.device = values, device

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        raise RuntimeError("UNIMPLEMENTED")

    def __array__(self, dtype=None, copy=None):
        return self.values.copy()


@pytest.mark.parametrize("device", [1, 8])
def test_what_dlpack_cannot_export_is_read_through_numpy_but_never_written(device):
    x = NumpyOnly(nc.cast([-8, 7], "int4"), device)
    assert nc.cast(x, "float32").tolist() == [-8, 7]
    with pytest.raises(nc.Error, match="read-only"):
        nc.fill(x)
