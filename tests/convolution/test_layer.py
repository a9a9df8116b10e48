"""What goes in and comes out, what is refused, and what a layer keeps."""

import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.jit import compiler
from tests.convolution.oracle import (
    Layer,
    assert_keeps_the_rule,
    channels_last,
    convolve,
    random_layer,
)
from tests.support.memory import scattered


@pytest.fixture
def arrays():
    return Layer((2, 16, 10, 12), (16, 16, 3, 3), {}).floats(np.random.default_rng(0))


def test_any_strides_serve_for_the_input_the_weights_and_out():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        layer = random_layer(
            rng, rank=1 + seed % 2, kernels=(1, 3), strides=(1, 2), filters=(5, 16)
        )
        arrays = layer.floats(rng)
        out, memory = scattered(rng, np.zeros(convolve(*arrays, **layer.options).shape, np.float32))
        before = memory.copy()
        views = [scattered(rng, each)[0] for each in arrays]
        assert_keeps_the_rule(nc.conv(*views, **layer.options), *arrays, **layer.options)
        assert nc.conv(*views, out=out, **layer.options) is out
        assert_keeps_the_rule(out, *arrays, **layer.options)
        out[...] = 0
        assert (memory == before).all()


def test_an_output_one_pixel_wide_may_lie_in_any_order():
    x = np.arange(48, dtype=np.float32).reshape(2, 4, 3, 2).transpose(3, 0, 1, 2)
    weight, memory = np.ones((2, 2, 1, 3), np.float32), np.zeros((2, 2, 4, 2), np.float32)
    assert_keeps_the_rule(nc.conv(x, weight), x, weight)
    assert_keeps_the_rule(nc.conv(x, weight, out=memory[..., ::2]), x, weight)
    assert not memory[..., 1].any()


def test_out_may_hold_the_weights():
    x, out = np.ones((3, 1, 2**20), np.float32), np.full((3, 1, 2**20), 2, np.float32)
    assert (nc.conv(3 * x, out[:1, :, :1], algorithm="reference", out=out) == 6).all()


def test_options_may_be_iterators(arrays):
    for padding in range(4):
        options = {"padding": (padding for _ in "hw"), "activation": map(float, "01")}
        assert_keeps_the_rule(nc.conv(*arrays, **options), *arrays, (0, 1), padding=padding)


def test_a_broadcast_input_is_read_as_its_copy(arrays):
    x, weight, bias = arrays
    for view in (x[:1], x[:, :1], x[..., :1], channels_last(x)[..., :1, :1]):
        wide = np.broadcast_to(view, x.shape)
        assert_keeps_the_rule(nc.conv(wide, weight, bias), wide, weight, bias)


def test_the_result_keeps_the_inputs_memory_order(arrays):
    x, weight, bias = arrays
    assert nc.conv(x, weight).flags.c_contiguous
    assert np.moveaxis(nc.conv(channels_last(x), weight), 1, -1).flags.c_contiguous
    result = nc.conv(np.moveaxis(x, 1, -1).copy(), weight, bias, channel_axis=-1)
    assert result.flags.c_contiguous
    assert_keeps_the_rule(np.moveaxis(result, -1, 1), *arrays)


@pytest.mark.parametrize("arrange", [np.copy, channels_last])
def test_out_may_be_the_input(arrays, arrange):
    shared = arrange(arrays[0])
    nc.Conv(*arrays[1:], padding=1)(shared, out=shared)
    assert_keeps_the_rule(shared, *arrays, padding=1)


def test_a_layer_keeps_its_own_weights_and_a_repeated_call_reads_the_callers(arrays):
    x, weight, bias = arrays
    layer, original = nc.Conv(weight, bias), (weight.copy(), bias.copy())
    for _ in range(3):
        weight *= 2
        bias += 1
        assert_keeps_the_rule(layer(x), x, *original)
        assert_keeps_the_rule(nc.conv(x, weight, bias), *arrays)


def test_a_used_layer_pickles(arrays):
    layer = nc.Conv(*arrays[1:], activation="relu6")
    result = layer(arrays[0])
    assert (pickle.loads(pickle.dumps(layer))(arrays[0]) == result).all()
    assert_keeps_the_rule(result, *arrays, limits=(0, 6))


def test_threads_can_share_a_layer(arrays):
    layer, inputs = nc.Conv(*arrays[1:], padding=1), [arrays[0] + n for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(layer, inputs)), list(map(layer, inputs)))


def test_pytorch_in_gives_pytorch_out():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module, x = torch.nn.Conv2d(8, 24, 3, padding=1), torch.randn(2, 8, 9, 9)
    layer, expected = nc.Conv(module.weight, module.bias, padding=1), module(x).detach()
    weights = module.weight.detach(), module.bias.detach()
    for arranged in (x, x, x.contiguous(memory_format=torch.channels_last)):
        for result in (layer(arranged), nc.conv(arranged, *weights, padding=1)):
            torch.testing.assert_close(result, expected)
            assert result.is_contiguous() == arranged.is_contiguous()
    assert layer(x.bfloat16()).dtype == torch.bfloat16
    with pytest.raises(nc.Error, match="weight needs a gradient"):
        nc.conv(x, module.weight)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_tracing_is_refused_even_once_the_shape_has_run(arrays):
    torch = pytest.importorskip("torch")
    x, weight, _ = map(torch.tensor, arrays)
    for convolution in (nc.Conv(weight), lambda x: nc.conv(x, weight)):
        convolution(x)
        with pytest.raises(nc.Error, match="tracing"):
            torch.jit.trace(lambda x, run=convolution: run(x), x)


@pytest.mark.parametrize("freed", ["x", "weight", "bias", "out"])
@pytest.mark.parametrize("algorithm", ["auto", "reference"])
def test_a_view_of_a_freed_storage_is_refused_even_once_its_shape_has_run(arrays, freed, algorithm):
    torch = pytest.importorskip("torch")
    given = dict(zip(["x", "weight", "bias"], map(torch.tensor, arrays), strict=True))
    result = nc.conv(**given, algorithm=algorithm)
    given |= {"out": result} if freed == "out" else {}
    given[freed] = torch.stack([given[freed]] * 2)[1]
    nc.conv(**given, algorithm=algorithm)
    given[freed].untyped_storage().resize_(0)
    with pytest.raises(nc.Error, match=f"{freed} has no memory"):
        nc.conv(**given, algorithm=algorithm)
    if freed == "x":
        with pytest.raises(nc.Error, match="x has no memory"):
            nc.Conv(*arrays[1:], algorithm=algorithm)(given["x"])


def test_a_zero_tensor_is_zeros(arrays):
    torch = pytest.importorskip("torch")
    x = torch.tensor(arrays[0], requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert (nc.Conv(*arrays[1:])(zeros).numpy() == arrays[2][:, None, None]).all()
    weight = torch.tensor(arrays[1], requires_grad=True)
    (zeros,) = torch.autograd.grad(weight.sgn().sum(), weight)
    assert (nc.conv(arrays[0], zeros, arrays[2]) == arrays[2][:, None, None]).all()


@pytest.mark.parametrize(
    ("name", "whole", "lookalike"),
    [("stride", 1, 1.0), ("groups", 1, 1.0), ("dilation", (1, 1), (1, 1.0)), ("padding", 0, 0.0)],
)
def test_an_option_is_refused_whatever_was_accepted_before(arrays, name, whole, lookalike):
    nc.conv(*arrays, **{name: whole})
    with pytest.raises(nc.Error, match="whole numbers"):
        nc.conv(*arrays, **{name: lookalike})


def test_a_layers_weights_are_freed_with_it(arrays):
    layer = nc.Conv(*arrays[1:])
    layer(arrays[0])
    watched = weakref.ref(layer._filters)
    del layer
    assert watched() is None


@pytest.mark.parametrize(
    ("x", "weight", "expected"),
    [
        ((0, 3, 5), (4, 3, 3), (0, 4, 5)),
        ((2, 3, 5), (0, 3, 3), (2, 0, 5)),
        ((2, 0, 5), (4, 0, 3), (2, 4, 5)),
        ((2, 3, 0), (4, 3, 1), (2, 4, 2)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_empty_shapes_give_the_bias_or_nothing(x, weight, expected, dtype):
    result = nc.conv(np.ones(x, dtype), np.ones(weight, dtype), np.full(weight[0], 3), padding=1)
    assert result.shape == expected
    assert (result == 3).all()


@pytest.mark.parametrize(
    ("padding", "pairs"),
    [
        ("valid", ((0, 0), (0, 0))),
        ("same", ((1, 2), (1, 1))),
        (2, ((2, 2), (2, 2))),
        ((1, 2), ((1, 1), (2, 2))),
        ([(0, 3), 1], ((0, 3), (1, 1))),
        (np.array([[1, 2], [3, 4]]), ((1, 2), (3, 4))),
    ],
)
def test_padding_is_read_in_every_spelling(padding, pairs):
    layer = nc.Conv(np.ones((1, 1, 4, 4)), stride=2, padding=padding)
    assert layer.plan((1, 1, 9, 10)).geometry.padding == pairs


def test_the_plan_follows_the_shape_and_the_type():
    layer = nc.Conv(np.ones((64, 64, 3, 3), np.int8), padding=1)
    plan = layer.plan((1, 64, 56, 56))
    assert (str(plan), plan.output_shape) == ("winograd, F(4x4, 3x3)", (1, 64, 56, 56))
    assert plan.geometry.multiplies == 64 * 64 * 9 * 56 * 56
    assert layer.plan((1, 64, 1, 1)).algorithm == "direct"
    assert layer.plan((1, 64, 56, 56), "int16").algorithms == ("im2col", "direct", "reference")


@pytest.mark.parametrize(("algorithm", "groups"), [("winograd", 1), ("direct", 1), ("direct", 32)])
def test_another_batch_or_size_compiles_nothing(monkeypatch, algorithm, groups):
    weight = np.ones((32, 32 // groups, 3, 3), np.float32)
    layer = nc.Conv(weight, padding=1, groups=groups, algorithm=algorithm, channel_axis=-1)
    layer(np.ones((1, 40, 40, 32), np.float32))
    monkeypatch.setattr(compiler, "load", None)
    for shape in [(3, 2, 2), (1, 1, 1), (2, 101, 7)]:
        assert layer(np.ones((*shape, 32), np.float32)).shape == (*shape, 32)


@pytest.mark.parametrize("algorithm", ["auto", "im2col", "reference"])
@pytest.mark.parametrize("step", [1, 2])
def test_scratch_does_not_grow_with_the_batch(algorithm, step):
    layer = nc.Conv(np.ones((2, 64, 1, 2), np.float32), algorithm=algorithm)

    def peak_bytes(batch):
        x = np.ones((batch, 64, 64, 64 * step), np.float32)[..., ::step]
        out = layer(x)
        tracemalloc.start()
        with ThreadPoolExecutor(1) as fresh_thread:
            fresh_thread.submit(layer, x, out).result()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert peak_bytes(32) < peak_bytes(8) + 2**20


@pytest.mark.parametrize(
    ("x", "weight", "options", "message"),
    [
        (
            (1, 3, 8, 8),
            (4, 5, 3, 3),
            {},
            r"must have 5 channels, but its shape \(1, 3, 8, 8\) has 3",
        ),
        ((1, 8, 8, 3), (4, 3, 3, 3), {}, "pass channel_axis=-1"),
        ((1, 4, 8, 8), (4, 1, 3, 3), {}, "groups=4"),
        ((3, 8, 8), (4, 3, 3, 3), {}, r"must have 4 axes.*x\[None\]"),
        ((1, 3, 2, 8), (4, 3, 3, 3), {}, r"spans \(3, 3\).*size is \(2, 8\)"),
        ((1, 3), (4, 3), {}, "1 to 3 kernel sizes"),
        ((1, 6, 8), (4, 2, 3), {"groups": 3}, "groups must divide the 4 filters"),
        ((1, 3, 8), (4, 3, 3), {"stride": 0}, "stride must be from 1"),
        ((1, 3, 8), (4, 3, 3), {"stride": 1.0}, "stride must be whole numbers"),
        ((1, 3, 8), (4, 3, 3), {"dilation": (1, 1)}, "dilation must be one number"),
        ((1, 3, 8), (4, 3, 3), {"padding": -1}, "padding must be from 0"),
        ((1, 3, 8), (4, 3, 3), {"padding": "full"}, "one of valid, same"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"padding": (1, 1, 1, 1)}, "pair for each of the 2"),
        ((1, 3, 8), (4, 3, 3), {"bias": [1, 2]}, r"the shape \(4,\), but has \(2,\)"),
        ((1, 3, 8), (4, 3, 3), {"channel_axis": 0}, "channel axis must be one of"),
        ((1, 3, 8), (4, 3, 3), {"activation": "gelu"}, "one of relu, relu6"),
        ((1, 3, 8), (4, 3, 3), {"activation": (2, 1)}, "low <= high"),
        ((1, 3, 8), (4, 3, 3), {"algorithm": "fft"}, "algorithm must be one of"),
        ((1, 3, 8), (4, 3, 1), {"algorithm": "winograd"}, "kernels 2 to 7 wide"),
        ((1, 3, 8), (4, 3, 3), {"output_scale": 0.1}, "needs x and weight to be integers"),
        ((1, 3, 8), (4, 3, 3), {"output_zero_point": 1}, "goes with output_scale"),
        ((1, 3, 8), (4, 3, 3), {"out": np.ones((1, 4, 8), np.float32)}, r"shape, \(1, 4, 6\)"),
        ((1, 3, 8), (4, 3, 3), {"out": np.ones((1, 4, 6))}, "type, float32"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_sizes(x, weight, options, message):
    with pytest.raises(nc.Error, match=message):
        nc.conv(np.ones(x, np.float32), np.ones(weight, np.float32), **options)


def test_wide_integers_are_refused_as_input_but_serve_as_weights():
    assert nc.conv([[[1.0, 2.0, 4.0]]], [[[-1, 1]]]).tolist() == [[[1, 2]]]
    codes = np.array([[[1, 2, 4]]], np.uint8)
    np.testing.assert_array_equal(
        nc.conv(codes, [[[-1, 255]]]), np.int32([[[509, 1018]]]), strict=True
    )
    with pytest.raises(nc.Error, match="within 255 of their zero point, but one is -256"):
        nc.conv(codes, [[[-256, 1]]])
    with pytest.raises(nc.Error, match=r"but holds int64\. Cast it first"):
        nc.conv([[[1, 2, 4]]], [[[-1, 1]]])
