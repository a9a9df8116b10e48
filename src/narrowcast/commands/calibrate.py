"""`calibrate`: how much each column of a model's weights matters, on some text."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from narrowcast.advice import command, option
from narrowcast.commands.opening import open_source
from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.files.arrays import Spec
from narrowcast.files.formats import SAFETENSORS
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.output import Output
from narrowcast.files.io.paths import as_path, check_local
from narrowcast.files.io.progress import Progress
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import counted, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import PathLike


@dataclass(frozen=True)
class Calibration:
    target: str
    tokens: int
    weights: Sequence[str]
    """The names of those that now have an importance."""
    seconds: float
    notes: Sequence[str]

    def __str__(self) -> str:
        summary = (
            f"{self.target}: the importance of {counted(len(self.weights), 'weight')}, "
            f"from {self.tokens:,} tokens, in {self.seconds:.1f} s"
        )
        advice = f"Give {option('importance', self.target)} to {command('quantize')}."
        return "\n".join([*self.notes, summary, advice])


def calibrate(
    model: PathLike,
    text: PathLike,
    target: PathLike,
    *,
    tokens: int = 16384,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Calibration:
    """Run a model folder on the first `tokens` of a text file, and write a file for `importance`.

    The file holds the mean squared input of each column, under each linear weight's own name. The
    text is UTF-8, and is read in windows of 512 tokens. Weights that are stored transposed, as in
    GPT-2, get no importance.
    """
    from narrowcast.models.inference import loading
    from narrowcast.models.inference.text import read_text, token_windows

    check_local(target)
    started, path = time.perf_counter(), Path(target)
    if path.suffix.lower() not in SAFETENSORS.suffixes:
        raise Error(f"{path}: importance is written as .safetensors, so name it that.")
    folder = loading.as_folder(open_source(model, ReadOptions()))
    prose = read_text(as_path(text), tokens)
    with Output(path, overwrite=overwrite, inputs=[*folder.paths, as_path(text)]) as output:
        windows = token_windows(folder, prose, tokens)
        network = loading.load_network(folder, folder, loading.compute_dtype(folder))
        from narrowcast.models.inference.calibration import measure_importance

        shapes = {name: tensor.shape for name, tensor in folder.tensors.items()}
        found = measure_importance(network, shapes, windows, progress)
        _check_usable(folder.path, found.by_name)
        _write(output.draft(), found.by_name)
    notes = list(folder.notes)
    if found.idle_experts:
        notes.append(
            f"No token reached {found.idle_experts:,} of the experts' matrices, so all their "
            f"columns count the same. More text, and more {option('tokens')}, may reach them."
        )
    seconds = time.perf_counter() - started
    return Calibration(str(path), sum(map(len, windows)), list(found.by_name), seconds, notes)


def _check_usable(model: Path, importances: Mapping[str, Any]) -> None:
    if not importances:
        raise Error(
            f"{model} has no weight with a column for each input, as a linear layer has. "
            f"GPT-2's are transposed. Quantize it without {option('importance')}."
        )
    if broken := [name for name, each in importances.items() if not np.isfinite(each).all()]:
        raise Error(f"{model}: the inputs of {listed(broken, 3)} are not finite, so it is damaged.")


def _write(draft: Draft, importances: Mapping[str, Any]) -> None:
    specs = {name: Spec(each.shape, FLOAT32) for name, each in importances.items()}
    for name, slot in SAFETENSORS.lay_out(draft, specs, {}).items():
        slot.write(0, importances[name].reshape(-1).view(np.uint8), Scratch())
