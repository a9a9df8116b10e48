"""Arrays in awkward places."""

import ctypes
import mmap
import sys

import numpy as np

PAGE_NOACCESS, PROT_NONE = 1, 0


def forbid(address, size):
    if sys.platform == "win32":
        before = ctypes.byref(ctypes.c_uint32())
        assert ctypes.windll.kernel32.VirtualProtect(address, size, PAGE_NOACCESS, before)
    else:
        assert ctypes.CDLL(None).mprotect(address, size, PROT_NONE) == 0


def fenced(values, *, at_end=True):
    """A copy that ends, or starts, at a page whose every access is a crash."""
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        forbid(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page))
    start = page + (room - values.nbytes if at_end else 0)
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def random_shape(rng):
    """Up to four axes, of sizes on both sides of a vector's."""
    sizes = [0, *[1, 2, 3, 5, 16, 17, 33, 70] * 6]
    shape = [int(rng.choice(sizes)) for _ in range(rng.integers(0, 5))]
    while np.prod(shape) > 60_000:
        shape.pop()
    return tuple(shape)


def scattered(rng, values):
    """The same values with their axes reordered, reversed, spread out or unaligned in memory.

    Returns the view and all the bytes around it, which are 0x55 where the view has gaps.
    """
    order = rng.permutation(values.ndim)
    steps = [int(rng.choice([1, 1, 1, -1, 2, 3, -2, 5])) for _ in order]
    sizes = [
        values.shape[axis] * abs(step) + rng.integers(2)
        for axis, step in zip(order, steps, strict=True)
    ]
    offset = rng.integers(2)
    memory = np.full(int(np.prod(sizes)) * values.itemsize + offset, 0x55, np.uint8)
    is_swapped = values.dtype.isbuiltin == 1 and rng.random() < 0.15
    whole = memory[offset:].view(values.dtype.newbyteorder() if is_swapped else values.dtype)
    spread = whole.reshape(sizes)[*(slice(None, None, step) for step in steps), ...]
    view = spread.transpose(np.argsort(order))[*map(slice, values.shape), ...]
    view[...] = values
    return view, memory
