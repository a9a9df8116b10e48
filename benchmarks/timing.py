"""What a benchmark is, and how it is measured.

An area is a module with a generator `cases(scale, folder)`. `scale` is 1, or 10 for the run at ten
times the usual size, in which an area yields only its largest cases. `folder` is for its files.
A case's data is made in `prepare`, so that cases which are filtered out cost nothing:

    def cases(scale, folder):
        size = 2**25 * scale
        yield Case("float32 to float16", partial(halves, size), target=2, work=size)

    def halves(size):
        x = np.ones(size, np.float32)
        return {"narrowcast": lambda: nc.cast(x, "float16"), "NumPy": lambda: x.astype(np.float16)}
"""

import math
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from narrowcast.commands.layers.timing import SETTLE_SECONDS, time_rounds

OURS = "narrowcast"

# A child starts with its parent's peak memory, so a small process in between starts the command.
_WATCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Group:
    """Cases with one target between them: on the geometric mean of ratios, or on summed times."""

    name: str
    target: float
    is_summed: bool = False
    peers: tuple[str, ...] = ()
    """Whom it is measured against, if not the same peers as its cases."""


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[], dict]
    """Returns `OURS` and the peers by name: all functions, or all `Command`s."""
    target: float = 1
    """The least ratio wanted of the fastest peer's time to ours."""
    work: float | None = None
    """Values, bytes or operations in one call, for a rate in 10^9 a second."""
    groups: Sequence[Group] = ()
    count: int = 1
    """How often it occurs in a summed group."""
    aside: tuple[str, ...] = ()
    """Contestants that are timed and shown, but do not count as this case's peers."""
    rounds: int = 5
    settle: float = SETTLE_SECONDS


class Command:
    """A whole process as a contestant. `before` runs untimed, to clear the last output away."""

    def __init__(self, *arguments, before=None):
        self.arguments, self.before, self.peak_bytes = list(map(str, arguments)), before, 0

    @classmethod
    def narrowcast(cls, *arguments, before=None):
        return cls(sys.executable, "-m", "narrowcast", *arguments, before=before)

    def time(self):
        if self.before:
            self.before()
        watched = [sys.executable, "-S", "-c", _WATCHER, *self.arguments]
        done = subprocess.run(watched, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{' '.join(self.arguments)} failed:\n{done.stderr}")
        seconds, peak_bytes = map(float, done.stdout.split())
        self.peak_bytes = max(self.peak_bytes, peak_bytes)
        return seconds


@dataclass(frozen=True)
class Result:
    case: Case
    seconds: dict[str, float]
    """Each contestant's best round."""
    peak_bytes: float
    """Of our whole process for a command. For a function, what one call adds, output included."""

    def fastest_peer(self, among=()):
        peers = [name for name in self.seconds if name != OURS and name not in self.case.aside]
        candidates = [name for name in among if name in self.seconds] if among else peers
        return min(candidates, key=self.seconds.get, default=None)

    def ratio(self, among=()):
        peer = self.fastest_peer(among)
        return self.seconds[peer] / self.seconds[OURS] if peer else math.nan


def measure(case):
    contestants = case.prepare()
    ours = contestants[OURS]
    if isinstance(ours, Command):
        rounds = [[each.time() for each in contestants.values()] for _ in range(case.rounds)]
        best = dict(zip(contestants, map(min, zip(*rounds, strict=True)), strict=True))
        return Result(case, best, ours.peak_bytes)
    rounds = time_rounds(contestants, case.rounds, case.settle)
    return Result(case, {name: min(times) for name, times in rounds.items()}, _peak_added(ours))


def group_ratio(group, results):
    members = [each for each in results if group in each.case.groups]
    members = [each for each in members if each.fastest_peer(group.peers)]
    if not members:
        return math.nan
    if group.is_summed:
        ours = [each.case.count * each.seconds[OURS] for each in members]
        theirs = [time * each.ratio(group.peers) for time, each in zip(ours, members, strict=True)]
        return sum(theirs) / sum(ours)
    return math.exp(sum(math.log(each.ratio(group.peers)) for each in members) / len(members))


def _peak_added(call):
    if sys.platform != "linux":
        return math.nan
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = _high_water_mark()
    call()
    return _high_water_mark() - before


def _high_water_mark():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
