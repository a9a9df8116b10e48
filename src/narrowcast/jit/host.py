"""What this process runs on: its instruction set, the CPU's features, and its share of the CPUs."""

import contextlib
import ctypes
import functools
import math
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from llvmlite import binding

# LLVM is not thread-safe. A fork waits for this lock, so no child inherits a step half done.
LLVM_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LLVM_LOCK.acquire,
        after_in_parent=LLVM_LOCK.release,
        after_in_child=LLVM_LOCK.release,
    )

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


@functools.cache
def platform() -> tuple[str, str]:
    """The architecture and the system of the process, which may be emulated, in LLVM's words."""
    with LLVM_LOCK:
        architecture, _, system = binding.get_process_triple().partition("-")
    return {"arm64": "aarch64", "arm64e": "aarch64"}.get(architecture, architecture), system


def features() -> set[str]:
    """LLVM's names for the optional instructions that the CPU has."""
    if platform()[0] == "aarch64":  # LLVM does not report the only one that kernels use there.
        return {"dotprod"} if _has_arm_dot_product() else set()
    with LLVM_LOCK:
        return {name for name, is_present in binding.get_host_cpu_features().items() if is_present}


def _has_arm_dot_product() -> bool:
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)
    return sys.platform == "darwin"


@functools.cache
def usable_cpus() -> int:
    """The CPUs that the process may run on, or fewer if a container allows it less time."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *map(math.ceil, cpu_quotas(Path("/")))])


def cpu_quotas(root: Path) -> Iterator[float]:
    """The limits, in CPUs, of the process's control groups and their parents, in v1 and v2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container may see its own group as the top folder, under the path that the host uses.
        for folder in (Path(group), *Path(group).parents):
            place = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / str(folder)[1:]
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(_read(place / name) for name in names).split():
                case [quota, period] if quota.isdecimal():  # No limit reads -1 or "max".
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
