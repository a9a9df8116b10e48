import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import normal

FLOAT_BITS = [0x7F800000, 0xFF800000, 0x7FC00000, 0xFFC00123, 0x7F800001, 0x80000000, 1, 0x7F7FFFFF]
QUANTIZED = nc.quantize(normal((3, 5)), "uint4", axis=0)
ARRAYS = {
    "net_floats": ("floats", np.array(FLOAT_BITS, np.uint32).view(np.float32)),
    "net_layer_0_w": ("layer.0.w", normal((5, 7))),
    "net_layer_0_w_10": ("layer/0/w", np.array([0.1, -np.inf, np.nan, 5e-324, 1e300])),
    "net_int": ("int", np.array([-(2**31), 2**31 - 1], np.int32)),
    "net_x_x": ("*/ x \\\n x ??/", np.array([-(2**63), 5], np.int64)),
    "net_data": ("\N{SNOWMAN}", np.array([2**64 - 1], np.uint64)),
    "net_half": ("half", normal(9).astype(ml_dtypes.bfloat16)),
    "net_byte": ("byte", np.array(-128, np.int8)),
}
EXPECTED = {name: values.tobytes() for name, (_, values) in ARRAYS.items()} | {
    "net_q": QUANTIZED.tobytes(),
    "net_q_scale": QUANTIZED.scale.tobytes(),
    "net_q_zero_point": QUANTIZED.zero_point.tobytes(),
    "net_q_shape": np.array([3, 5], np.uint32).tobytes(),
    "lone_1_data": b"\1\0",
}


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-x", "c++"]], ids=["C", "C++"])
def test_a_compiled_program_gives_the_same_bytes_back(tmp_path, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    nc.save(tmp_path / "net.h", {**dict(ARRAYS.values()), "q": QUANTIZED, "none": np.zeros((0, 2))})
    nc.save(tmp_path / "lone-1.h", np.array([True, False]))
    writes = "".join(f"fwrite({name}, 1, sizeof {name}, stdout);" for name in EXPECTED)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\n#include "net.h"\n#include "lone-1.h"\n'
        f"int main(void) {{ {writes} return (uintptr_t) net_byte % 16 + net_none_size; }}\n"
    )
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run([*compiler, *strict, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    done = subprocess.run([tmp_path / "main"], capture_output=True, check=True)
    assert done.stdout == b"".join(EXPECTED.values())


def test_a_header_is_never_read(tmp_path):
    nc.save(tmp_path / "a.h", [1, 2])
    with pytest.raises(nc.Error, match="does not read it"):
        nc.load(tmp_path / "a.h")
