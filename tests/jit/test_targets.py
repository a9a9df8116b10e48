"""Kernels build for every CPU, and need nothing that llvmlite's loader lacks."""

import contextlib
import importlib
import pkgutil
import sys

import numpy as np
import pytest
from llvmlite import binding

import narrowcast as nc
from narrowcast.jit import F64, compiler, host, launcher, settings, task_kernel
from narrowcast.jit.shortcuts import Shortcuts
from narrowcast.jit.targets import TARGETS, runnable_targets
from narrowcast.walk import transfer
from tests.jit.exercises import EXERCISES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads ELF objects.")

ELF_SYMBOL = np.dtype([("name", "u4"), ("kind", "u2"), ("section", "u2"), ("place", "u8", 2)])


def undefined_symbols(code):
    sections = binding.ObjectFileRef.from_data(code).sections()
    (table,) = [
        np.frombuffer(each.data(), ELF_SYMBOL) for each in sections if each.name() == b".symtab"
    ]
    return int(((table["section"] == 0) & (table["name"] != 0)).sum())


def every_kernel():
    for module in pkgutil.walk_packages(nc.__path__, "narrowcast."):
        if not module.name.endswith("__main__"):
            with contextlib.suppress(ImportError):  # It needs an optional package.
                importlib.import_module(module.name)
    return {kernel for kernel in compiler.KERNELS if repr(kernel).startswith("narrowcast.")}


@task_kernel
def do_nothing(parameters, buffers, task, thread):
    pass


@pytest.mark.many_kernels
@pytest.mark.parametrize("cpu", TARGETS[:-1], ids=lambda cpu: cpu.name)
def test_every_kernel_builds_and_calls_no_helper_library(cpu, monkeypatch, tmp_path):
    idle, needs = do_nothing.address(), {}
    nc.cast(np.ones(1), "int8")  # The process keeps its built-in functions, so they must be real.

    def compile_only(kernel, **options):
        with host.LLVM_LOCK:
            if (variant := (kernel, repr(options))) not in needs:
                module = kernel.build(cpu, "kernel", options)
                code = compiler.compile_module(module, cpu, kernel.as_written)
                needs[variant] = undefined_symbols(code)
        return idle

    def copy_by_numpy(source, destination, *arguments, planned=transfer.transfer, **keywords):
        """Scales are copied and then checked, so plain copies must still take place."""
        tally = planned(source, destination, *arguments, **keywords)
        if all(each.dtype.in_numpy and not each.scaling for each in (source, destination)):
            destination.to_numpy()[...] = source.to_numpy()
        return tally

    monkeypatch.setattr(compiler.Kernel, "address", compile_only)
    monkeypatch.setattr(transfer, "transfer", copy_by_numpy)
    monkeypatch.setitem(runnable_targets(), "foreign", cpu)
    settings.set_target("foreign")
    try:
        launcher.launcher.__wrapped__()
        launcher.pool_state.__wrapped__()
        Shortcuts().take(None)
        for exercise in EXERCISES:
            with contextlib.suppress(nc.Error):
                exercise(tmp_path)
    finally:
        settings.set_target(None)
    assert [variant for variant, count in needs.items() if count] == []
    unused = every_kernel() - {kernel for kernel, _ in needs}
    assert not unused, "Add a call that reaches these kernels to tests/jit/exercises.py."


def test_a_call_to_a_helper_would_be_noticed():
    @task_kernel
    def takes_a_sine(parameters, buffers, task, thread):
        return task.to(F64).apply("sin")

    cpu = TARGETS[0]
    assert (
        undefined_symbols(compiler.compile_module(takes_a_sine.build(cpu, "kernel", {}), cpu)) == 1
    )


def test_a_target_that_cannot_run_is_refused_with_those_that_can():
    with pytest.raises(nc.Error, match=r"NARROWCAST_TARGET must be one of .*baseline"):
        settings.set_target("sparc")
