"""The walk: run a kernel body over every element of some operands, on all cores.

Python cuts the index space into plain regions (`space`) and those into tiles (`tiling`). One
native loop (`walker`) then hands the tiles to the body (`tile`), and passes whatever is not
contiguous through scratch (`movers`, `packed_mover`). Making a walk takes about 0.1 ms, so plans
keep theirs.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping

from narrowcast.jit import Job, current_target
from narrowcast.jit.compiler import Kernel
from narrowcast.layout import Shape
from narrowcast.walk.space import Access, regions
from narrowcast.walk.tile import Port
from narrowcast.walk.tiling import TASK_ELEMENTS, Tiling

MIN_LANES = 16


class Walk:
    """`run(*addresses)` takes each operand's addresses, in the order of `operands`.

    The body gets a `Port` for each operand by its name, and the `options`. `nanoseconds` is the
    rough cost of an element on one core. `lanes` fixes the width of a span on every target;
    a body that needs few registers gives the `widest` that it gains from instead. One that
    goes over its tile more than once keeps it in cache with `largest_tile`, in elements.
    Tiles are rounded up to whole rows, but never to twice that.
    """

    def __init__(
        self,
        body: Kernel,
        shape: Shape,
        operands: Mapping[str, Access],
        options: Mapping[str, Hashable] | None = None,
        *,
        nanoseconds: float = 0.1,
        lanes: int | None = None,
        widest: int | None = None,
        largest_tile: int = TASK_ELEMENTS,
    ) -> None:
        accesses = [part for access in operands.values() for part in access.parts()]
        self.jobs: list[Job] = []
        for region in regions(shape, accesses):
            tiling = Tiling(region, accesses, nanoseconds, largest_tile)
            flat = map(tiling.port, range(len(accesses)))
            ports = {name: _gather_port(access, flat) for name, access in operands.items()}
            width = lanes or _choose_lanes(tiling.row_length, widest)
            self.jobs.append(tiling.job(body.address(lanes=width, **ports, **(options or {}))))
        self.threads = max((job.threads for job in self.jobs), default=1)
        """How many copies an operand with `each_thread` needs."""
        self.run: Callable[..., int] = self.jobs[0].run if len(self.jobs) == 1 else self._run_each

    def _run_each(self, *addresses: object) -> int:
        status = 0
        for job in self.jobs:
            status |= job.run(*addresses)
        return status


def _gather_port(access: Access, flat: Iterator[Port]) -> Port:
    codes, scaling = next(flat), access.form.scaling
    if scaling is None:
        return codes
    # The block is left out, since the walk has dealt with it: one kernel serves every size.
    return codes._replace(scaling=scaling.map(lambda _: next(flat))._replace(block=()))


def _choose_lanes(row_length: int, widest: int | None) -> int:
    """By default two registers of float32, which fill one register with 16-bit codes."""
    widest = min(widest or 0, current_target().vector_bytes) or current_target().vector_bytes // 2
    return MIN_LANES if row_length < widest else max(MIN_LANES, widest)
