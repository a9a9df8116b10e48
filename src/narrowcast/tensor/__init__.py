"""`Tensor`, and the way in from and out to NumPy, PyTorch and DLPack. Nothing is copied."""

from narrowcast.tensor.coding import Coding, Preprocessing
from narrowcast.tensor.inputs import as_operand
from narrowcast.tensor.tensor import Tensor

__all__ = ["Coding", "Preprocessing", "Tensor", "as_operand"]
