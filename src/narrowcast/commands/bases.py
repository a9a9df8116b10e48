"""What `like` names: a quantized base, of which only the scales are needed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from narrowcast.advice import command, option
from narrowcast.commands.opening import open_source
from narrowcast.commands.steps import roles
from narrowcast.errors import Error
from narrowcast.files import sidecar
from narrowcast.files.arrays import UNNAMED
from narrowcast.files.io.paths import as_path
from narrowcast.files.messages import listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import PathLike
from narrowcast.files.tensors import StoredTensor


class Bases(NamedTuple):
    path: Path
    tensors: Mapping[str, StoredTensor]
    paths: Sequence[Path]
    is_for_index: bool
    """Whether it is a bare file of codes, whose scales were checked for a search when written."""

    def base_for(self, name: str = UNNAMED) -> StoredTensor:
        scaled = {key: each for key, each in self.tensors.items() if each.scaling or each.recipe}
        key = roles.base_of(scaled) or (name if len(scaled) != 1 else next(iter(scaled)))
        if key not in scaled:
            found = f"scales for {listed(scaled)}, but none for {name!r}" if scaled else "no scales"
            raise Error(
                f"{option('like')} must be a file that {command('quantize')} wrote, "
                f"but {self.path} has {found}."
            )
        return scaled[key]


def open_bases(given: PathLike) -> Bases:
    """The file of codes, or the file of scales beside it. The codes may be gone."""
    path = as_path(given)
    if path.name.endswith(sidecar.SUFFIX):
        scales: sidecar.Sidecar | None = sidecar.Sidecar.at(path)
    else:
        scales = None if path.exists() else sidecar.Sidecar.beside(path)
    if scales:
        return Bases(path, scales.without_codes(), [scales.path], True)
    source = open_source(path, ReadOptions())
    return Bases(path, source.tensors, source.paths, not source.format.has_room_for_scales)
