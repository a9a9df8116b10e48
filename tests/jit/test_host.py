"""Which CPU the process has, and how much of it."""

import functools
from types import SimpleNamespace

import pytest

import narrowcast as nc
from narrowcast.jit import host, job
from narrowcast.jit.targets import runnable_targets

V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/pod/a:b", {"pod/a:b/cpu.max": "max 1000", "pod/cpu.max": "4000 1000"}, [4]),
        ("3:cpu,cpuacct:/docker/f00\n0::/", {"cpu/cpu.cfs_quota_us": "50000\n"} | V1_PERIOD, [0.5]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n"} | V1_PERIOD, []),
        ("3:cpuset:/", {"cpu/cpu.cfs_quota_us": "50000\n"} | V1_PERIOD, []),
        ("", {}, []),
    ],
)
def test_quotas_are_read_from_both_versions_of_control_groups(tmp_path, groups, files, quotas):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(host.cpu_quotas(tmp_path)) == quotas


def test_a_quota_limits_the_cpus(monkeypatch):
    monkeypatch.setattr(host, "cpu_quotas", lambda root: [64, 0.2])
    assert host.usable_cpus.__wrapped__() == 1


def test_a_job_has_no_more_threads_than_there_are_cpus(set_threads, monkeypatch):
    monkeypatch.setattr(host, "usable_cpus", functools.cache(lambda: 3))
    set_threads(64)
    assert (nc.get_num_threads(), job.threads_for(nanoseconds=1e9)) == (64, 3)


@pytest.fixture
def pose_as(monkeypatch):
    def targets(triple, system, capabilities=0):
        library = SimpleNamespace(getauxval={16: capabilities}.get)
        monkeypatch.setattr(host.binding, "get_process_triple", lambda: triple)
        monkeypatch.setattr(host, "platform", host.platform.__wrapped__)
        monkeypatch.setattr(host, "sys", SimpleNamespace(platform=system))
        monkeypatch.setattr(host, "ctypes", SimpleNamespace(CDLL=lambda name: library))
        return runnable_targets.__wrapped__()

    return targets


def test_an_emulated_x64_python_gets_x64_code(pose_as, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "ARM64")
    baseline = pose_as("x86_64-pc-windows-msvc", "win32")["baseline"]
    assert baseline.triple == "x86_64-pc-windows-msvc"


@pytest.mark.parametrize(
    ("machine", "extras"),
    [
        (("arm64-apple-darwin24.1.0", "darwin"), ("dotprod",)),
        (("aarch64-unknown-linux-gnu", "linux", 0x10119FFF), ("dotprod",)),
        (("aarch64-unknown-linux-gnu", "linux", 0x887), ()),
    ],
)
def test_arms_dot_product_is_used_where_the_system_reports_it(pose_as, machine, extras):
    assert pose_as(*machine)["neon"].extras == extras


def test_another_architecture_is_refused_by_name(pose_as):
    with pytest.raises(nc.Error, match="this Python is riscv64"):
        pose_as("riscv64-unknown-linux-gnu", "linux")
