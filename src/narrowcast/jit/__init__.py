"""Native code from Python functions. Knows nothing of tensors.

A kernel is a function decorated with `kernel`. It runs once, to build its code: operators on
`Vector` values emit instructions, `loop` and `when` emit control flow, and Python's own `for`
and `if` choose what is emitted. A `Job` runs a kernel's tasks on the thread pool.
"""

# mypy: implicit-reexport
# ruff: noqa: F401
from narrowcast.jit.compiler import kernel
from narrowcast.jit.control import Variable, loop, loop_while, repeat, when
from narrowcast.jit.emitter import target
from narrowcast.jit.job import Job, task_kernel
from narrowcast.jit.memory import POINTER, Pointer, stack
from narrowcast.jit.settings import current_target, get_num_threads, plan_cache
from narrowcast.jit.vector import (
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    MASK,
    U8,
    U16,
    U32,
    U64,
    Type,
    Vector,
    constant,
    maximum,
    minimum,
    select,
)
