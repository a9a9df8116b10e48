"""gpt-oss's MXFP4: `NAME_blocks` of 32 e2m1 codes, and a power of two for each in `NAME_scales`."""

from narrowcast.dtypes import DTYPES, E8M0, UINT8
from narrowcast.files.checked_scales import with_checked_scales
from narrowcast.files.derived import TransposedArray
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.schemes.scheme import Known, Scheme, unknown
from narrowcast.operand.form import Scaling

_BLOCK = 32
_SETTINGS: Known = {"dequantize": None}


class Mxfp4(Scheme):
    title = "MXFP4"
    methods = ("mxfp4",)
    known_settings = _SETTINGS

    def recognise(self) -> bool:
        return any(map(self._scales_name, self.arrays))

    def weight_name(self, name: str) -> str:
        return name.removesuffix("_blocks")

    def read(self, name: str) -> StoredTensor | None:
        if not (scales_name := self._scales_name(name)):
            return None
        blocks, scales = self.arrays[name], self.arrays[scales_name]
        fits = scales.shape and blocks.shape == (*scales.shape, _BLOCK // 2)
        if not fits or scales.dtype not in (UINT8, E8M0):
            raise unknown(f"blocks of {blocks} in {name!r} and scales of {scales}")
        shape = (*scales.shape[:-1], scales.shape[-1] * _BLOCK)
        codes = blocks.seen_as(shape, DTYPES["float4_e2m1fn"])
        scaling = Scaling((1,) * (len(shape) - 1) + (_BLOCK,), scales.seen_as(scales.shape, E8M0))
        if len(shape) == 3:  # The unquantized model keeps each expert's matrix transposed.
            codes = TransposedArray.of(codes)
            scaling = Scaling((1, _BLOCK, 1), TransposedArray.of(scaling.scale))
        tensor = StoredTensor(codes, scaling, "mxfp4", originals=self.present([name, scales_name]))
        return with_checked_scales(tensor, scales_name)

    def _scales_name(self, name: str) -> str | None:
        scales_name = f"{self.weight_name(name)}_scales"
        is_blocks = name.endswith("_blocks") and self.arrays[name].dtype is UINT8
        return scales_name if is_blocks and scales_name in self.arrays else None
