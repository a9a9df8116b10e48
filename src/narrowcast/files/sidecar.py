"""The scales of a format that has no room for them, in `OUT.scales.safetensors` beside it.

A fingerprint of the data file ties the two together. It depends on the bytes alone, so it survives
a copy or a git checkout. A large file is only sampled, so that opening it stays instant.
"""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files import stored_scales
from narrowcast.files.arrays import Spec, StoredArray
from narrowcast.files.formats import SAFETENSORS
from narrowcast.files.io.input import Input, LocalInput
from narrowcast.files.io.parallel import MAX_THREADS, ordered_map
from narrowcast.files.io.paths import as_remote, input_at
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.messages import about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.stored_scales import Record
from narrowcast.files.tensors import StoredTensor
from narrowcast.operand.chunk import Chunk

SUFFIX = ".scales.safetensors"
FINGERPRINT = "fingerprint"
# A header is laid out before its data exists. This has the length of a real fingerprint.
BLANK_FINGERPRINT = "0" * 64
_SAMPLES, _SAMPLE_BYTES = 64, 16 << 10


def fingerprint(file: Input) -> str:
    """SHA-256 of the size and of 64 evenly spaced samples, which cover all of a file to 1 MiB."""
    import hashlib

    digest = hashlib.sha256(file.size.to_bytes(8, "little"))
    last = max(file.size - _SAMPLE_BYTES, 0)
    peek = functools.cache(lambda at: file.peek(at, _SAMPLE_BYTES))  # A small file's are all one.
    offsets = (number * last // (_SAMPLES - 1) for number in range(_SAMPLES))
    is_local = isinstance(file, LocalInput)
    for sample in map(peek, offsets) if is_local else ordered_map(peek, offsets, MAX_THREADS):
        digest.update(sample)
    return digest.hexdigest()


def check_no_scales_are_hidden(data: Path, tensors: Mapping[str, StoredTensor]) -> None:
    """An address that is signed for one file cannot show whether its codes have scales."""
    remote = as_remote(data)
    narrow = [each.dtype for each in tensors.values() if each.dtype.bits <= 8]
    if remote is None or not narrow:
        return
    if (scales := remote.with_name(data.name + SUFFIX)).absence is PermissionError:
        raise Error(
            f"access to {scales} is denied, so these may be codes without their scales.\n"
            f"If they are plain values, give {option('from_', narrow[0].name)}."
        )


class _AbsentCodes(StoredArray):
    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        raise Error("these scales can be checked only against their codes. Name that file instead.")


@dataclass(frozen=True)
class Sidecar:
    path: Path
    records: Mapping[str, Record]
    arrays: Mapping[str, StoredArray]
    fingerprint: object

    @classmethod
    def beside(cls, data: Path) -> "Sidecar | None":
        """The file's own, if it has one. It may lie beside a link or beside what that leads to."""
        if as_remote(data):
            names = dict.fromkeys((data.name, data.name.removesuffix(".gz")))
            beside = (data.with_name(name + SUFFIX) for name in names)
            return next((cls.at(path) for path in beside if path.exists()), None)
        places = (
            data,
            str(data).removesuffix(".gz"),
            data.resolve() if data.is_symlink() else data,
        )
        for name in dict.fromkeys(f"{place}{SUFFIX}" for place in places):
            if os.path.lexists(name):
                return cls.at(Path(name))
        return None

    @classmethod
    def at(cls, path: Path) -> "Sidecar":
        with about(path):
            contents = SAFETENSORS.read(input_at(path), ReadOptions())
            records, whole = stored_scales.from_metadata(contents.metadata)
            if not records:
                raise Error("it describes no tensor, so narrowcast did not write it.")
        return cls(path, records, contents.arrays, whole.get(FINGERPRINT))

    def without_codes(self) -> dict[str, StoredTensor]:
        """The tensors, for a caller that wants only their scales."""
        stored = {name: record.in_bytes for name, record in self.records.items()}
        return {
            name: self.attach(name, _AbsentCodes(spec.shape, spec.dtype))
            for name, spec in stored.items()
        }

    def is_fresh(self, file: Input) -> bool:
        return self.fingerprint == fingerprint(file)

    def check_fresh(self, file: Input) -> None:
        if not self.is_fresh(file):
            raise Error(
                f"{file.path} has changed since {self.path.name} was written, so those scales "
                "may not be its own.\nQuantize again, or remove the scales to read the raw codes. "
                f"If it was cut short, keep the whole rows with {option('salvage', True)}."
            )

    def attach(self, name: str, codes: StoredArray) -> StoredTensor:
        record = self.records[name]
        with about(self.path):
            rows = codes.matrix[0]
            if not record.codes.shape or codes.nbytes >= record.in_bytes.nbytes:
                return record.attach(codes, self.arrays)
            # Some rows were salvaged. Attach the scales as to all of them, and then crop.
            whole = Spec((record.codes.shape[0], *codes.shape[1:]), codes.dtype)
            tensor = record.attach(codes.seen_as(whole.shape, whole.dtype), self.arrays)
            return tensor.cropped(range(rows))
