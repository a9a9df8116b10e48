"""A compiled model gives what the eager one gives, whatever is done to it between calls."""

import copy
import gc
import importlib.metadata
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import narrowcast as nc

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from narrowcast.torch_backend import backend, layers, watching  # noqa: E402


@pytest.fixture(autouse=True)
def prepared(monkeypatch):
    """Each layer that the test has prepared, in order. Gradients are off."""
    seen, prepare = [], layers._prepare
    monkeypatch.setattr(layers, "_prepare", lambda *given: seen.append(given[0]) or prepare(*given))
    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.no_grad():
        yield seen


def compiled(model, **options):
    return torch.compile(model, backend=backend.compile_graph, **options)


def assert_same(ours, eager):
    torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-4, check_stride=True)


def batch_norm(kind, channels, **options):
    norm = kind(channels, **options)
    for tensor in (*norm.parameters(), norm.running_mean, norm.running_var):
        tensor.uniform_(0.5, 1.5)
    return norm


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 1, bias=False)
        self.norm, self.head = batch_norm(nn.BatchNorm2d, 16), nn.Linear(16, 5)
        self.eval()

    def forward(self, x):
        y = self.norm(self.second(F.relu6(self.first(x))))
        y += x
        y = y.relu_()
        return y[:, 1:], self.head(F.max_pool2d(y, 2).mean((2, 3)))


def image(*shape):
    return torch.randn(shape or (2, 16, 6, 6))


def test_pytorch_finds_it_by_name():
    (entry,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="narrowcast")
    assert entry.load() is backend.compile_graph


def test_a_setting_is_refused():
    with pytest.raises(Exception, match="Leave out mode"):
        compiled(Block(), mode="max-autotune")(image())


def test_layers_are_fused_and_prepared_once_for_all_shapes(prepared):
    model = Block()
    fast = compiled(model)
    for x in (
        image(),
        image(3, 16, 5, 9),
        image(4, 16, 8, 2),
        image().to(memory_format=torch.channels_last),
    ):
        assert_same(fast(x), model(x))
    assert [(each.epsilon, each.activation[1]) for each in prepared] == [
        (0, 6),
        (1e-5, np.inf),
        (0, np.inf),
    ]
    with torch.profiler.profile() as profile:
        fast(x)
    names = " ".join(event.key for event in profile.key_averages())
    assert [word for word in ("conv", "norm", "add", "relu", "linear") if word in names] == []


def test_unchanged_weights_are_not_read_again(monkeypatch):
    fast = compiled(Block())
    fast(image())
    monkeypatch.setattr(watching, "digest", None)
    fast(image())


def train_a_step(model):
    model.train()(image())
    model.eval()


def test_every_way_to_change_weights_is_noticed():
    model, x = Block(), image()
    early_array, early_export = (
        model.first.bias.detach().numpy(),
        np.from_dlpack(model.norm.running_var),
    )
    fast = compiled(model)
    changes = [
        lambda: None,
        lambda: model.first.weight.mul_(2),
        lambda: model.second.weight.data[3, 4].neg_(),
        lambda: setattr(model.head.weight, "data", torch.randn(5, 16)),
        lambda: model.head.bias.detach().numpy().fill(3),
        lambda: early_array.fill(1),
        lambda: torch.from_dlpack(early_export).add_(1),
        lambda: model.norm.running_mean.data.add_(1),
        lambda: train_a_step(model),
        lambda: setattr(model.norm, "eps", 0.5),
        lambda: model.load_state_dict(Block().state_dict()),
        lambda: model.load_state_dict(Block().state_dict(), assign=True),
        lambda: model.share_memory().first.weight.data.zero_(),
    ]
    for change in changes:
        change()
        assert_same(fast(x), model(x))


def test_models_that_share_a_graph_keep_their_own_weights_and_free_them(prepared):
    models, x = [Block(), Block()], image()
    for model in models * 2:
        assert_same(compiled(model)(x), model(x))
    assert len(prepared) == 6
    storage = weakref.ref(model.first.weight.untyped_storage())
    del model, models
    gc.collect()
    assert storage() is None


@pytest.mark.parametrize("is_frozen", [False, True])
def test_training_gives_eagers_gradients_and_statistics(is_frozen, prepared):
    model, x = Block().train(), image()
    model.first.requires_grad_(not is_frozen)
    twin = copy.deepcopy(model)
    with torch.enable_grad():
        for each in compiled(model), twin:
            sum(output.square().mean() for output in each(x)).backward()
    assert_same(*([each.grad for each in one.parameters()] for one in (model, twin)))
    assert_same(model.state_dict(), twin.state_dict())
    assert len(prepared) == is_frozen


def test_a_tangent_is_carried_through():
    model, x, forward_ad = nn.Conv2d(16, 16, 1), image(), torch.autograd.forward_ad
    fast = compiled(lambda x: model(x))
    fast(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, image())
        assert_same(*(forward_ad.unpack_dual(each(dual)).tangent for each in (fast, model)))


def test_other_types_and_autocast_are_left_to_pytorch(prepared):
    model, x = Block(), image()
    fast = compiled(model)
    with torch.autocast("cpu"):
        assert_same(fast(x), model(x))
    model.double()
    assert_same(fast(x.double()), model(x.double()))
    assert prepared == []


def changes_the_input_before_the_sum(conv, x):
    y = conv(x)
    x.mul_(2)
    return y + x


def adds_into_the_input(conv, x):
    x += conv(x)
    return x.relu()


def keeps_a_view(conv, x):
    y = conv(x)
    view = y.view(-1)
    y.relu_()
    return view, y, conv(y)


def uses_a_value_before_its_activation(conv, x):
    y = conv(x)
    return conv(y), F.relu(y, inplace=True), y + y


def transposes_in_place(conv, x):
    return conv(x).transpose_(2, 3)


def broadcasts_and_scales(conv, x):
    return conv(x) + x[:1], torch.add(conv(x), x, alpha=2), conv(x) + 1, conv(x) + x.double()


def passes_through_pytorch(conv, x):
    y = torch.cat([F.silu(conv(x), inplace=True), x], 1)
    return F.adaptive_avg_pool2d(y, 1), F.interpolate(y, scale_factor=2).as_strided((9,), (7,))


def computes_its_weight(conv, x):
    return F.conv2d(conv(x), conv.weight * 2), conv(x[0]), conv(x[..., ::2, ::2]).clamp(-1, 0.5)


@pytest.mark.parametrize(
    "forward",
    [
        changes_the_input_before_the_sum,
        adds_into_the_input,
        keeps_a_view,
        uses_a_value_before_its_activation,
        transposes_in_place,
        broadcasts_and_scales,
        passes_through_pytorch,
        computes_its_weight,
    ],
)
def test_writes_views_and_strides_are_eagers(forward):
    conv, x = nn.Conv2d(16, 16, 1), image()
    ours = x.clone()
    assert_same(compiled(forward)(conv, ours), forward(conv, x))
    assert_same(ours, x)


def test_other_ranks_and_options(prepared):
    model = nn.Sequential(
        nn.Conv3d(2, 4, 2, padding="same", dilation=2),
        batch_norm(nn.BatchNorm3d, 4, affine=False),
        nn.Flatten(2),
        nn.Conv1d(4, 6, 3, stride=2, groups=2, padding=1, padding_mode="reflect"),
        nn.Hardtanh(),
        nn.Linear(14, 6),
        batch_norm(nn.BatchNorm1d, 6),  # Along another axis than the layer's outputs.
        nn.Flatten(),
        nn.Linear(36, 3),
        batch_norm(nn.BatchNorm1d, 3),
    ).eval()
    x = image(2, 2, 3, 3, 3)
    with torch.inference_mode():
        assert_same(compiled(model, dynamic=True)(x), model(x))
    assert [bool(each.epsilon) for each in prepared] == [True, False, False, True]


def test_threads_may_call_it_at_once():
    model, x = Block().requires_grad_(False), image(2, 16, 40, 40)
    fast = compiled(model)
    with torch.enable_grad(), ThreadPoolExecutor(3) as threads:
        expected = fast(x)
        for result in threads.map(fast, [x] * 12):
            assert_same(result, expected)
    assert_same(expected, model(x))
    assert nc.cast(x, "float16").equal(x.half())
