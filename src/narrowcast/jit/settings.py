"""The target and the thread count, and the caches of plans that were made for them."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, SupportsIndex, TypeVar, cast

from narrowcast.errors import Error, check_choice
from narrowcast.jit import host
from narrowcast.jit.targets import Target, runnable_targets

Arguments = ParamSpec("Arguments")
Plan = TypeVar("Plan")

MAX_THREADS = 256
# A plan is under a kilobyte. This many cover the tensors of a large model.
CACHED_PLANS = 1024

_target: Target | None = None
_threads: int | None = None
_cache_clearers: list[Callable[[], None]] = []


def current_target() -> Target:
    """The target that kernels are built for: the best, unless NARROWCAST_TARGET names another."""
    global _target
    if _target is None:
        _target = _find_target(os.environ.get("NARROWCAST_TARGET"))
    return _target


def set_target(name: str | None) -> None:
    """Build for a lesser CPU from now on, or with None for the default."""
    global _target
    _target = _find_target(name) if name else None
    _forget_plans()


def _find_target(name: str | None) -> Target:
    runnable = runnable_targets()
    chosen = name.strip().lower() if name else next(iter(runnable))
    return runnable[check_choice("On this machine NARROWCAST_TARGET", chosen, runnable)]


def get_num_threads() -> int:
    """The most threads that one call uses."""
    global _threads
    if _threads is None:
        _threads = _default_threads()
    return _threads


def set_num_threads(n: SupportsIndex) -> None:
    """Set the most threads that one call uses, from 1 to 256.

    Kernels never use more than the process has CPUs. Only a float convolution's last bits may
    depend on the count.
    """
    global _threads
    _threads = _check_threads("The thread count", n)
    host.usable_cpus.cache_clear()  # The caller may just have moved the process to other CPUs.
    _forget_plans()


def _check_threads(what: str, count: object) -> int:
    if not isinstance(count, SupportsIndex) or not 1 <= int(count) <= MAX_THREADS:
        raise Error(f"{what} must be a whole number from 1 to {MAX_THREADS}, but is {count!r}.")
    return int(count)


def _default_threads() -> int:
    if ours := os.environ.get("NARROWCAST_NUM_THREADS", "").strip():
        return _check_threads("NARROWCAST_NUM_THREADS", int(ours) if ours.isdecimal() else ours)
    # OpenMP takes a list, one count for each level of nesting, and ignores what it cannot read.
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    asked = int(openmp) if openmp.isdecimal() else 0
    return min(asked or host.usable_cpus(), MAX_THREADS)


def plan_cache(make_plan: Callable[Arguments, Plan]) -> Callable[Arguments, Plan]:
    """Remember plans by their arguments, until the target or the thread count changes."""
    cached = functools.lru_cache(CACHED_PLANS)(make_plan)
    on_change(cached.cache_clear)
    return cast(Callable[Arguments, Plan], cached)


def on_change(clear_cache: Callable[[], None]) -> None:
    """Have `clear_cache` called whenever the target or the thread count changes."""
    _cache_clearers.append(clear_cache)


def _forget_plans() -> None:
    for clear_cache in _cache_clearers:
        clear_cache()
