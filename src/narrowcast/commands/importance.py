"""Importance files: for each weight, the mean squared input of each of its columns.

Ours is a .safetensors with a vector under each weight's own name. llama-imatrix writes a GGUF with
the sums of squares and their counts. Either serves a checkpoint under either kind of names.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.formats.gguf import imatrix
from narrowcast.files.io.paths import as_path
from narrowcast.files.messages import about, counted, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.reader import open_files
from narrowcast.files.source import PathLike, Source
from narrowcast.layout import Shape
from narrowcast.models.gguf.names import gguf_name, transformers_name
from narrowcast.quantization.importance import column_weights
from narrowcast.walk.transfer import real_values

# llama-imatrix's sums. A row's count would only scale it, and just the ratios in a row matter.
_SUMS = ".in_sum2"


@dataclass(frozen=True)
class ImportanceFile:
    source: Source

    @property
    def paths(self) -> list[Path]:
        return list(self.source.paths)

    def of(self, name: str, shape: Shape) -> NDArray[Any] | None:
        """The `importance` for the weight of this name and shape, or None if the file has none."""
        if (key := self._key(name)) is None:
            return None
        with about(self.source.subject(key)):
            values = real_values(self.source.tensors[key].load())
            if values.ndim == 2 and len(values) == 1:
                values = values[0]
            if len(shape) == 3 and shape[0] > 1 and values.shape == (shape[0] * shape[2],):
                values = values.reshape(shape[0], -1)  # As llama-imatrix's older format has them.
            column_weights(values, shape)  # To refuse it under this file's name.
        return np.array(values)

    def notes(self, names: Collection[str]) -> list[str]:
        """What to say of the weights that the file lacks. One that lacks them all is refused."""
        lacking = [name for name in names if self._key(name) is None]
        if not lacking:
            return []
        if len(lacking) == len(names):
            raise Error(
                f"{self.source.path} has importance for none of {listed(lacking, 3)}. It holds "
                f"{listed(self.source.tensors, 3)}. Give {option('importance')} this model's file."
            )
        return [
            f"{self.source.path} has no importance for {counted(len(lacking), 'tensor')}, whose "
            f"columns therefore count the same: {listed(lacking, 3)}."
        ]

    def _key(self, name: str) -> str | None:
        tensors = self.source.tensors
        if not self.source.format.has_names:
            return next(iter(tensors))
        names = filter(None, (name, gguf_name(name), transformers_name(name)))
        return next((key for each in names for key in (each, each + _SUMS) if key in tensors), None)


def open_importance(path: PathLike) -> ImportanceFile:
    """A format without names, such as .npy, holds one vector, which serves every tensor."""
    if as_path(path).suffix.lower() in imatrix.SUFFIXES:
        return ImportanceFile(imatrix.open_imatrix(as_path(path)))
    return ImportanceFile(open_files(as_path(path), ReadOptions()))
