"""`fbgemm_fp8`, as Llama 3.1 and 4 have it: a scale for each output."""

from narrowcast.files.tensors import StoredTensor
from narrowcast.models.schemes.scheme import Known, Scheme, is_fp8
from narrowcast.operand.form import Block, Scaling

_SETTINGS: Known = {"activation_scale_ub": None}


class Fbgemm(Scheme):
    title = "fbgemm_fp8"
    methods = ("fbgemm_fp8",)
    known_settings = _SETTINGS

    def read(self, name: str) -> StoredTensor | None:
        codes, scale = self.arrays[name], f"{name}_scale"
        if not is_fp8(codes) or scale not in self.arrays:
            return None
        if len(codes.shape) != 3:
            return self.claim(name, codes, Scaling(self.block(name, scale), scale))
        # An expert's outputs are its columns, though `down_proj_scale` is shaped as if for rows.
        experts, _, outputs = codes.shape
        if self.arrays[scale].shape not in ((experts, 1, outputs), (experts, outputs, 1)):
            raise self.misfit(name, scale)
        each_column: Block = (1, None, 1)
        return self.claim(name, codes, Scaling(each_column, scale))
