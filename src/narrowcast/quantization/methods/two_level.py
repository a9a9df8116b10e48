"""NVFP4's scales: a narrow float for each block, under one float32 for the tensor."""

from dataclasses import dataclass

from narrowcast.dtypes import DType
from narrowcast.jit import Vector
from narrowcast.quantization.methods import Blocks, Method
from narrowcast.quantization.methods.affine import Symmetric


@dataclass(frozen=True)
class TwoLevel(Method):
    def global_method(self, codes: DType, scale_dtype: DType) -> Method:
        """The largest magnitude of all lands on the largest code under the largest scale."""
        return Symmetric(top=codes.max * scale_dtype.max)

    def choose(self, blocks: Blocks) -> tuple[Vector, None]:
        assert blocks.global_scale is not None
        return blocks.high / blocks.codes.max / blocks.global_scale, None
