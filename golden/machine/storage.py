"""Memory, scratchpad and accumulators, and one command's access to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from weftcore.golden.machine.races import Moment, RaceDetector
from weftcore.golden.machine.region import Region, Space
from weftcore.golden.spec.errors import DeviceFault, Fault

# What a command does to the data, once it has made its claims. It may be called in many runs.
Effect = Callable[[], object]

_RANGE_FAULTS = {
    Space.SCRATCHPAD: (Fault.SCRATCHPAD_RANGE, Fault.SCRATCHPAD_RANGE),
    Space.ACCUMULATORS: (Fault.ACCUMULATOR_RANGE, Fault.ACCUMULATOR_RANGE),
    Space.MEMORY: (Fault.BUS_READ, Fault.BUS_WRITE),
}


@dataclass
class Storage:
    """A command claims all that it touches, and only then looks at it. `reads` and `writes` are
    its claims so far. `races` is None in a replay, which looks for them itself.
    """

    arrays: dict[Space, NDArray[Any]]
    races: RaceDetector | None
    moment: Moment
    times_out: bool = False
    reads: list[Region] = field(default_factory=list[Region])
    writes: list[Region] = field(default_factory=list[Region])

    def claim(self, reads: Sequence[Region], writes: Sequence[Region]) -> None:
        """Stop at a place that does not exist, and refuse a race. The lowest fault code wins."""
        accesses = [(region, False) for region in reads] + [(region, True) for region in writes]
        faults = []
        for region, is_write in accesses:
            low, high = region.bounds
            if low < 0 or high > len(self.arrays[region.space]):
                faults.append(_RANGE_FAULTS[region.space][is_write])
        if faults:
            raise DeviceFault(min(faults))
        if self.times_out:
            raise DeviceFault(Fault.COMMAND_TIMEOUT)
        if self.races:
            for region, is_write in accesses:
                self.races.touch(self.moment, region, is_write)
        self.reads.extend(reads)
        self.writes.extend(writes)

    def __getitem__(self, region: Region) -> NDArray[Any]:
        """A view of bytes, or of accumulator rows with one more axis for their columns."""
        return region.view(self.arrays[region.space])
