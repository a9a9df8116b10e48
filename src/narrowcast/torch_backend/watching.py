"""Noticing that a tensor's values have changed, usually without reading them.

A tensor's version counter misses writes through `.data` or NumPy, and a batch norm's updates of its
statistics. A digest misses nothing, but reads every weight in every call. So after taking one we
mark the storage as copy-on-write. PyTorch clears that mark whenever it hands out a pointer to write
through, and copies nothing, since no clone is left. While the mark stands, so does the digest.
"""

import contextlib
import threading
import weakref
from typing import Any

import torch

from narrowcast.torch_backend.digests import digest

_is_marked = torch._C._is_cow_tensor
_digests: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


def fingerprint(tensor: Any, storage: Any) -> bytes:
    """Bytes that change when the float32 tensor's values do. `storage` is its own."""
    if _is_marked(tensor) and (known := _digests.get(storage)):
        return known
    with _LOCK:
        _digests.pop(storage, None)
        found = digest(tensor)
        if _is_private(tensor, storage) and tensor.nbytes == storage.nbytes():
            with contextlib.suppress(RuntimeError):  # Only PyTorch's own allocator allows it.
                torch._lazy_clone(tensor.detach())
                _digests[storage] = found
        return found


def _is_private(tensor: Any, storage: Any) -> bool:
    """Whether no array, file or process can already hold a pointer through which to write."""
    if not storage.resizable() or storage.is_shared():
        return False
    # The two are the tensor and Python's object for the storage.
    return bool(torch._C._storage_Use_Count(storage._cdata) == 2 and tensor._use_count() == 1)
