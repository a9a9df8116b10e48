"""A new model folder, made from an old one and whatever lay beside its weights."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from narrowcast.files import stored_scales
from narrowcast.files.arrays import Spec
from narrowcast.files.formats import PYTORCH, SAFETENSORS
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.output import Output
from narrowcast.files.io.paths import input_at
from narrowcast.files.messages import listed
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import TensorSlot, gather_slots
from narrowcast.models.config import Config
from narrowcast.models.folders import INDEX_SUFFIX, Model

Specs = Mapping[str, TensorSpec]

# What git, the hub's client and macOS keep about the old files would be untrue of the new ones.
_COPY_BYTES = 16 << 20
_NOT_COPIED = (".git", ".cache")
_MACOS_PREFIX = "._"
_OTHER_WEIGHTS = frozenset(
    [".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".gguf"]
)


class StoredLayer(Protocol):
    """A quantized weight as some scheme stores it."""

    @property
    def arrays(self) -> Mapping[str, Spec]: ...

    def slot(self, slots: Mapping[str, Slot]) -> TensorSlot: ...


@dataclass(frozen=True)
class NewFolder:
    """Each tensor stays in the shard that it came from."""

    path: Path
    model: Model
    headers: Mapping[str, Mapping[str, str]]
    """The metadata of each shard."""
    documents: Mapping[str, Config | None]
    """The JSON files that are written anew, with None for any file that is left out."""
    layers: Mapping[str, StoredLayer] = field(default_factory=dict)
    """By the name of the weight."""

    @property
    def notes(self) -> list[str]:
        copied, skipped = self._other_files()
        weights = [name for name in copied if Path(name).suffix in _OTHER_WEIGHTS]
        notes = [f"Copied {listed(weights)} without converting."] if weights else []
        return notes + ([f"Did not copy {listed(skipped)}."] if skipped else [])

    @contextlib.contextmanager
    def writing(self, specs: Specs, *, overwrite: bool) -> Iterator[Mapping[str, TensorSlot]]:
        model, others = self.model, self._other_files()[0]
        inputs = [model.path, *model.paths, *(model.path / name for name in others)]
        by_shard = self._by_shard(specs)
        documents = dict(self.documents)
        if model.index_name:
            documents[model.index_name] = self._new_index(specs, by_shard)
        # Older releases of transformers refuse a shard whose header lacks this.
        origin = {"format": "pt"} if model.format is PYTORCH else {}
        with Output(self.path, overwrite=overwrite, inputs=inputs, is_folder=True) as output:
            slots: dict[str, TensorSlot] = {}
            for home, held in by_shard.items():
                codes, parts, records = stored_scales.flatten(held, SAFETENSORS.backend.can_name)
                metadata = {**origin, **self.headers[home], **stored_scales.to_metadata(records)}
                laid_out = SAFETENSORS.lay_out(output.draft(home), codes | parts, metadata)
                slots |= gather_slots(laid_out, held, records)
            arrays = {name: slot.codes for name, slot in slots.items()}
            slots |= {name: layer.slot(arrays) for name, layer in self.layers.items()}
            for name, document in documents.items():
                if document is not None and (
                    name == model.index_name or (model.path / name).exists()
                ):
                    output.draft(name).path.write_text(json.dumps(document, indent=2) + "\n")
            copies = {name: output.draft(name) for name in others}
            output.check_replaceable()
            for name, draft in copies.items():
                with draft.path.open("wb") as copy:
                    shutil.copyfileobj(input_at(model.path / name).stream(), copy, _COPY_BYTES)
            yield slots

    def nbytes(self, specs: Specs) -> int:
        return sum(spec.nbytes for held in self._by_shard(specs).values() for spec in held.values())

    def _new_index(self, specs: Specs, by_shard: Mapping[str, Specs]) -> dict[str, Any]:
        old = self.model.index
        metadata = dict(old["metadata"]) if isinstance(old.get("metadata"), dict) else {}
        metadata["total_size"] = self.nbytes(specs)
        if "total_parameters" in metadata:
            metadata["total_parameters"] = sum(spec.codes.size for spec in specs.values())
        homes = sorted((name, home) for home, held in by_shard.items() for name in held)
        return {**old, "metadata": metadata, "weight_map": dict(homes)}

    def _by_shard(self, specs: Specs) -> dict[str, dict[str, TensorSpec]]:
        homes = {name: home for home, shard in self.model.shards.items() for name in shard.tensors}
        if scheme := self.model.scheme:
            homes = {scheme.weight_name(name): home for name, home in homes.items()} | homes
        by_shard: dict[str, dict[str, TensorSpec]] = {}
        for name, spec in specs.items():
            held = by_shard.setdefault(homes[name], {})
            if layer := self.layers.get(name):
                held |= {own: TensorSpec(array) for own, array in layer.arrays.items()}
            else:
                held[name] = spec
        return by_shard

    def _other_files(self) -> tuple[list[str], list[str]]:
        """The files to copy as they are, and the files and folders to leave behind."""
        model, names, skipped = self.model, set[str](), set[str]()
        folders = [(model.path, "")]
        for folder, prefix in folders:
            for path in folder.iterdir():
                name = prefix + path.name
                if not path.is_dir():
                    (skipped if path.name.startswith(_MACOS_PREFIX) else names).add(name)
                elif path.name in _NOT_COPIED or path.is_symlink():
                    skipped.add(name)
                else:
                    folders.append((path, f"{name}/"))
        # An index beside the one file of its name is stale, and would mislead other loaders.
        stale = {name.removesuffix(".safetensors") + INDEX_SUFFIX for name in model.shards}
        names -= {model.index_name, *model.weight_files, *self.documents}
        skipped |= names & stale
        return sorted(names - skipped), sorted(skipped)
