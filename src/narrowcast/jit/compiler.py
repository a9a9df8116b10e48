"""From a Python function to the address of native code, in three steps: build, compile, load.

A kernel takes 10 to 200 ms to build and compile, and under 1 ms to load from the cache.
"""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any

from llvmlite import binding, ir

from narrowcast.jit import cache
from narrowcast.jit.emitter import builder, emitting
from narrowcast.jit.host import LLVM_LOCK
from narrowcast.jit.memory import Pointer
from narrowcast.jit.settings import current_target
from narrowcast.jit.targets import Target
from narrowcast.jit.vector import I64, Type, Value, Vector, unify

Definition = Callable[..., Value | None]

KERNELS: list["Kernel"] = []
"""Every kernel that has been declared, so that a test can build each one for every CPU."""


class Kernel:
    """A family of native functions: one for each target and each set of options.

    The definition's positional parameters are the function's run-time arguments. Its keyword
    parameters are options, which are fixed at build time; their `repr` is part of the cache key,
    so it must say all that matters. The function returns an I64, 0 unless the definition does.
    """

    def __init__(self, define: Definition, parameters: tuple[Any, ...], as_written: bool) -> None:
        self._define, self._parameters, self.as_written = define, parameters, as_written
        self._addresses: dict[Hashable, int] = {}
        KERNELS.append(self)

    def __repr__(self) -> str:
        definition = inspect.unwrap(self._define)
        return f"{definition.__module__}.{definition.__qualname__}"

    def address(self, **options: Hashable) -> int:
        target = current_target()
        variant = (target, *sorted(options.items()))
        if variant not in self._addresses:
            with LLVM_LOCK:
                if variant not in self._addresses:
                    self._addresses[variant] = self._load(target, options)
        return self._addresses[variant]

    def build(self, target: Target, symbol: str, options: dict[str, Hashable]) -> ir.Module:
        module = ir.Module()
        module.triple = target.triple
        types = [each.llvm() if isinstance(each, Type) else each for each in self._parameters]
        function = ir.Function(module, ir.FunctionType(I64.llvm(), types), symbol)
        # Without this LLVM turns loops into calls to the C library. llvmlite has no name for it.
        set.add(function.attributes, '"no-builtins"')
        function.attributes.add("nounwind")
        with emitting(function, target):
            arguments = [
                Vector(argument, type) if isinstance(type, Type) else Pointer(argument)
                for argument, type in zip(function.args, self._parameters, strict=True)
            ]
            result = self._define(*arguments, **options)
            builder().ret(unify(0 if result is None else result)[0].to(I64).llvm)
        return module

    def _load(self, target: Target, options: dict[str, Hashable]) -> int:
        definition = _fingerprint(inspect.unwrap(self._define).__code__)
        name = cache.key(
            definition, sorted(options.items()), target, target.triple, binding.llvm_version_info
        )
        symbol = f"kernel_{name}"
        code = cache.read(name)
        if code is None:
            code = compile_module(self.build(target, symbol, options), target, self.as_written)
            cache.write(name, code)
        return load(code, symbol)


def _fingerprint(item: object) -> object:
    """What tells one definition from another, without the addresses in a code object's `repr`."""
    if not inspect.iscode(item):
        return item
    return item.co_qualname, item.co_code, item.co_names, list(map(_fingerprint, item.co_consts))


def kernel(*parameters: Any, as_written: bool = False) -> Callable[[Definition], Kernel]:
    """Declare a kernel, with a `Type` or `POINTER` for each run-time argument.

    One that is compiled `as_written` is only tidied up, which halves the time for deep loops.
    """
    return lambda define: Kernel(define, parameters, as_written)


def compile_module(module: ir.Module, target: Target, as_written: bool = False) -> bytes:
    """Optimise a module and return its object code."""
    machine = target_machine(target)
    return bytes(machine.emit_object(optimise(module, machine, as_written)))


def optimise(
    module: ir.Module, machine: binding.TargetMachine, as_written: bool = False
) -> binding.ModuleRef:
    module.data_layout = str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()  # Bad code would otherwise abort the process.
    # Kernels arrive vectorised and unrolled, so the passes that do that would only cost time.
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_unrolling = tuning.loop_interleaving = False
    passes = binding.create_pass_builder(machine, tuning)
    (_tidying() if as_written else passes.getModulePassManager()).run(parsed, passes)
    return parsed


def _tidying() -> binding.ModulePassManager:
    manager = binding.create_new_module_pass_manager()
    manager.add_sroa_pass()
    manager.add_instruction_combine_pass()
    manager.add_simplify_cfg_pass()
    return manager


@functools.cache
def target_machine(target: Target) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in target.extras)
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, jit=True
    )


def load(code: bytes, symbol: str) -> int:
    """Load an object file for good, and return the address of its function `symbol`."""
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


@functools.cache
def _engine() -> binding.ExecutionEngine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    # Workers may still be spinning in its code when Python exits, so it is never disposed of.
    engine.close = engine.detach
    return engine
