"""How two tensors differ, and what one holds: each in one pass, over any types and layouts.

The results of chunks add up, to the same bits however the tensors were cut.
"""

# mypy: implicit-reexport
# ruff: noqa: F401
from narrowcast.comparison.comparing import (
    as_sides,
    check_same_shape,
    compare_and_explain,
    compare_operands,
)
from narrowcast.comparison.result import Comparison
from narrowcast.comparison.tolerance import Tolerance
