"""Kernels build for every CPU, and need nothing that llvmlite's loader lacks."""

import sys

import numpy as np
import pytest
from llvmlite import binding

import narrowcast as nc
from narrowcast.jit import F64, compiler, settings, task_kernel
from narrowcast.jit.launcher import launcher
from narrowcast.jit.targets import TARGETS, runnable_targets

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads ELF objects.")

ELF_SYMBOL = np.dtype([("name", "u4"), ("kind", "u2"), ("section", "u2"), ("place", "u8", 2)])


def undefined_symbols(code):
    sections = binding.ObjectFileRef.from_data(code).sections()
    (table,) = [
        np.frombuffer(each.data(), ELF_SYMBOL) for each in sections if each.name() == b".symtab"
    ]
    return int(((table["section"] == 0) & (table["name"] != 0)).sum())


def everyday_calls():
    x = np.ones((40, 40), np.float32)
    for dtype in ("float16", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu", "int8", "uint64"):
        nc.cast(nc.cast(x, dtype), "float64")
        nc.cast(x.astype(np.float64), dtype, rounding="down")
    nc.cast(x.astype(np.int64).T, "float16", out=np.zeros((40, 40), np.float16))
    nc.cast(x.astype(np.float64), "int16")
    for recipe in ("uint4", "mxfp6", "binary"):
        nc.dequantize(nc.quantize(x, recipe))
    nc.compare(x, nc.random(x.shape, "float16", nc.Normal(), seed=0))
    image, codes = x.reshape(1, 16, 10, 10), np.ones((1, 10, 10, 16), np.uint8)
    nc.conv(image.astype(np.float16), np.ones((16, 16, 3, 3)), algorithm="winograd")
    for weight in (np.ones((16, 16, 1, 1), np.int8), np.full((16, 16, 1, 1), 200, np.uint8)):
        nc.conv(codes, weight, channel_axis=-1, output_scale=1, requantize="tflite")
    nc.conv(codes, np.ones((16, 1, 3, 3), np.int8), groups=16, channel_axis=-1, output_scale=1)


@task_kernel
def do_nothing(parameters, buffers, task, thread):
    pass


@pytest.mark.parametrize("cpu", TARGETS[:-1], ids=lambda cpu: cpu.name)
def test_no_kernel_calls_a_helper_library(cpu, monkeypatch):
    """The calls are planned and compiled for `cpu`, but their jobs do nothing."""
    idle, needs = do_nothing.address(), {}
    launcher()

    def compile_only(kernel, **options):
        if (variant := repr((kernel, options))) not in needs:
            module = kernel.build(cpu, "kernel", options)
            code = compiler.compile_module(module, cpu, kernel.as_written)
            needs[variant] = undefined_symbols(code)
        return idle

    monkeypatch.setattr(compiler.Kernel, "address", compile_only)
    monkeypatch.setitem(runnable_targets(), "foreign", cpu)
    settings.set_target("foreign")
    try:
        everyday_calls()
    finally:
        settings.set_target(None)
    assert len(needs) > 25
    assert [variant for variant, count in needs.items() if count] == []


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
