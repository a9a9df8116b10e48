"""The mean squared input of each column of a model's weights.

Hooks on modules would miss the experts, which are slices of one parameter and no modules. So this
watches every linear product, and knows a weight by where in which parameter its memory lies.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from narrowcast.files.io.progress import Meter, Progress
from narrowcast.layout import Shape
from narrowcast.models.inference.loading import quiet_transformers

_MATMULS = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)
_LAYER = re.compile(r".*?\.\d+\.|")


class Importances(NamedTuple):
    by_name: dict[str, NDArray[np.float32]]
    idle_experts: int
    """The matrices of experts to which no token went. All their columns count the same."""


class _InputSquares(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sums over the inputs of each parameter that is a matrix, or a stack of them."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        super().__init__()
        self._parameters = {id(each): (name, each) for name, each in parameters.items()}
        self.sums: dict[str, Any] = {}
        self.counts: dict[str, Any] = {}

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear and len(args) > 1:
            self._add(*args[:2])
        elif function in _MATMULS and len(args) == 2 and args[1].ndim == 2:
            self._add(args[0], args[1].T)
        return function(*args, **kwargs or {})

    def _add(self, x: Any, weight: Any) -> None:
        owner = weight if id(weight) in self._parameters else weight._base
        if id(owner) not in self._parameters:
            return
        name, whole = self._parameters[id(owner)]
        if weight.shape != whole.shape[-2:] or weight.stride() != whole.stride()[-2:]:
            return
        if name not in self.sums:
            self.sums[name] = torch.zeros(*whole.shape[:-2], whole.shape[-1], dtype=torch.float64)
            self.counts[name] = torch.zeros(*whole.shape[:-2], 1)
        skipped = weight.storage_offset() - whole.storage_offset()
        expert = skipped // whole.stride(0) if whole.ndim == 3 else ...
        rows = x.reshape(-1, x.shape[-1]).float()
        self.sums[name][expert] += rows.square().sum(0)
        self.counts[name][expert] += len(rows)


def measure_importance(
    network: Any,
    stored: Mapping[str, Shape],
    windows: Sequence[Sequence[int]],
    progress: Progress | None,
) -> Importances:
    """Under the names of the `stored` tensors. A head that is also the embedding gets none."""
    parameters = {name: each for name, each in network.named_parameters() if each.ndim in (2, 3)}
    head = network.get_output_embeddings()
    is_tied = head is not None and head.weight is network.get_input_embeddings().weight
    meter = Meter(progress, "Calibrating", len(windows))
    with quiet_transformers(), torch.no_grad():
        with _InputSquares(parameters) as seen:
            for window in windows:
                (network.base_model if is_tied else network)(torch.tensor([window]))
                meter.advance(1)
        means = {
            name: torch.where(seen.counts[name] > 0, sums / seen.counts[name], 1).float()
            for name, sums in seen.sums.items()
        }
        found = dict(_as_stored(network, means, parameters, stored))
    return Importances(found, sum(int((each == 0).sum()) for each in seen.counts.values()))


def _as_stored(
    network: Any,
    means: Mapping[str, Any],
    parameters: Mapping[str, Any],
    stored: Mapping[str, Shape],
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """transformers renames, stacks and joins weights as it loads them, and undoes that to save.

    So it is handed each layer's weights with the importance in every row.
    """
    from transformers.core_model_loading import revert_weight_conversion

    layers: dict[str, dict[str, Any]] = {}
    for name, mean in means.items():
        layer = layers.setdefault(_LAYER.findall(name)[0], {})
        layer[name] = mean.unsqueeze(-2).expand(parameters[name].shape)
    for layer in layers.values():
        for saved, rows in revert_weight_conversion(network, layer).items():
            name = saved if saved in stored else saved.removeprefix(f"{network.base_model_prefix}.")
            # A weight that is stored transposed has outputs along its rows, which weigh the same.
            if stored.get(name) == rows.shape and torch.equal(rows[..., 0, :], rows[..., -1, :]):
                yield name, rows[..., 0, :].numpy().copy()
