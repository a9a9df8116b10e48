"""FP8 or int8 `weight` with a `weight_scale` for the tensor or each row, and no more."""

from narrowcast.files.tensors import StoredTensor
from narrowcast.models.schemes.scheme import Scheme
from narrowcast.operand.form import Block, Scaling


class Plain(Scheme):
    title = "plain FP8 or int8"
    methods = ("w8a8_int8",)
    skip_lists = ("ignore",)

    def read(self, name: str) -> StoredTensor | None:
        codes, scale = self.arrays[name], f"{name}_scale"
        zero_point = f"{name}_zero_point" if f"{name}_zero_point" in self.arrays else None
        # Unsigned bytes with no zero point are packed codes of some other scheme.
        is_codes = codes.dtype.bits == 8 and (codes.dtype.is_signed or zero_point)
        if not is_codes or scale not in self.arrays:
            return None
        return self.claim(name, codes, Scaling(self.block_of(name, scale), scale, zero_point))

    def block_of(self, name: str, scale_name: str) -> Block:
        block, shape = self.block(name, scale_name), self.arrays[name].shape
        # For square experts, fbgemm_fp8 gives this same shape to a scale for each column.
        if block[1:] == (1, None) and shape[1] == shape[2]:
            raise self.misfit(name, scale_name)
        return block
