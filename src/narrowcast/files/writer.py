"""Writing a file: each tensor gets a slot, and the file appears once all have been filled."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from narrowcast.dtypes import BINARY, INT32, UINT8, DType
from narrowcast.errors import Error
from narrowcast.files import sidecar, stored_scales
from narrowcast.files.arrays import DenseArray, Spec, checked_shape
from narrowcast.files.columns.table import Carried
from narrowcast.files.formats import DISKANN, GROUND_TRUTH, SAFETENSORS, FileName, Format, Metadata
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.io.input import InputFile
from narrowcast.files.io.output import Output
from narrowcast.files.io.paths import check_local
from narrowcast.files.io.progress import Meter, Progress
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.messages import about, listed
from narrowcast.files.metadata import all_as_text
from narrowcast.files.padded_bits import PaddedSlot, padded
from narrowcast.files.stored_scales import Record
from narrowcast.files.tensors import TensorSpec
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Scaling


class TensorSlot(NamedTuple):
    codes: Slot
    scaling: Scaling[Slot] | None = None
    center: Slot | None = None

    @property
    def parts(self) -> list[Slot]:
        scales = self.scaling.parts if self.scaling else ()
        return [self.codes, *scales, *filter(None, [self.center])]


@contextlib.contextmanager
def writing(
    path: Path,
    specs: Mapping[str, TensorSpec],
    metadata: Metadata = MappingProxyType({}),
    *,
    overwrite: bool = False,
    inputs: Iterable[Path] = (),
    progress: Progress | None = None,
    name: FileName | None = None,
    carried: Carried | None = None,
) -> Iterator[Mapping[str, TensorSlot]]:
    """Lay out a file in the format of `name` or of its suffix. The caller fills every slot."""
    name = name or output_name(path)
    format = name.format
    if not format.has_typed_metadata:
        whole = {key: each for key, each in metadata.items() if type(each) is int}
        metadata = all_as_text(metadata) | (whole if format.has_integer_metadata else {})
    with about(path):
        _check_specs(name, specs)
        codes, parts, records = stored_scales.flatten(specs, format.backend.can_name)
    with Output(path, overwrite=overwrite, inputs=inputs) as output, contextlib.ExitStack() as last:
        draft, slots = dataclasses.replace(output.draft(), suffix=name.suffix), dict[str, Slot]()
        sidecar_name = output.destination.name + sidecar.SUFFIX
        if format.has_room_for_scales:
            codes, metadata = codes | parts, {**metadata, **stored_scales.to_metadata(records)}
        elif records:
            slots |= last.enter_context(_sidecar(output.draft(sidecar_name), draft, parts, records))
        else:
            output.retire(sidecar_name)
        output.check_replaceable()
        with about(path):
            if format.is_exported:
                slots |= last.enter_context(
                    _staged(format, draft, output.temporary(), codes, metadata, carried, progress)
                )
            else:
                slots |= format.lay_out(draft, codes, metadata)
        yield gather_slots(slots, specs, records)


def output_name(path: Path, format: str | None = None, keyword: str | None = None) -> FileName:
    check_local(path)
    name = FileName.of(path, format, keyword)
    if name.is_gzipped:
        raise Error(f"{path}: narrowcast reads gzipped files but writes none. Leave .gz out.")
    return name


def is_ground_truth(name: FileName, names: Iterable[str]) -> bool:
    """Whether arrays of these names go together into one DiskANN file."""
    takes_ids = name.format is DISKANN and name.dtype in (None, INT32)
    return takes_ids and sorted(names) == sorted(GROUND_TRUTH)


def suits_suffix(dtype: DType, name: FileName) -> bool:
    """Whether a reader that trusts the suffix would get values of `dtype` right."""
    return name.dtype in (None, dtype, UINT8 if dtype is BINARY else None)


def gather_slots(
    slots: Mapping[str, Slot], specs: Mapping[str, TensorSpec], records: Mapping[str, Record]
) -> dict[str, TensorSlot]:
    gathered = {}
    for name, spec in specs.items():
        parts = (
            {part: slots[each] for part, each in records[name].parts.items()}
            if spec.scaling
            else {}
        )
        scaling = Scaling(spec.scaling.block, **parts) if spec.scaling else None
        # The file may know packed codes only as bytes.
        codes, record = slots[name], records.get(name)
        if codes.spec is not spec.codes:
            codes = dataclasses.replace(codes, spec=spec.codes)
        if record and record.is_padded:
            stored = dataclasses.replace(codes, spec=padded(spec.codes))
            codes = PaddedSlot(codes.draft, codes.offset, spec.codes, stored)
        center = slots[record.center] if record and record.center else None
        gathered[name] = TensorSlot(codes, scaling, center)
    return gathered


def _check_specs(name: FileName, specs: Mapping[str, TensorSpec]) -> None:
    format, is_pair = name.format, is_ground_truth(name, specs)
    if not format.has_names and len(specs) != 1 and not is_pair:
        raise Error(
            f"the {format.title} format holds one array, but there are {listed(specs) or 'none'}. "
            "Pick one, or write .safetensors, .npz or .hdf5."
        )
    for spec in dict.fromkeys(each.codes for each in specs.values()):  # Many are one object.
        checked_shape(spec.shape)
        if not is_pair and not suits_suffix(spec.dtype, name):
            raise Error(
                f"a {name.suffix} file holds {name.dtype}, not {spec.dtype}. "
                "Use that type's own suffix, or .bin or .safetensors, which take any."
            )
        if spec.dtype.is_block and not format.has_room_for_scales:
            raise Error(f"the {format.title} format cannot hold {spec.dtype}. Write .safetensors.")
        lacks_table = spec.dtype.codebook and not format.has_room_for_scales
        if lacks_table or not format.holds(UINT8 if spec.dtype is BINARY else spec.dtype):
            raise Error(f"the {format.title} format cannot name {spec.dtype}. Write .safetensors.")


@contextlib.contextmanager
def _sidecar(
    draft: Draft, data: Draft, parts: Mapping[str, Spec], records: Mapping[str, Record]
) -> Iterator[Mapping[str, Slot]]:
    def lay_out(fingerprint: str) -> Mapping[str, Slot]:
        metadata = stored_scales.to_metadata(records, **{sidecar.FINGERPRINT: fingerprint})
        return SAFETENSORS.lay_out(draft, parts, metadata)

    yield lay_out(sidecar.BLANK_FINGERPRINT)
    lay_out(sidecar.fingerprint(InputFile(data.path)))


@dataclass(frozen=True, eq=False, kw_only=True)
class _StagedArray(DenseArray):
    meter: Meter

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        super().read_into(chunk, out, scratch)
        self.meter.advance(len(out))


@contextlib.contextmanager
def _staged(
    format: Format,
    draft: Draft,
    stage: Draft,
    specs: Mapping[str, Spec],
    metadata: Mapping[str, str],
    carried: Carried | None,
    progress: Progress | None,
) -> Iterator[Mapping[str, Slot]]:
    """Slots in a plain temporary file, from which a format that is written in order is made."""
    format.backend.check(specs)
    if export_table := format.backend.export_table:
        from narrowcast.files.columns.new_table import NewTable, check_columns

        check_columns(specs, carried)
    slots = stage.lay_out(b"", specs)
    yield slots
    file = InputFile(stage.path)
    meter = Meter(progress, f"Writing {format.title}", file.size)
    arrays = {
        name: _StagedArray(slot.spec.shape, slot.spec.dtype, file, slot.offset, meter=meter)
        for name, slot in slots.items()
    }
    if export_table:
        export_table(draft, NewTable(arrays, carried))
    else:
        format.export(draft, arrays, metadata)
