"""Checks that the arbiter passes every transfer on as it was, in order, and for the right core."""

from collections import deque

from weftcore.diagnosis.finding import Finding
from weftcore.diagnosis.samples import Samples
from weftcore.diagnosis.units import ARBITER
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.axi import ID_BITS, address_channel
from weftcore.sim.analyser import in_core

_REQUESTS, _RESPONSES = ("ar", "aw", "w"), ("r", "b")
_BUS = "arbiter.m_axi"


class ArbiterMonitor:
    """`finding` is its first mistake. It `is_stuck` if it last had work, and offered none on."""

    def __init__(self, config: Config) -> None:
        self._id_bits = config.used_id_bits
        self._length = address_channel(address_bits=config.address_bits)["len"]
        self._ports = [in_core(config, core, "lsu.m_axi") for core in range(config.cores)]
        self._inside = {name: deque[int]() for name in (*_REQUESTS, *_RESPONSES)}
        # The core of each write beat that is due.
        self._writers: deque[int] = deque()
        self.finding: Finding | None = None
        self.is_stuck = False

    def observe(self, samples: Samples) -> None:
        for name, inside in self._inside.items():
            cores, bus = self._of_cores(samples, name), self._of_bus(samples, name)
            entering, leaving = (cores, bus) if name in _REQUESTS else (bus, cores)
            inside += (payload for *_, payload in entering)
            for clock, core, payload in leaving:
                if payload != (taken := inside.popleft() if inside else None):
                    due = "nothing" if taken is None else f"{taken:#x}"
                    what = f"On {name.upper()} it passes on {payload:#x}, where it took {due}."
                    self._note(clock, core, what)
        self.is_stuck = self._is_stuck(samples, samples.first + samples.count - 1)

    def _of_bus(self, samples: Samples, name: str) -> list[tuple[int, int, int]]:
        clocks = samples.fires(f"{_BUS}.{name}").tolist()
        return [(clock, 0, samples.value(f"{_BUS}.{name}.payload", clock)) for clock in clocks]

    def _of_cores(self, samples: Samples, name: str) -> list[tuple[int, int, int]]:
        """Each transfer's clock and core, and its payload as the bus must carry it."""
        transfers, length = [], self._length
        for clock, core in sorted(
            (clock, core)
            for core, port in enumerate(self._ports)
            for clock in samples.fires(f"{port}.{name}").tolist()
        ):
            payload = samples.value(f"{self._ports[core]}.{name}.payload", clock)
            if name == "aw":
                self._writers += [core] * ((payload >> length.offset) % (1 << length.width) + 1)
            if name != "w":
                rest, own_id = divmod(payload, 1 << ID_BITS)
                payload = rest << self._id_bits | core << ID_BITS | own_id
            elif not self._writers or self._writers.popleft() != core:
                self._note(clock, core, f"It takes write data from core {core} out of turn.")
            transfers.append((clock, core, payload))
        return transfers

    def _is_stuck(self, samples: Samples, clock: int) -> bool:
        def any_valid(ports: list[str], names: tuple[str, ...]) -> bool:
            return any(samples.value(f"{x}.{name}.valid", clock) for x in ports for name in names)

        if any_valid([_BUS], _REQUESTS) or any_valid(self._ports, _RESPONSES):
            return False
        if self._writers:
            return any_valid([self._ports[self._writers[0]]], ("w",))
        return any(self._inside.values()) or any_valid(self._ports, _REQUESTS)

    def _note(self, clock: int, core: int, what: str) -> None:
        if self.finding is None or clock < self.finding.clock:
            self.finding = Finding(clock, ARBITER, what, core=core)
