"""IDX, the format of MNIST: two zero bytes, a type, a rank, then big-endian sizes and values."""

import struct
from collections.abc import Mapping

from narrowcast.dtypes import DTYPES
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, DenseArray, Spec, checked_shape
from narrowcast.files.formats import IDX_TYPES, Backend, Metadata, diagnosis
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.io.input import Input
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source


def read(file: Input, options: ReadOptions) -> Source:
    start = file.peek(0, 4)
    if len(start) < 4 or start[:2] != b"\0\0" or start[2] not in IDX_TYPES:
        raise Error(
            f"an IDX file starts with 00 00, a type and a rank, but this starts with "
            f"{start.hex(' ') or 'nothing'}. {diagnosis.signature_hint(file)}"
        )
    rank = start[3]
    sizes = file.peek(4, 4 * rank)
    if len(sizes) < 4 * rank:
        raise Error(f"the header takes {4 + 4 * rank} bytes, but the file has {file.size}.")
    spec = Spec(checked_shape(struct.unpack(f">{rank}I", sizes)), DTYPES[IDX_TYPES[start[2]]])
    offset = 4 + len(sizes)
    spec, notes = diagnosis.check_size(file, offset, spec, options)
    array = DenseArray(spec.shape, spec.dtype, file, offset, is_big_endian=spec.dtype.bits > 8)
    return Source.of(file, {UNNAMED: array}, notes)


class BigEndianSlot(Slot):
    def write(self, start: int, data: Bytes, scratch: Scratch) -> None:
        data.view(self.spec.dtype.storage).byteswap(inplace=True)
        super().write(start, data, scratch)


def lay_out(draft: Draft, specs: Mapping[str, Spec], metadata: Metadata) -> Mapping[str, Slot]:
    ((name, spec),) = specs.items()
    if max(spec.shape, default=0) >= 2**32:
        raise Error(f"the sizes of an IDX file are under 2^32, but this is {spec}. Write .npy.")
    code = next(code for code, dtype in IDX_TYPES.items() if dtype == spec.dtype.name)
    header = struct.pack(f">2xBB{len(spec.shape)}I", code, len(spec.shape), *spec.shape)
    draft.begin(header, len(header) + spec.nbytes)
    return {name: BigEndianSlot(draft, len(header), spec)}


BACKEND = Backend(read, lay_out)
