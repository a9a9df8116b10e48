"""Model folders: config.json, and safetensors or PyTorch shards with their index."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from narrowcast.errors import Error
from narrowcast.files.io.paths import input_at
from narrowcast.files.messages import about, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.reader import open_files
from narrowcast.files.shards import check_complete, numeric_order
from narrowcast.files.source import Source
from narrowcast.files.strict_json import parse_object
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.config import Config

if TYPE_CHECKING:
    from narrowcast.models.schemes.scheme import Scheme

CONFIG = "config.json"
MAX_JSON_BYTES = 100_000_000
_INDEX = ".index.json"
INDEX_SUFFIX = f".safetensors{_INDEX}"
# In the order in which transformers, and then diffusers, look for them.
_USUAL_WEIGHTS = (
    "model.safetensors",
    f"model{INDEX_SUFFIX}",
    f"diffusion_pytorch_model{INDEX_SUFFIX}",
    "diffusion_pytorch_model.safetensors",
)
_PYTORCH_WEIGHTS = [
    f"{prefix}pytorch_model.bin{index}" for prefix in ("", "diffusion_") for index in ("", _INDEX)
]
_PYTORCH_SUFFIXES = (".bin", ".pt", ".pth")
_HEAD = "lm_head.weight"


@dataclass(frozen=True, kw_only=True)
class Checkpoint(Source):
    """safetensors files, in which another program may have stored quantized weights."""

    scheme: Scheme | None = None
    marker_arrays: frozenset[str] = frozenset()
    """The tensors, such as the attention cache's scales, that go when the last codes do."""

    @property
    def headers(self) -> Sequence[Mapping[str, str]]:
        return [self.metadata]


@dataclass(frozen=True, kw_only=True)
class Model(Checkpoint):
    config: Config
    shards: Mapping[str, Source]
    """By the file name that each has as safetensors. The same goes for `index_name`."""
    index_name: str | None
    index: Mapping[str, Any]

    @property
    def weight_files(self) -> set[str]:
        """The names of the shards and the index, as they are in this folder."""
        return {path.name for path in self.paths}

    @property
    def headers(self) -> Sequence[Mapping[str, str]]:
        return [shard.metadata for shard in self.shards.values()]


def is_model(path: Path) -> bool:
    if not path.is_dir():
        return False
    has_config = (path / CONFIG).exists()
    return bool(
        _names(path, INDEX_SUFFIX)
        or (has_config and _names(path, ".safetensors"))
        or _pytorch_weights(path)
    )


def open_model(folder: Path, options: ReadOptions) -> Model:
    config = read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    names = _weight_files(folder, config)
    index_name = names[0] if names[0].endswith(_INDEX) else None
    index = read_json(folder / index_name) if index_name else {}
    homes = _weight_map(folder / index_name, index) if index_name else {}
    paths = sorted((folder / name for name in set(homes.values()) or names), key=numeric_order)
    if missing := [path.name for path in paths if not path.exists()]:
        raise Error(f"{folder} lacks the shards {listed(missing)}. Fetch them.")
    gaps = [] if index_name else check_complete(paths, options)
    shards = {path.name: open_files(path, options) for path in paths}
    for name, home in homes.items():
        if not (options.salvage or name in shards[home].tensors or name in shards[home].unread):
            raise Error(f"{folder / names[0]} puts {name!r} in {home}, which does not hold it.")
    opened = list(shards.values())
    tensors = {name: shard.tensors[name] for name, shard in _holders(opened).items()}
    if _is_tied_head(tensors, config):
        del tensors[_HEAD]
    return Model(
        path=folder,
        format=opened[0].format,
        tensors=tensors,
        picked=tensors,
        paths=[*paths, folder / index_name] if index_name else paths,
        metadata={key: text for shard in opened for key, text in shard.metadata.items()},
        notes=[*gaps, *(note for shard in opened for note in shard.notes)],
        unread={name: why for shard in opened for name, why in shard.unread.items()},
        config=config,
        shards=_by_safetensors_name(folder, shards),
        index_name=index_name and _safetensors_name(index_name),
        index=index,
    )


def read_json(path: Path, *, only_with: bytes = b"") -> dict[str, Any]:
    """A file that does not hold the bytes `only_with` counts as empty."""
    file = input_at(path)
    with about(path):
        if file.size > MAX_JSON_BYTES:
            raise Error(f"it may have at most {MAX_JSON_BYTES:,} bytes, but has {file.size:,}.")
        data = file.peek(0, file.size)
        return parse_object("it", data) if only_with in data else {}


def _names(folder: Path, suffix: str) -> list[str]:
    """Hidden files, such as the `._` ones that macOS leaves, are no part of a model."""
    return sorted(path.name for path in folder.glob(f"[!.]*{suffix}"))


def _weight_files(folder: Path, config: Config) -> list[str]:
    """The one file or index that a loader would take, or else all the shards."""
    indexes, shards = _names(folder, INDEX_SUFFIX), _names(folder, ".safetensors")
    for name in (config.get("transformers_weights"), *_USUAL_WEIGHTS):
        if name in (*indexes, *shards):
            return [str(name)]
    if len(indexes) > 1:
        raise Error(
            f"{folder} has the indexes {listed(indexes)}, and no loader prefers one. "
            "Move the others away, or give one set of shards as a quoted pattern."
        )
    return indexes or shards or _pytorch_weights(folder)


def _pytorch_weights(folder: Path) -> list[str]:
    """PyTorch's files are a model's weights if they have a loader's names, or are the only ones."""
    if usual := [name for name in _PYTORCH_WEIGHTS if (folder / name).exists()]:
        return usual[:1]
    if not (folder / CONFIG).exists():
        return []
    others = [*_names(folder, ".pt"), *_names(folder, ".pth")]
    numbered = [name for name in _names(folder, ".bin") if "pytorch_model-" in name]
    return numbered or (others if len(others) == 1 else [])


def _safetensors_name(name: str) -> str:
    """
    >>> _safetensors_name("pytorch_model.bin.index.json")
    'model.safetensors.index.json'
    """
    file = Path(name.removesuffix(_INDEX))
    if file.suffix not in _PYTORCH_SUFFIXES:
        return name
    return f"{file.stem.removeprefix('pytorch_')}.safetensors{_INDEX * name.endswith(_INDEX)}"


def _by_safetensors_name(folder: Path, shards: Mapping[str, Source]) -> dict[str, Source]:
    renamed = {_safetensors_name(name): shard for name, shard in shards.items()}
    if len(renamed) < len(shards):
        raise Error(f"{folder}: the shards {listed(shards)} must differ in more than their suffix.")
    return renamed


def _is_tied_head(tensors: Mapping[str, StoredTensor], config: Config) -> bool:
    """PyTorch stores a head that is the embedding under both names, and safetensors under one."""
    if _HEAD not in tensors or not config.get("tie_word_embeddings", True):
        return False
    return sum(each.codes is tensors[_HEAD].codes for each in tensors.values()) > 1


def _holders(shards: Sequence[Source]) -> dict[str, Source]:
    holders: dict[str, Source] = {}
    for shard in shards:
        for name in shard.tensors:
            if holders.setdefault(name, shard) is not shard:
                raise Error(f"{name!r} is in both {holders[name].path} and {shard.path}.")
    return holders


def _weight_map(path: Path, index: Mapping[str, Any]) -> dict[str, str]:
    homes = index.get("weight_map")
    if not isinstance(homes, dict) or not homes:
        raise Error(f"{path} must have a weight_map.")
    for home in homes.values():
        is_plain = isinstance(home, str) and home.isprintable() and not set(home) & set("/\\:")
        if not is_plain or not home.endswith((".safetensors", *_PYTORCH_SUFFIXES)):
            raise Error(f"{path}: a shard must be a file of weights in this folder, not {home!r}.")
    return homes
