"""Folders that are one table: those of Hugging Face's `save_to_disk`, and partitioned ones."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from narrowcast.errors import Error
from narrowcast.files.columns.table import are_integers
from narrowcast.files.io.paths import input_at
from narrowcast.files.messages import about, listed
from narrowcast.files.strict_json import parse_object

_SPLITS, _STATE = "dataset_dict.json", "state.json"
_PARTITION = re.compile(r"([^=]+)=(.*)")
_SPLIT_SHARD = re.compile(r"(train|validation|test)-\d+-of-")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# What Spark and Dask leave beside their shards.
_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")


def saved_dataset(folder: Path) -> list[Path] | None:
    """The files of a Hugging Face dataset, in its own order. None for any other folder."""
    if (folder / _SPLITS).is_file():
        splits = [folder / name for name in _listed_in(folder / _SPLITS, "splits")]
        if len(splits) != 1:
            raise Error(
                f"{folder} holds the splits {listed(each.name for each in splits)}. "
                f"Name the folder of one, as in {splits[0]}."
            )
        folder = splits[0]
    if not ((folder / _STATE).is_file() and (folder / "dataset_info.json").is_file()):
        return None
    return [folder / name for name in _listed_in(folder / _STATE, "_data_files", "filename")]


def check_one_split(folder: Path, shards: Sequence[Path]) -> None:
    """The Hub keeps the shards of all splits in one folder, and a base must not hold its tests."""
    found = {match[1]: path for path in shards if (match := _SPLIT_SHARD.match(path.name))}
    if len(found) > 1:
        first = "train" if "train" in found else min(found)
        pattern = found[first].with_name(f"{first}-*{found[first].suffix}")
        raise Error(
            f"{folder} holds the splits {listed(sorted(found))}. "
            f"Pick one with a quoted pattern, as in '{pattern}'."
        )


def _listed_in(path: Path, key: str, inner_key: str = "") -> list[str]:
    with about(path):
        found = parse_object("it", input_at(path).stream().read()).get(key)
        entries = found if isinstance(found, list) else []
        names = [each.get(inner_key) if isinstance(each, dict) else each for each in entries]
        if not names or not all(
            isinstance(name, str) and Path(name).name == name for name in names
        ):
            raise Error(f"{key!r} must list names within its folder.")
    return list(map(str, names))


def entries_of(folder: Path) -> list[Path]:
    """What a folder holds, with the contents of each folder named like lang=en in its place."""
    entries = []
    for path in folder.iterdir():
        if path.is_dir() and _PARTITION.fullmatch(path.name):
            entries += entries_of(path)
        elif not path.name.startswith(".") and path.name not in _MARKERS:
            entries.append(path)
    return entries


def partitions(given: Path, shards: Sequence[Path]) -> list[dict[str, Any]]:
    """For each shard of a folder or a pattern, the columns that its folders' names give.

    >>> partitions(Path("set"), [Path("set/year=2020/lang=pt%2FBR/0.parquet")])
    [{'year': 2020, 'lang': 'pt/BR'}]
    """
    from urllib.parse import unquote

    wild = (at for at, part in enumerate(given.parts) if re.search(r"[*?[]", part))
    depth = len(given.parts) if given.is_dir() else next(wild, len(given.parts))
    found: list[dict[str, Any]] = []
    for shard in shards:
        pairs = filter(None, map(_PARTITION.fullmatch, shard.parent.parts[depth:]))
        found.append({unquote(pair[1]): unquote(pair[2]) for pair in pairs})
    keys = dict.fromkeys(key for each in found for key in each)
    columns = {}
    for key in keys:
        texts = [each.get(key, _NULL_PARTITION) for each in found]
        kind = int if are_integers(set(texts) - {_NULL_PARTITION}) else str
        columns[key] = [None if text == _NULL_PARTITION else kind(text) for text in texts]
    return [{key: columns[key][at] for key in keys} for at in range(len(shards))]
