"""How compressed-tensors stores one quantized layer, and slots that put our codes in that form."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from narrowcast.dtypes import E8M0, FLOAT32, INT32, INT64, UINT8
from narrowcast.files.arrays import Spec
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import TensorSlot
from narrowcast.models.presets import Preset
from narrowcast.models.schemes.packing import WORD_BITS, flip_signs
from narrowcast.operand.form import Scaling

ZERO_POINTS_A_WORD = 8
"""They are packed along the outputs, so each chunk must start at a multiple of this many rows."""


@dataclass(frozen=True)
class CompressedLayer:
    preset: Preset
    name: str
    """The weight's."""
    spec: TensorSpec

    @property
    def arrays(self) -> dict[str, Spec]:
        codes, scaling = self.spec.codes, self.spec.scaling
        assert scaling is not None
        (outputs, inputs), scale = codes.shape, scaling.scale
        arrays = {"_scale": Spec(scale.shape, UINT8) if scale.dtype is E8M0 else scale}
        if self._is_in_words:
            arrays["_packed"] = Spec((outputs, inputs * codes.dtype.bits // WORD_BITS), INT32)
            arrays["_shape"] = Spec((2,), INT64)
        elif codes.dtype.is_packed:
            arrays["_packed"] = Spec((outputs, inputs // 2), UINT8)
        else:
            arrays[""] = codes
        if scaling.zero_point:
            arrays["_zero_point"] = Spec((-(-outputs // ZERO_POINTS_A_WORD), scale.shape[1]), INT32)
        if scaling.global_scale:
            arrays["_global_scale"] = Spec((1,), FLOAT32)
        return {self.name + ending: spec for ending, spec in arrays.items()}

    def slot(self, slots: Mapping[str, Slot]) -> TensorSlot:
        """The slot for our codes and scales, given those of `arrays`. It writes the shape."""

        def over(ending: str, kind: type[Slot], spec: Spec) -> Slot:
            stored = slots[self.name + ending]
            return kind(stored.draft, stored.offset, spec)

        codes, parts = self.spec.codes, self.spec.scaling
        assert parts is not None
        overall = parts.global_scale
        scaling = Scaling(
            parts.block,
            over("_scale", Slot, parts.scale),
            over("_zero_point", _ZeroPointSlot, parts.zero_point) if parts.zero_point else None,
            over("_global_scale", _ReciprocalSlot, overall) if overall else None,
        )
        if not self._is_in_words:
            return TensorSlot(over("_packed" * codes.dtype.is_packed, Slot, codes), scaling)
        shape = np.array(codes.shape, np.int64).view(np.uint8)
        slots[f"{self.name}_shape"].write(0, shape, Scratch())
        return TensorSlot(over("_packed", _OffsetSlot, codes), scaling)

    @property
    def _is_in_words(self) -> bool:
        return self.preset.format == "pack-quantized"


class _OffsetSlot(Slot):
    def write(self, start: int, data: Bytes, scratch: Scratch) -> None:
        flip_signs(data, self.spec.dtype.bits)
        super().write(start, data, scratch)


class _ZeroPointSlot(Slot):
    """A word holds the zero points + 8 of one group in eight rows."""

    def write(self, start: int, data: Bytes, scratch: Scratch) -> None:
        groups = self.spec.shape[1]
        points = np.pad(data + 8, (0, -len(data) % (ZERO_POINTS_A_WORD * groups)))
        rows = points.reshape(-1, ZERO_POINTS_A_WORD, groups)
        pairs = rows[:, ::2] + rows[:, 1::2] * 16
        super().write(start // 2, pairs.transpose(0, 2, 1).ravel(), scratch)


class _ReciprocalSlot(Slot):
    """Their global scale divides, where ours multiplies."""

    def write(self, start: int, data: Bytes, scratch: Scratch) -> None:
        least = np.finfo(np.float32).smallest_normal
        super().write(start, (1 / np.maximum(data.view(np.float32), least)).view(np.uint8), scratch)
