"""Object code into this process. The only module that knows which of LLVM's loaders is used."""

import functools

from llvmlite import binding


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
