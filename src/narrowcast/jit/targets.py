"""The CPUs that kernels are built for. A CPU is a row; kernels read its fields, never its name."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

from narrowcast.errors import Error
from narrowcast.jit import host


@dataclass(frozen=True)
class Target:
    name: str
    architecture: Literal["x86_64", "aarch64"]
    cpu: str
    vector_bytes: int
    registers: int
    needs: tuple[str, ...] = ()
    """LLVM's names for the features without which the target cannot run."""
    extras: tuple[str, ...] = ()
    """Features that are used where the host has them. `runnable_targets` drops the others."""
    masked_bits: tuple[int, ...] = ()
    """The lane widths that loads can mask."""
    has_masked_stores: bool = False
    """Of every width, and fast. Those of AVX2 take some 25 cycles on AMD's processors."""
    has_float16: bool = True
    has_rounding: bool = True
    has_fma: bool = True
    has_spare_adders: bool = False
    """Whether two vector additions can issue beside two FMAs, as on Zen 5 with AVX-512."""

    @property
    def has_byte_tables(self) -> bool:
        return "avx512vbmi" in self.extras

    @property
    def triple(self) -> str:
        return f"{self.architecture}-{host.platform()[1]}"


_AVX2 = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# Only AMD has the first, and only since Zen 5 the second.
_ZEN5 = ("sse4a", "avx512vp2intersect")

TARGETS = (
    Target(
        "avx512",
        "x86_64",
        "x86-64-v4",
        vector_bytes=64,
        registers=32,
        needs=_AVX512,
        extras=("avx512vbmi", "avx512vnni", "avx512bf16", "avx512vpopcntdq"),
        masked_bits=(8, 16, 32, 64),
        has_masked_stores=True,
    ),
    Target(
        "avx2",
        "x86_64",
        "x86-64-v3",
        vector_bytes=32,
        registers=16,
        needs=_AVX2,
        extras=("avxvnni",),
        masked_bits=(32, 64),
    ),
    Target(
        "baseline",
        "x86_64",
        "x86-64",
        vector_bytes=16,
        registers=16,
        has_float16=False,
        has_rounding=False,
        has_fma=False,
    ),
    Target("neon", "aarch64", "generic", vector_bytes=16, registers=32, extras=("dotprod",)),
    Target("baseline", "aarch64", "generic", vector_bytes=16, registers=32),
)


@functools.cache
def runnable_targets() -> dict[str, Target]:
    """The targets that this machine can run, best first."""
    architecture, _ = host.platform()
    rows = [row for row in TARGETS if row.architecture == architecture]
    if not rows:
        raise Error(f"narrowcast runs on x86-64 and AArch64, but this Python is {architecture}.")
    features = host.features()
    return {
        row.name: replace(
            row,
            extras=tuple(filter(features.__contains__, row.extras)),
            has_spare_adders=row.vector_bytes == 64 and features.issuperset(_ZEN5),
        )
        for row in rows
        if features.issuperset(row.needs)
    }
