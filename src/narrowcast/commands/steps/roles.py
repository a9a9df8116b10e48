"""What each array of a file is for. Options act on vectors and weights, and the rest is copied.

No format records this, so it is told from names, types and shapes. `include` overrules it.
"""

import dataclasses
import enum
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from narrowcast.advice import option
from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.files.columns.table import ID_NAME
from narrowcast.files.derived import JoinedArray
from narrowcast.files.formats import GROUND_TRUTH
from narrowcast.files.messages import Loss, listed
from narrowcast.files.read_options import ReadOptions, matches
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor

# The names of ann-benchmarks come first, and those of Faiss last.
BASES = ("train", "base", "xb")
QUERIES = ("test", "query", "queries", "xq")
NEIGHBORS = ("neighbors", "neighbours", "knns", "groundtruth", "ground_truth", "gt", "I")
DISTANCES = ("distances", "dists", "D")
# Floats named `mask` or `tokens` are often a model's weights.
_FLOAT_ID_NAME = re.compile(r"(^|[_./])(ids?|idx|indices|labels?)$", re.IGNORECASE)
_WEIGHT_NAME = re.compile(r"weight|kernel|(^|[_./])w\d*$", re.IGNORECASE)


class Role(enum.Enum):
    VALUES = enum.auto()
    """Vectors or weights."""
    FLOAT32_WEIGHTS = enum.auto()
    """What a model of narrower weights keeps in float32 on purpose, such as a router's bias."""
    IDS = enum.auto()
    """Also labels, counts and masks: whole numbers that must not change."""
    PAYLOAD = enum.auto()
    """A number that goes with each vector, such as a price."""
    TRUTH = enum.auto()
    """Each query's nearest neighbors, or its distances from them."""

    @property
    def has_values(self) -> bool:
        return self in (Role.VALUES, Role.FLOAT32_WEIGHTS)


def roles_of(source: Source, reading: ReadOptions) -> dict[str, Role]:
    """The role of each picked array."""
    found = _apparent_roles(source)
    roles = {name: found[name] for name in source.picked}
    has_values = Role.VALUES in roles.values()
    for pattern in reading.include:
        matched = [name for name in roles if matches(name, pattern)]
        # A pattern that matches no vectors or weights can only mean the others.
        if all(found[name] is not Role.VALUES for name in matched):
            for name in matched:
                if source.picked[name].is_real or (name == pattern and not has_values):
                    roles[name] = Role.VALUES
    return roles


def _apparent_roles(source: Source) -> dict[str, Role]:
    tensors = source.tensors
    if len(tensors) == 1:
        return {name: _role_alone(name, each) for name, each in tensors.items()}
    roles = dict.fromkeys(_truth_in(tensors), Role.TRUTH)
    reals = {name: each for name, each in tensors.items() if name not in roles and _is_real(each)}
    vectors = {
        name: each
        for name, each in tensors.items()
        if name not in roles and _may_be_vectors(name, each, source)
    }
    is_model = any(map(_WEIGHT_NAME.search, vectors)) or any("bias" in name for name in tensors)
    if source.format.is_table or not is_model:
        rows = {each.shape[0] for each in vectors.values()}
        columns = (name for name, each in reals.items() if _is_column(each, rows))
        roles |= dict.fromkeys(columns, Role.PAYLOAD)
        ids = [name for name in reals if _FLOAT_ID_NAME.search(name)]
        if vectors.keys() - ids:
            roles |= dict.fromkeys(ids, Role.PAYLOAD)
    if not (vectors and (source.format.is_table or base_of(tensors))):
        roles = dict.fromkeys(_kept_in_float32(reals), Role.FLOAT32_WEIGHTS) | roles
    # Integers are the vectors only where no floats are.
    values = {name for name in reals if roles.get(name) is not Role.PAYLOAD} or vectors
    return {name: roles.get(name, Role.VALUES if name in values else Role.IDS) for name in tensors}


def _truth_in(tensors: Mapping[str, StoredTensor]) -> list[str]:
    """The other names mean other things too, except beside a base or queries."""
    if any(name in tensors for name in (*BASES, *QUERIES)):
        return [name for name in (*NEIGHBORS, *DISTANCES) if name in tensors]
    return [name for name in GROUND_TRUTH if name in tensors and len(tensors[name].shape) == 2]


def _role_alone(name: str, tensor: StoredTensor) -> Role:
    is_ids = not _is_real(tensor) and (name in NEIGHBORS or ID_NAME.search(name))
    return Role.IDS if is_ids else Role.VALUES


def _is_real(tensor: StoredTensor) -> bool:
    return tensor.dtype.is_float or not tensor.is_plain


def _may_be_vectors(name: str, tensor: StoredTensor, source: Source) -> bool:
    if tensor.codes.matrix[1] == 1:
        return False
    if _is_real(tensor) or name in (*BASES, *QUERIES):
        return True
    is_likely = tensor.dtype.bits <= 16 or name == source.default
    return tensor.dtype.is_integer and is_likely and not ID_NAME.search(name)


def _is_column(tensor: StoredTensor, rows: Collection[int]) -> bool:
    return bool(tensor.shape) and tensor.shape[0] in rows and tensor.codes.matrix[1] == 1


def _kept_in_float32(reals: Mapping[str, StoredTensor]) -> list[str]:
    wide = [name for name, each in reals.items() if each.is_plain and each.dtype is FLOAT32]
    narrow_bytes = sum(each.codes.nbytes for each in reals.values() if each.dtype.bits == 16)
    is_quantized = any(each.originals for each in reals.values())
    is_narrow = is_quantized or narrow_bytes > sum(reals[name].codes.nbytes for name in wide)
    return wide if is_narrow else []


def base_of(names: Collection[str]) -> str | None:
    """The name of the base vectors, if these arrays are a base and its queries."""
    has_queries = any(name in names for name in QUERIES)
    return next((name for name in BASES if name in names and has_queries), None)


def copied_note(names: Collection[str]) -> str:
    return f"Copied {listed(names, 3)} unchanged. To change one, name it in {option('include')}."


def no_values_error(source: Source) -> Error:
    return Error(
        f"{source.path} has no vectors, and no weights of rank 2 or more, among "
        f"{listed(source.picked) or 'its arrays'}. To change another, name it in "
        f"{option('include')}."
    )


def without_stale_truth(
    source: Source, reading: ReadOptions, normalize: bool, bias: Any = None, scale: Any = None
) -> Source:
    """Leave out, and name, the ground truth that the vectors will no longer bear out.

    Rounding and quantizing leave it true, since it is what their loss is measured against.
    """
    truth = _truth_in(source.tensors)
    roles = _apparent_roles(source) if truth else {}
    vectors = [name for name, role in roles.items() if role.has_values]
    if not vectors or truth == vectors:
        return source
    changed = [name for name in vectors if name in source.picked]
    metric = source.metadata.get("distance", "")
    is_angular, is_computed = metric in ("angular", "cosine"), bias is not None or scale is not None
    is_order_kept = not changed or (
        reading.columns is None
        and (is_angular or not normalize)
        and (bias is None or (metric == "euclidean" and not np.ndim(bias)))
        and (scale is None or (not np.ndim(scale) and scale != 0))
        and (changed == vectors or not is_computed)
    )
    stale = truth
    if is_order_kept and not _moves_rows(source, vectors, truth, reading):
        stale = [name for name in truth if name in DISTANCES]
        if not (stale and changed and is_computed) or is_angular:
            return source
    tensors, picked = (
        {name: each for name, each in group.items() if name not in stale}
        for group in (source.tensors, source.picked)
    )
    note = Loss(f"Left out {listed(stale)}: that ground truth does not hold for the new vectors.")
    return dataclasses.replace(source, tensors=tensors, picked=picked).noting(note)


def _moves_rows(source: Source, vectors: list[str], truth: list[str], reading: ReadOptions) -> bool:
    """Whether ids now count other rows of the base, or rows of truth belong to other queries."""
    bases = [name for name in vectors if name not in QUERIES]
    if any(isinstance(source.tensors[name].codes, JoinedArray) for name in bases):
        return True
    if reading.shape is None and reading.rows in (None, slice(None), slice(0, None)):
        return False
    for_queries = {name in source.picked for name in (*vectors, *truth) if name not in bases}
    return any(name in source.picked for name in bases) or len(for_queries) > 1
