"""Matrix products of any two formats: floats within a stated error, and integers exactly.

`call` and `layer` prepare a product from its `shapes`. `pieces` cuts it up until a `gemm` can run
it, whose `tasks` pack the right-hand matrix into `weights`' panels and multiply through `product/`.
Narrow weights stay `coded` in those panels.
"""

from narrowcast.linear.accuracy import allowed_error
from narrowcast.linear.call import matmul
from narrowcast.linear.layer import Linear

__all__ = ["Linear", "allowed_error", "matmul"]
