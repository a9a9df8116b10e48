"""The processor's own state: its floating-point mode, and how it waits."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from narrowcast.jit.emitter import builder, intrinsic, target
from narrowcast.jit.memory import stack
from narrowcast.jit.vector import I32, I64, constant

_DEFAULT_MXCSR = 0x1F80
_FULL_SYSTEM_BARRIER = 15


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest and keep subnormals, whatever mode another library has left on."""
    void = ir.VoidType()
    if target().architecture == "aarch64":
        control = intrinsic("aarch64.get.fpcr", I64.llvm(), [])
        intrinsic("aarch64.set.fpcr", void, [constant(0, I64).llvm])
        yield
        intrinsic("aarch64.set.fpcr", void, [control])
        return
    saved, wanted = stack(I32, 1), stack(I32, 1)
    wanted[0] = _DEFAULT_MXCSR
    intrinsic("x86.sse.stmxcsr", void, [saved.llvm])
    intrinsic("x86.sse.ldmxcsr", void, [wanted.llvm])
    yield
    intrinsic("x86.sse.ldmxcsr", void, [saved.llvm])


def pause() -> None:
    """Idle for some 20 ns, inside a spin loop."""
    if target().architecture == "aarch64":
        intrinsic("aarch64.isb", ir.VoidType(), [constant(_FULL_SYSTEM_BARRIER, I32).llvm])
    else:
        intrinsic("x86.sse2.pause", ir.VoidType(), [])


def finish_streaming() -> None:
    """Make this thread's streaming stores visible to the others."""
    if target().architecture == "aarch64":
        builder().fence("seq_cst")
    else:
        intrinsic("x86.sse.sfence", ir.VoidType(), [])
