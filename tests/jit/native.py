"""Running a few lines of the kernel vocabulary on NumPy arrays."""

import itertools

import numpy as np

from narrowcast.jit import MASK, U8, Job, Type, task_kernel

_KINDS = {"f": "float", "i": "signed", "u": "unsigned"}
_numbers = itertools.count()


def lane_type(array):
    return Type(_KINDS[array.dtype.kind], 8 * array.itemsize)


def run(define, *arrays, parameters=()):
    """Call `define(parameters, *pointers)` as native code."""

    @task_kernel
    def once(given, buffers, task, thread, *, unique):
        return define(given, *(buffers.pointer(n, lane_type(a)) for n, a in enumerate(arrays)))

    return Job(once.address(unique=next(_numbers)), parameters, 1, 0).run(*arrays)


def evaluate(formulas, *arrays):
    """The vectors that `formulas` returns, given each array as one vector. A mask gives 0 and 1."""
    memory, forms = np.zeros((64, 1024), np.uint8), []

    def define(_, results, *pointers):
        vectors = [each.load(array.size) for each, array in zip(pointers, arrays, strict=True)]
        for row, vector in enumerate(formulas(*vectors)):
            vector = vector.to(U8) if vector.type == MASK else vector
            (results + row * memory.shape[1]).view(vector.type).store(vector)
            letter = "i" if vector.type.kind == "signed" else vector.type.kind[0]
            forms.append((f"{letter}{vector.type.bytes}", vector.lanes))

    run(define, memory, *arrays)
    return [memory[row].view(dtype)[:lanes] for row, (dtype, lanes) in enumerate(forms)]
