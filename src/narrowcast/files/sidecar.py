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
from narrowcast.files.io.input import Input, InputFile
from narrowcast.files.messages import about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.stored_scales import Record
from narrowcast.files.tensors import StoredTensor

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
    peek = functools.cache(file.peek)  # A small file's samples are all the same.
    for number in range(_SAMPLES):
        digest.update(peek(number * last // (_SAMPLES - 1), _SAMPLE_BYTES))
    return digest.hexdigest()


@dataclass(frozen=True)
class Sidecar:
    path: Path
    records: Mapping[str, Record]
    arrays: Mapping[str, StoredArray]
    fingerprint: object

    @classmethod
    def beside(cls, data: Path) -> "Sidecar | None":
        """The file's own, if it has one. It may lie beside a link or beside what that leads to."""
        places = (
            data,
            str(data).removesuffix(".gz"),
            data.resolve() if data.is_symlink() else data,
        )
        for name in dict.fromkeys(f"{place}{SUFFIX}" for place in places):
            if os.path.lexists(name):
                with about(path := Path(name)):
                    contents = SAFETENSORS.read(InputFile(path), ReadOptions())
                    records, whole = stored_scales.from_metadata(contents.metadata)
                    if not records:
                        raise Error("it describes no tensor, so narrowcast did not write it.")
                return cls(path, records, contents.arrays, whole.get(FINGERPRINT))
        return None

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
            if not record.codes.shape or rows >= record.codes.shape[0]:
                return record.attach(codes, self.arrays)
            # Some rows were salvaged. Attach the scales as to all of them, and then crop.
            whole = Spec((record.codes.shape[0], *codes.shape[1:]), codes.dtype)
            tensor = record.attach(codes.seen_as(whole.shape, whole.dtype), self.arrays)
            return tensor.cropped(range(rows))
