"""Every place in which a checkpoint says that it is quantized: read, and then kept true.

Loaders trust these markers over the arrays. One that outlives the codes makes them take values
for codes, and look for scales that are gone.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.strict_json import parse_object
from narrowcast.models.config import Config, quantizations_in, values_in, with_quantizations
from narrowcast.models.folders import CONFIG, Checkpoint, Model, read_json
from narrowcast.models.layers import EXPERTS, check_experts_are_whole, head_names
from narrowcast.models.schemes.scheme import Scheme, unknown

_HEADER_SETTINGS = "quantization_config"
# The method that each file stands for, where it names none.
_SETTINGS_FILES = {
    "hf_quant_config.json": "modelopt",
    "quantize_config.json": "gptq",
    "quant_config.json": None,
    "quantization_config.json": None,
    "quant_model_description.json": "modelslim",
}
# llm-compressor's account of how it quantized the model.
_RECIPE = "recipe.yaml"
_TELLING_KEY = re.compile("quant|convrot|rotat|hadamard|packed|packing", re.IGNORECASE)
_HARMLESS_LABEL = re.compile(r"(fp8|float8|int8|e4m3(fn)?|e5m2|scaled|false|[ _-])*", re.IGNORECASE)


def declared(checkpoint: Checkpoint) -> dict[str, Config]:
    """The quantization settings, by where they stand."""
    folder = checkpoint.paths[0].parent
    config = checkpoint.config if isinstance(checkpoint, Model) else _read_beside(folder)
    found: dict[str, Config] = {}
    for number, settings in enumerate(quantizations_in(config)):
        found[f"part {number} of {CONFIG}" if number else CONFIG] = _flat(settings)
    for name, whole in _settings_files(folder).items():
        implied = _SETTINGS_FILES[name] or found.get(CONFIG, {}).get("quant_method")
        found[name] = {"quant_method": implied, **_flat(whole)}
    for header in (header for header in checkpoint.headers if _HEADER_SETTINGS in header):
        found["the header"] = _flat(parse_object(_HEADER_SETTINGS, header[_HEADER_SETTINGS]))
    return found


def check_headers(scheme: Scheme) -> None:
    """Metadata that speaks of the quantization must be the scheme's own, or a mere label."""
    for header in scheme.headers:
        for key in filter(_TELLING_KEY.search, header):
            is_label = key.endswith("_by") or _HARMLESS_LABEL.fullmatch(header[key])
            if not is_label and key not in (_HEADER_SETTINGS, *scheme.header_keys):
                raise unknown(f"{key!r} set to {header[key]!r:.80} in the header")


@dataclass(frozen=True)
class Remainder:
    """What is left of a checkpoint's quantization after a run, and the markers that say so."""

    scheme: Scheme
    quantized: Sequence[str]
    """The weights that keep their codes."""
    plain: Sequence[str]
    """All other matrices, or none if no weight was dequantized."""
    config: Config

    def true_header(self, header: Mapping[str, str]) -> dict[str, str]:
        if not self.quantized:
            return {key: text for key, text in header.items() if not _TELLING_KEY.search(key)}
        true = self.scheme.true_header(header, self.quantized)
        if _HEADER_SETTINGS in true:
            true[_HEADER_SETTINGS] = json.dumps(self._true(json.loads(true[_HEADER_SETTINGS])))
        return true

    def true_files(self, model: Model) -> dict[str, Config | None]:
        """The new content of config.json and the other markers, with None for those that go."""
        files = {name: self._true(whole) for name, whole in _settings_files(model.path).items()}
        if not self.quantized and quantizations_in(model.config):
            files[_RECIPE] = None
        return {**files, CONFIG: with_quantizations(model.config, self._true)}

    def _true(self, settings: Config) -> Config | None:
        if not self.quantized or not self.plain:
            return settings if self.quantized else None
        if not self.scheme.skip_lists:
            raise Error(
                f"A {self.scheme.title} model cannot list layers that are not quantized, so it is "
                f"dequantized whole. Leave out {option('include')} and {option('exclude')}."
            )
        layers = self._plain_layers()
        if isinstance(inner := settings.get("quantization"), dict):
            return {**settings, "quantization": _listing(inner, ["exclude_modules"], layers)}
        return _listing(settings, self.scheme.skip_lists, layers)

    def _plain_layers(self) -> list[str]:
        """The list must be whole, since transformers drops its default skips once there is one."""
        weights = [name for name in self.plain if name.endswith(".weight") or EXPERTS.match(name)]
        check_experts_are_whole(self.quantized, weights)
        blocks = {found[0]: None for name in weights if (found := EXPERTS.match(name))}
        # A head that is tied to the embeddings has no tensor of its own.
        is_tied = any(
            values_in(self.config, "tie_word_embeddings") or ["model_type" in self.config]
        )
        stored = [f".{name}" for name in (*weights, *self.quantized)]
        heads = [
            head
            for head in head_names(self.config)
            if is_tied and not any(name.endswith(f".{head}.weight") for name in stored)
        ]
        return [*(name.rpartition(".")[0] for name in weights), *blocks, *heads]


def _listing(settings: Config, keys: Sequence[str], layers: Sequence[str]) -> Config:
    lists = [settings[key] for key in keys if isinstance(settings.get(key), list)]
    names = dict.fromkeys(str(name) for each in (*lists, layers) for name in each)
    return {**settings, **{key: list(names) for key in keys}}


def _flat(settings: Config) -> Config:
    """ModelOpt nests its settings, and may leave out its name."""
    flat = dict(settings)
    if isinstance(flat.get("quantization"), dict):
        flat |= flat.pop("quantization")
    return {"quant_method": "modelopt", **flat} if "quant_algo" in flat else flat


def _settings_files(folder: Path) -> dict[str, Config]:
    return {name: read_json(folder / name) for name in _SETTINGS_FILES if (folder / name).is_file()}


def _read_beside(folder: Path) -> Config:
    """Beside a lone file, config.json may be another program's, and need not even be JSON."""
    return read_json(folder / CONFIG, only_with=b"quant") if (folder / CONFIG).is_file() else {}
