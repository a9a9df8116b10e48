"""How a quantized tensor is stored as plain arrays and a line of metadata, and read back.

Users keep these files, so this is a public format: docs/file-formats.md defines it, and a test pins
its bytes. A reader refuses a later version, and ignores keys that it does not know. So a file says
version 2 only if a reader of version 1 would misread it: for a centre, or for padded binary rows.
"""

import json
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from narrowcast.block_types import BlockType, stored_dtype
from narrowcast.dtypes import BINARY, FLOAT32, FLOAT64, UINT8
from narrowcast.errors import Error
from narrowcast.files.arrays import Spec, StoredArray, checked_shape
from narrowcast.files.checked_scales import with_checked_scales
from narrowcast.files.messages import about
from narrowcast.files.padded_bits import PaddedBits, padded
from narrowcast.files.strict_json import is_list_of_counts, parse_object
from narrowcast.files.tensors import StoredTensor, TensorSpec
from narrowcast.layout import Shape
from narrowcast.operand.form import Block, Scaling, grid_shape
from narrowcast.tensor.coding import NO_PREPROCESSING, Preprocessing

KEY = "narrowcast"
VERSIONS = (1, 2)
PARTS = ("scale", "zero_point", "global_scale")


class Record(NamedTuple):
    """What the metadata says of one tensor. `parts` names the array that holds each part."""

    codes: Spec
    block: Block | None = None
    parts: Mapping[str, str] = MappingProxyType({})
    recipe: str | None = None
    preprocessing: Preprocessing = NO_PREPROCESSING
    center: str | None = None
    """The name of the array that holds the mean row."""
    is_padded: bool = False

    @property
    def in_bytes(self) -> Spec:
        return padded(self.codes) if self.is_padded else in_bytes(self.codes)

    @classmethod
    def of(cls, name: str, spec: TensorSpec, *, is_named: bool = True) -> "Record":
        """`is_named` says that the file knows the codes' type, and not only their bytes."""
        block = spec.scaling.block if spec.scaling else None
        parts = {part: f"{name}_{part}" for part in PARTS if getattr(spec.scaling, part, None)}
        center = f"{name}_center" if spec.center else None
        is_padded = not is_named and _has_ragged_bits(spec.codes)
        return cls(spec.codes, block, parts, spec.recipe, spec.preprocessing, center, is_padded)

    def attach(self, codes: StoredArray, arrays: Mapping[str, StoredArray]) -> StoredTensor:
        """The tensor whose codes are the bytes of `codes`, and whose parts are among `arrays`."""
        stored = self.in_bytes
        if codes.dtype not in (self.codes.dtype, stored.dtype) or codes.nbytes != stored.nbytes:
            raise Error(f"the metadata says {self.codes}, but the codes are {codes}.")
        scaling = None
        if self.block is not None:
            grid = grid_shape(self.codes.shape, self.block)
            parts = {part: _checked_part(name, arrays, grid) for part, name in self.parts.items()}
            scaling = Scaling(self.block, **parts)
        if self.is_padded:
            codes = PaddedBits(self.codes.shape, BINARY, codes.seen_as(stored.shape, UINT8))
        codes = codes.seen_as(self.codes.shape, self.codes.dtype)
        center = None if self.center is None else _checked_center(self.center, arrays, codes.shape)
        tensor = StoredTensor(codes, scaling, self.recipe, self.preprocessing, center)
        return with_checked_scales(tensor, self.parts.get("scale", ""))


def _has_ragged_bits(spec: Spec) -> bool:
    return spec.dtype is BINARY and len(spec.shape) > 1 and spec.shape[-1] % 8 != 0


def in_bytes(spec: Spec) -> Spec:
    """Packed codes as uint8: row by row if each row is whole bytes, and else in one run."""
    if not spec.dtype.is_packed:
        return spec
    if spec.shape and spec.dtype.nbits(spec.shape[-1]) % 8 == 0:
        return Spec((*spec.shape[:-1], spec.dtype.nbytes(spec.shape[-1])), UINT8)
    return Spec((spec.nbytes,), UINT8)


def flatten(
    specs: Mapping[str, TensorSpec], can_name: Callable[[Spec], bool]
) -> tuple[dict[str, Spec], dict[str, Spec], dict[str, Record]]:
    """The arrays of codes, the arrays of scales, and a record for each tensor that needs one."""
    codes, parts, records = {}, {}, {}
    for name, spec in specs.items():
        record = Record.of(name, spec, is_named=(is_named := can_name(spec.codes)))
        codes[name] = spec.codes if is_named else record.in_bytes
        if spec.scaling or spec.recipe or spec.center or codes[name].dtype is not spec.codes.dtype:
            if isinstance(spec.codes.dtype, BlockType) and not spec.codes.dtype.fields:
                raise Error(f"only GGUF can hold {spec.codes.dtype}. Convert {name!r} to floats.")
            records[name] = record
            beside = {**record.parts, "center": record.center} if record.center else record.parts
            for part, part_name in beside.items():
                if part_name in specs or part_name in parts:
                    raise Error(
                        f"the {part} of {name!r} needs the name {part_name!r}, which is taken."
                    )
                parts[part_name] = getattr(spec if part == "center" else spec.scaling, part)
    return codes, parts, records


def to_metadata(records: Mapping[str, Record], **more: str) -> dict[str, str]:
    if not records:
        return {}
    tensors = {name: _fields(record) for name, record in records.items()}
    version = 2 if any(each.center or each.is_padded for each in records.values()) else 1
    whole = {"version": version, **more, "tensors": tensors}
    return {KEY: json.dumps(whole, separators=(",", ":"), check_circular=False)}


def _fields(record: Record) -> dict[str, object]:
    fields = {
        "dtype": record.codes.dtype.name,
        "shape": record.codes.shape,
        "block": record.block,
        **record.parts,
        "recipe": record.recipe,
        "normalized": record.preprocessing.is_normalized or None,
        "columns": record.preprocessing.columns,
        "center": record.center,
        "padded": record.is_padded or None,
    }
    return {key: value for key, value in fields.items() if value is not None}


def from_metadata(metadata: Mapping[str, str]) -> tuple[dict[str, Record], dict[str, Any]]:
    """The records, and the whole of the object that holds them."""
    if KEY not in metadata:
        return {}, {}
    whole = parse_object(f"the {KEY} metadata", str(metadata[KEY]))
    if whole.get("version") not in VERSIONS:
        raise Error(
            f"its scales are stored in format version {whole.get('version')!r}, but this "
            f"narrowcast reads versions up to {VERSIONS[-1]}. Upgrade narrowcast."
        )
    if not isinstance(whole.get("tensors"), dict):
        raise Error(f"the {KEY} metadata must list its tensors.")
    records = {}
    for name, fields in whole["tensors"].items():
        with about(f"the metadata of {name!r}"):
            records[name] = _record(fields)
    return records, whole


def attach_all(
    arrays: Mapping[str, StoredArray], records: Mapping[str, Record]
) -> dict[str, StoredTensor]:
    """Gather a file's arrays into tensors."""
    parts = {
        name for record in records.values() for name in (*record.parts.values(), record.center)
    }
    tensors = {name: StoredTensor(array) for name, array in arrays.items() if name not in parts}
    for name in records.keys() & tensors.keys():
        with about(f"the tensor {name!r}"):
            tensors[name] = records[name].attach(arrays[name], arrays)
    return tensors


def _record(fields: object) -> Record:
    if not isinstance(fields, dict) or not is_list_of_counts(fields.get("shape")):
        raise Error("it must have a dtype and a shape.")
    codes = Spec(checked_shape(fields["shape"]), stored_dtype(fields.get("dtype")))
    parts = {part: str(fields[part]) for part in PARTS if part in fields}
    block, recipe = fields.get("block"), fields.get("recipe")
    if isinstance(codes.dtype, BlockType):
        codes.dtype.check_shape(codes.shape)
        if block is not None or parts or codes.dtype.codebook:
            raise Error(f"{codes.dtype} holds its own scales, so it can have no others.")
    if block is not None or parts:
        is_list = isinstance(block, list) and len(block) == len(codes.shape)
        if not is_list or not all(map(_is_side, block or ())) or "scale" not in parts:
            raise Error(f"it must name a scale and give a block size for each axis of {codes}.")
        block = tuple(block or ())
    center, is_padded = fields.get("center"), fields.get("padded") is True
    if center is not None and not (codes.shape and (parts or codes.dtype is BINARY)):
        raise Error(f"only binary or scaled codes can have a center, but these are {codes}.")
    if is_padded and not _has_ragged_bits(codes):
        raise Error(f"only binary rows that end within a byte are padded, but these are {codes}.")
    done = Preprocessing(fields.get("normalized") is True, _columns(fields.get("columns"), codes))
    center = None if center is None else str(center)
    return Record(codes, block, parts, recipe and str(recipe), done, center, is_padded)


def _columns(given: Any, codes: Spec) -> tuple[int, int, int] | None:
    if given is None:
        return None
    if is_list_of_counts(given) and len(given) == 3:
        start, stop, width = given
        if stop <= width and (stop - start,) == codes.shape[-1:]:
            return start, stop, width
    raise Error(f"its columns must be the start, the stop and the former width of {codes}.")


def _checked_center(name: str, arrays: Mapping[str, StoredArray], shape: Shape) -> StoredArray:
    if name not in arrays:
        raise Error(f"its {name!r} is missing, so its codes cannot be decoded.")
    center = arrays[name]
    sizes = zip(center.shape[::-1], shape[::-1], strict=False)
    fits = 0 < len(center.shape) <= len(shape) and all(own in (1, size) for own, size in sizes)
    if not fits or center.dtype not in (FLOAT32, FLOAT64):
        raise Error(f"{name!r} must be float32 or float64 of shape {shape[1:]}, but is {center}.")
    return center


def _is_side(side: object) -> bool:
    return side is None or (type(side) is int and 0 < side < 2**56)


def _checked_part(name: str, arrays: Mapping[str, StoredArray], grid: Shape) -> StoredArray:
    if name not in arrays:
        raise Error(f"its {name!r} is missing, so its codes cannot be decoded.")
    part = arrays[name]
    if part.dtype.is_packed or part.dtype.kind == "bool" or part.shape not in ((), grid):
        raise Error(f"{name!r} must be unpacked numbers of shape {grid}, but is {part}.")
    return part
