"""`recall_files`: how many of the true neighbours a search found."""

import contextlib

from narrowcast.commands.opening import open_source
from narrowcast.commands.steps.roles import BASES, DISTANCES, NEIGHBORS
from narrowcast.errors import Error
from narrowcast.files.formats import DISKANN, GROUND_TRUTH, TEXT, FileName
from narrowcast.files.io.paths import as_path
from narrowcast.files.messages import listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import PathLike
from narrowcast.files.tensors import StoredTensor
from narrowcast.search.recall import Answers, Recall, recall_of
from narrowcast.walk.transfer import real_values


def recall_files(found: PathLike, truth: PathLike, *, k: int | None = None) -> Recall:
    """Measure the recall at `k` of a file of ids, as `recall` does."""
    return recall_of(read_answers(found), read_answers(truth), k)


def read_answers(path: PathLike) -> Answers:
    """A file's ids, with their distances and the size of their base if it has those."""
    path = as_path(path)
    format = None if path.is_dir() else FileName.of(path).format
    if format is DISKANN:
        tensors = _diskann_arrays(path)
    else:
        options = ReadOptions.of(from_="int64" if format is TEXT else None)
        tensors = dict(open_source(path, options).tensors)
    ids = next((tensors[each] for each in (*NEIGHBORS, "ids", "labels") if each in tensors), None)
    if ids is None and len(tensors) != 1:
        raise Error(f"{path} holds {listed(tensors)}, but no array of ids named 'neighbors'.")
    distances = next((tensors[each] for each in DISTANCES if each in tensors), None)
    base = next((tensors[each] for each in BASES if each in tensors), None)
    return Answers(
        str(path),
        real_values((ids or next(iter(tensors.values()))).load()),
        real_values(distances.load()) if ids and distances else None,
        base.shape[0] if base and base.shape else None,
    )


def _diskann_arrays(path: PathLike) -> dict[str, StoredTensor]:
    """Such a file is read as ground truth only if its arrays are asked for by name."""
    with contextlib.suppress(Error):
        return dict(open_source(path, ReadOptions(names=GROUND_TRUTH)).tensors)
    return dict(open_source(path, ReadOptions(names=GROUND_TRUTH[:1])).tensors)
