"""The function that is being built. It is implicit, so that kernels read like formulas."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llvmlite import ir

from narrowcast.jit.targets import Target

_building: ContextVar[tuple[ir.IRBuilder, Target]] = ContextVar("building")


@contextmanager
def emitting(function: ir.Function, cpu: Target) -> Iterator[None]:
    """Send all that is emitted inside the block to `function`."""
    # The first block is kept for stack slots, which LLVM puts in registers only from there.
    slots, body = function.append_basic_block(), function.append_basic_block()
    token = _building.set((ir.IRBuilder(body), cpu))
    try:
        yield
    finally:
        _building.reset(token)
    ir.IRBuilder(slots).branch(body)


def builder() -> ir.IRBuilder:
    return _building.get()[0]


def target() -> Target:
    """The CPU that the kernel is being built for."""
    return _building.get()[1]


def stack_slot(llvm_type: ir.Type, alignment: int | None = None) -> Any:
    slot = ir.IRBuilder(builder().function.entry_basic_block).alloca(llvm_type)
    slot.type, slot.align = ir.PointerType(), alignment
    return slot


def intrinsic(name: str, result: ir.Type, arguments: Sequence[Any]) -> Any:
    """Call the LLVM intrinsic `llvm.<name>`."""
    module, symbol = builder().module, f"llvm.{name}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = module.globals.get(symbol) or ir.Function(module, signature, symbol)
    return builder().call(function, arguments)
