"""AWQ's `gemm` layout: as GPTQ's, but packed along the outputs, and in another order."""

from narrowcast.dtypes import DTYPES
from narrowcast.files.arrays import StoredArray
from narrowcast.models.schemes.gptq import HARMLESS, Gptq
from narrowcast.models.schemes.packing import WORD_BITS, UnpackedRows
from narrowcast.models.schemes.scheme import Known

_GEMM = ("gemm", "GEMM")
_SETTINGS: Known = {
    **HARMLESS,
    **dict.fromkeys(("bits", "w_bit"), (4,)),
    **dict.fromkeys(("checkpoint_format", "format", "version"), _GEMM),
    **dict.fromkeys(("do_fuse", "fuse_max_seq_len", "modules_to_fuse")),
    **dict.fromkeys(("group_size", "q_group_size", "zero_point")),
    "method": ("awq",),
    "pack_dtype": ("int32",),
}


class Awq(Gptq):
    title = "AWQ"
    methods = ("awq",)
    known_settings = _SETTINGS
    skip_lists = ("modules_to_not_convert",)
    # The even outputs fill the low half of a word, and the odd ones the high half.
    shifts = (0, 16, 4, 20, 8, 24, 12, 28)
    zero_addend = 0

    def codes(self, words: StoredArray) -> StoredArray:
        count, inputs = words.shape
        shape = (count * WORD_BITS // self.bits, inputs)
        return UnpackedRows(shape, DTYPES["uint4"], words, self.shifts)
