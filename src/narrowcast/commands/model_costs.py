"""What `compare` adds for models: one figure for all the weights, and what text makes of them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from narrowcast.commands.pairing import Pairing
from narrowcast.comparison import Comparison
from narrowcast.files.io.progress import Progress
from narrowcast.files.messages import counted
from narrowcast.models.folders import Model
from narrowcast.models.parameters import is_mask

if TYPE_CHECKING:
    from narrowcast.models.inference.divergence import Divergence

DEFAULT_TOKENS = 8192


@dataclass(frozen=True)
class TotalError:
    """Over the tensors that differ. Those that were copied, and masks, would only flatter it."""

    tensors: int
    size: int
    snr_db: float
    max_abs: float

    @classmethod
    def of(cls, pairing: Pairing, comparisons: Mapping[str, Comparison]) -> TotalError:
        changed = [
            each
            for name, each in comparisons.items()
            if each.max_abs and not is_mask(name, pairing.pairs[name].expected.shape)
        ]
        size = sum(each.size for each in changed)
        max_abs = max((each.max_abs for each in changed), default=0)
        return cls(len(changed), size, _snr_db(changed), max_abs)

    def __str__(self) -> str:
        if not self.tensors:
            return "Total: no weight that both have differs."
        return (
            f"Total: signal-to-noise {self.snr_db:.1f} dB, max_abs {self.max_abs:.4g}, over the "
            f"{counted(self.tensors, 'tensor')} with differences ({self.size:,} values)"
        )


def _snr_db(comparisons: list[Comparison]) -> float:
    noises = [each.rmse * math.sqrt(each.size) for each in comparisons]
    if not (noise := math.hypot(*noises)) or math.isinf(noise):
        return -math.inf if noise else math.inf
    pairs = zip(noises, comparisons, strict=True)
    signal = math.hypot(*(own / each.rel_l2 for own, each in pairs if each.rel_l2))
    return 20 * (math.log10(signal) - math.log10(noise)) if signal else -math.inf


def cost_on_text(
    pairing: Pairing, text: Path, tokens: int, progress: Progress | None
) -> tuple[Divergence, list[str]]:
    """With notes. The actual model may be a lone file, and then takes the other's config."""
    from narrowcast.models.inference import loading
    from narrowcast.models.inference.text import read_text, token_windows

    actual, expected = pairing.sources
    folder = loading.as_folder(expected)
    windows = token_windows(folder, read_text(text, tokens), tokens)
    from narrowcast.models.inference.divergence import check_predicts_text, measure_divergence

    networks, notes = [], []
    for source in (actual, expected):
        own = source if isinstance(source, Model) and source.config else folder
        as_served = loading.rounds_activations(source)
        network = loading.load_network(
            source, own, loading.compute_dtype(folder), as_served=as_served
        )
        check_predicts_text(network)
        networks.append(network)
        if as_served:
            notes.append(f"{source.path} ran with its activations quantized too.")
        elif any(each.originals or not each.is_plain for each in source.tensors.values()):
            notes.append(f"{source.path} ran with decoded weights, and unquantized activations.")
    return measure_divergence(networks[0], networks[1], windows, progress), notes
