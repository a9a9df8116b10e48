"""How far one language model's predictions lie from another's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from narrowcast.errors import Error
from narrowcast.files.io.progress import Meter, Progress
from narrowcast.models.inference.loading import quiet_transformers

# So many positions' probabilities are in float64 at once, which tiny divergences need.
_POSITIONS = 32


@dataclass(frozen=True)
class Divergence:
    """Means over every token that was predicted from those before it."""

    tokens: int
    kl_divergence: float
    """In nats, of the actual model's predictions from the expected model's."""
    perplexity: float
    expected_perplexity: float
    top1_agreement: float
    """The share of tokens for which both models' likeliest guess is the same."""

    def __str__(self) -> str:
        return (
            f"On {self.tokens:,} tokens: KL divergence {self.kl_divergence:.4g}, "
            f"perplexity {self.perplexity:.2f} against {self.expected_perplexity:.2f}, "
            f"top-1 agreement {self.top1_agreement:.1%}"
        )


def check_predicts_text(network: Any) -> None:
    if not network.can_generate():
        raise Error(f"{type(network).__name__} does not predict the next token of a text.")


def measure_divergence(
    actual: Any, expected: Any, windows: Sequence[Sequence[int]], progress: Progress | None
) -> Divergence:
    meter, sums = Meter(progress, "Predicting", len(windows)), torch.zeros(4, dtype=torch.float64)
    with quiet_transformers(), torch.no_grad():
        for window in windows:
            ids = torch.tensor([window])
            logits = (each(ids, use_cache=False).logits[0, :-1] for each in (actual, expected))
            parts = (each.split(_POSITIONS) for each in (*logits, ids[0, 1:]))
            sums += sum(_sums(*part) for part in zip(*parts, strict=True))
            meter.advance(1)
    count = sum(len(window) - 1 for window in windows)
    divergence, *losses, agreement = (sums / count).tolist()
    perplexity, expected_perplexity = (math.inf if x > 700 else math.exp(x) for x in losses)
    return Divergence(count, divergence, perplexity, expected_perplexity, agreement)


def _sums(actual: Any, expected: Any, truth: Any) -> Any:
    """The divergence, each model's loss, and the count of agreements, from logits."""
    ours, theirs = (each.log_softmax(-1, dtype=torch.float64) for each in (actual, expected))
    chances = theirs.exp()
    divergence = torch.where(chances == 0, 0, chances * (theirs - ours)).sum()
    losses = (-each.gather(-1, truth[:, None]).sum() for each in (ours, theirs))
    return torch.stack([divergence, *losses, (actual.argmax(-1) == expected.argmax(-1)).sum()])
