"""Model folders: config.json, safetensors shards with their index, and whatever lies beside."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from narrowcast.errors import Error
from narrowcast.files import stored_scales
from narrowcast.files.formats import SAFETENSORS
from narrowcast.files.io.input import InputFile
from narrowcast.files.io.output import Output
from narrowcast.files.messages import about, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.reader import open_files
from narrowcast.files.shards import numeric_order
from narrowcast.files.source import Source
from narrowcast.files.strict_json import parse_object
from narrowcast.files.tensors import StoredTensor, TensorSpec
from narrowcast.files.writer import TensorSlot, gather_slots
from narrowcast.models.schemes import BLOCKS_SUFFIX

CONFIG = "config.json"
MAX_JSON_BYTES = 100_000_000
_INDEX_PATTERN = "*.safetensors.index.json"
_SINGLE = "model.safetensors"
# What git and the hub's client keep about the old files would be untrue of the new ones.
_NOT_COPIED = (".git", ".cache")
_OTHER_WEIGHTS = (
    ".safetensors",
    ".bin",
    ".pt",
    ".pth",
    ".ckpt",
    ".h5",
    ".msgpack",
    ".onnx",
    ".gguf",
)


@dataclass(frozen=True, kw_only=True)
class Model(Source):
    config: Mapping[str, Any]
    shards: Mapping[str, Source]
    """By file name."""
    index_name: str | None
    index: Mapping[str, Any]

    def other_files(self) -> tuple[list[str], list[str]]:
        """The files to copy as they are, and notes about any that deserve one."""
        names, skipped = [], []
        for parent, folders, files in os.walk(self.path):
            here = Path(parent).relative_to(self.path)
            left = [n for n in folders if n in _NOT_COPIED or Path(parent, n).is_symlink()]
            folders[:] = set(folders) - set(left)
            skipped += [(here / name).as_posix() for name in left]
            names += [(here / name).as_posix() for name in files]
        names = sorted(set(names) - {CONFIG, self.index_name, *self.shards})
        weights = [name for name in names if name.endswith(_OTHER_WEIGHTS)]
        notes = [f"Copied {listed(weights)} without converting."] if weights else []
        return names, notes + ([f"Did not copy {listed(skipped)}."] if skipped else [])


def is_model(path: Path) -> bool:
    if not path.is_dir():
        return False
    has_weights = any(path.glob("*.safetensors"))
    return any(path.glob(_INDEX_PATTERN)) or (has_weights and (path / CONFIG).exists())


def read_config(folder: Path, *, is_needed: bool = True) -> dict[str, Any]:
    """A folder's config.json, if any. Beside a lone file, it may be another program's."""
    if not (folder / CONFIG).is_file():
        return {}
    with contextlib.nullcontext() if is_needed else contextlib.suppress(Error, OSError):
        return _read_json(folder / CONFIG)
    return {}


def open_model(folder: Path, options: ReadOptions) -> Model:
    indexes = sorted(folder.glob(_INDEX_PATTERN))
    if len(indexes) > 1:
        raise Error(f"{folder} has several indexes. Convert one set of shards by a quoted pattern.")
    index = _read_json(indexes[0]) if indexes else {}
    homes = _weight_map(indexes[0], index) if indexes else {}
    lone = (
        [_SINGLE] if (folder / _SINGLE).exists() else [p.name for p in folder.glob("*.safetensors")]
    )
    paths = sorted((folder / name for name in set(homes.values()) or lone), key=numeric_order)
    if missing := [path.name for path in paths if not path.exists()]:
        raise Error(f"{folder} lacks the shards {listed(missing)}. Fetch them.")
    shards = {path.name: open_files(path, options) for path in paths}
    for name, home in homes.items():
        if not options.salvage and name not in shards[home].tensors:
            raise Error(f"{indexes[0]} puts {name!r} in {home}, which does not hold it.")
    opened = list(shards.values())
    metadata = {key: text for shard in opened for key, text in shard.metadata.items()}
    notes = [note for shard in opened for note in shard.notes]
    tensors = _merged(opened)
    return Model(
        path=folder,
        format=SAFETENSORS,
        tensors=tensors,
        picked=tensors,
        paths=paths,
        metadata=metadata,
        notes=notes,
        config=read_config(folder),
        shards=shards,
        index_name=indexes[0].name if indexes else None,
        index=index,
    )


def _merged(shards: Iterable[Source]) -> dict[str, StoredTensor]:
    homes: dict[str, Source] = {}
    for shard in shards:
        for name in shard.tensors:
            if homes.setdefault(name, shard) is not shard:
                raise Error(f"{name!r} is in both {homes[name].path} and {shard.path}.")
    return {name: shard.tensors[name] for name, shard in homes.items()}


@contextlib.contextmanager
def writing_model(
    path: Path,
    model: Model,
    specs: Mapping[str, TensorSpec],
    config: Mapping[str, Any],
    *,
    overwrite: bool = False,
) -> Iterator[Mapping[str, TensorSlot]]:
    """Like `writing`, for a folder in which each tensor stays in the shard that it came from."""
    if path.resolve().is_relative_to(model.path.resolve()):
        raise Error(f"{path} is the input or lies within it. Write to a folder beside it.")
    others, _ = model.other_files()
    inputs = [model.path, *(model.path / name for name in (*model.shards, *others))]
    homes = {name: home for home, shard in model.shards.items() for name in shard.tensors}
    by_shard: dict[str, dict[str, TensorSpec]] = {}
    for name, spec in specs.items():
        by_shard.setdefault(homes.get(name) or homes[name + BLOCKS_SUFFIX], {})[name] = spec
    with Output(path, overwrite=overwrite, inputs=inputs, is_folder=True) as output:
        slots: dict[str, TensorSlot] = {}
        for home, held in by_shard.items():
            codes, parts, records = stored_scales.flatten(held, SAFETENSORS.can_name)
            metadata = {**model.shards[home].metadata, **stored_scales.to_metadata(records)}
            laid_out = SAFETENSORS.lay_out(output.draft(home), codes | parts, metadata)
            slots |= gather_slots(laid_out, held, records)
        if (model.path / CONFIG).exists():
            _write_json(output.draft(CONFIG).path, config)
        if model.index_name:
            _write_json(output.draft(model.index_name).path, _new_index(model.index, by_shard))
        copies = {name: output.draft(name) for name in others}
        output.check_replaceable()
        for name, draft in copies.items():
            shutil.copyfile(InputFile(model.path / name).path, draft.path)
        yield slots


def _new_index(
    old: Mapping[str, Any], by_shard: Mapping[str, Mapping[str, TensorSpec]]
) -> dict[str, Any]:
    specs = [spec for held in by_shard.values() for spec in held.values()]
    metadata = dict(old["metadata"]) if isinstance(old.get("metadata"), dict) else {}
    metadata["total_size"] = sum(spec.nbytes for spec in specs)
    if "total_parameters" in metadata:
        metadata["total_parameters"] = sum(spec.codes.size for spec in specs)
    homes = sorted((name, home) for home, held in by_shard.items() for name in held)
    return {**old, "metadata": metadata, "weight_map": dict(homes)}


def _weight_map(path: Path, index: Mapping[str, Any]) -> dict[str, str]:
    homes = index.get("weight_map")
    if not isinstance(homes, dict) or not homes:
        raise Error(f"{path} must have a weight_map.")
    for home in homes.values():
        is_plain = isinstance(home, str) and home.isprintable() and not set(home) & set("/\\:")
        if not is_plain or not home.endswith(".safetensors"):
            raise Error(
                f"{path}: a shard must be a .safetensors file in this folder, not {home!r}."
            )
    return homes


def _read_json(path: Path) -> dict[str, Any]:
    file = InputFile(path)
    with about(path):
        if file.size > MAX_JSON_BYTES:
            raise Error(f"it may have at most {MAX_JSON_BYTES:,} bytes, but has {file.size:,}.")
        return parse_object("it", file.peek(0, file.size))


def _write_json(path: Path, value: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")
