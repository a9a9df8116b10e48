"""GPTQ: unsigned codes in `qweight`, packed along the inputs, with everything transposed."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from narrowcast.dtypes import DTYPES, INT32, UINT8
from narrowcast.files.arrays import StoredArray
from narrowcast.files.checked_scales import with_checked_scales
from narrowcast.files.derived import TransposedArray
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.schemes.packing import WORD_BITS, PickedColumns, UnpackedRows, values_of
from narrowcast.models.schemes.scheme import Known, Scheme, stem, unknown
from narrowcast.operand.form import Scaling

# These tell how the codes were chosen, or which kernel to run, and not what the codes mean.
HARMLESS: Known = dict.fromkeys(
    (
        *("backend", "batch_size", "block_name_to_quantize", "cache_block_outputs", "damp_percent"),
        *("damp_auto_increment", "dataset", "desc_act", "disable_exllama", "exllama_config"),
        *("lm_head", "max_input_length", "meta", "model_file_base_name", "model_name_or_path"),
        *("model_seqlen", "module_name_preceding_first_block", "modules_in_block_to_quantize"),
        *("pad_token_id", "static_groups", "sym", "tokenizer", "true_sequential"),
        *("use_cuda_fp16", "use_exllama", "act_group_aware"),
    )
)
_FORMATS = ("gptq", "gptq_v2")
_SETTINGS: Known = {
    **HARMLESS,
    "bits": (4, 8),
    "checkpoint_format": _FORMATS,
    "format": _FORMATS,
    "group_size": None,
    "method": ("gptq",),
    "pack_dtype": ("int32",),
}


class Gptq(Scheme):
    title = "GPTQ"
    methods = ("gptq",)
    known_settings = _SETTINGS
    skip_lists: ClassVar[Sequence[str]] = ()

    def weight_name(self, name: str) -> str:
        return f"{name.removesuffix('qweight')}weight" if name.endswith("qweight") else name

    def read(self, name: str) -> StoredTensor | None:
        if not name.endswith("qweight"):
            return None
        start = stem(self.weight_name(name))
        parts = self.required(name, f"{start}scales", f"{start}qzeros")
        words, scales, zeros = parts.values()
        is_matrices = all(len(part.shape) == 2 for part in parts.values())
        if not (is_matrices and words.dtype is zeros.dtype is INT32 and scales.dtype.is_float):
            raise unknown(f"{self.title} as {words}, {scales} and {zeros} in {name!r}")
        codes, (groups, outputs) = self.codes(TransposedArray.of(words)), scales.shape
        group_size = self.group_size(codes.shape[1])
        shapes = (codes.shape[0], -(-codes.shape[1] // group_size), zeros.shape)
        if shapes != (outputs, groups, (groups, outputs / len(self.shifts))):
            raise self.misfit(name, f"{start}scales")
        points = UnpackedRows(
            (outputs, groups), UINT8, TransposedArray.of(zeros), self.shifts, self.zero_addend
        )
        scaling = Scaling[StoredArray]((1, group_size), TransposedArray.of(scales), points)
        tensor = StoredTensor(codes, scaling, originals=parts)
        return self._in_order(with_checked_scales(tensor, f"{start}scales"), f"{start}g_idx")

    def codes(self, words: StoredArray) -> StoredArray:
        """The weight's codes, from `qweight` transposed."""
        outputs, count = words.shape
        return words.seen_as((outputs, count * len(self.shifts)), DTYPES[f"uint{self.bits}"])

    @property
    def bits(self) -> int:
        if not (bits := self.settings.get("bits") or self.settings.get("w_bit")):
            raise unknown(f"{self.title} and no number of bits")
        return int(bits)

    @property
    def shifts(self) -> tuple[int, ...]:
        return tuple(range(0, WORD_BITS, self.bits))

    @property
    def zero_addend(self) -> int:
        """The first version takes 1 from each zero point once packed, so a 0 borrows."""
        formats = {self.settings.get(key) for key in ("checkpoint_format", "format")} - {None}
        if len(formats) > 1:
            raise unknown(f"both {' and '.join(_FORMATS)}")
        return 0 if "gptq_v2" in formats else sum(1 << shift for shift in self.shifts)

    def group_size(self, inputs: int) -> int:
        size = self.settings.get("group_size") or self.settings.get("q_group_size") or -1
        if not isinstance(size, int) or size < -1:
            raise unknown(f"{self.title} and groups of {size!r:.80}")
        return max(inputs, 1) if size == -1 else size

    def _in_order(self, tensor: StoredTensor, name: str) -> StoredTensor:
        """With act-order, a group's inputs lie anywhere, so each value gets its own scale."""
        if name not in self.arrays and not self.settings.get("desc_act"):
            return tensor
        assert tensor.scaling is not None
        stored, inputs = self.required(name)[name], tensor.shape[1]
        if not stored.dtype.is_integer or stored.shape != (inputs,):
            raise unknown(f"groups of {stored} in {name!r}")
        groups, scaling = values_of(stored).copy(), tensor.scaling
        if ((groups < 0) | (groups >= scaling.scale.shape[1])).any():
            raise unknown(f"a group in {name!r} that has no scale")
        if (groups != np.arange(inputs) // self.group_size(inputs)).any():
            scaling = scaling.map(
                lambda part: PickedColumns(tensor.shape, part.dtype, part, groups)
            )
            scaling = scaling._replace(block=(1, 1))
        originals = {**tensor.originals, name: stored}
        return dataclasses.replace(tensor, scaling=scaling, originals=originals)
