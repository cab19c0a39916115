"""What a benchmark reports."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

from weftcore.runtime.run import Run

_VALUES_END = 60


@dataclass(frozen=True)
class Figure:
    """`unit` is "%" for a share, "×" for a ratio, or any other for a plain number. The target is
    a least value, or with `is_limit` a greatest.
    """

    label: str
    value: float
    unit: str = "%"
    target: float | None = None
    is_limit: bool = False
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def is_met(self) -> bool:
        if self.target is None:
            return True
        return self.value <= self.target if self.is_limit else self.value >= self.target

    def __str__(self) -> str:
        value, bound = self._spell(self.value), "≤" if self.is_limit else "≥"
        target = "" if self.target is None else f"  {bound} {self._spell(self.target)}"
        room, verdict = _VALUES_END - len(value), "" if self.is_met else " missed"
        *first, last = textwrap.wrap(self.label, room - 1)
        return "\n".join([*first, f"{last:{room}}{value}{target}{verdict}"])

    def _spell(self, value: float) -> str:
        if self.unit == "%":
            return f"{value:.1%}"
        return f"{value:,.2f}×" if self.unit == "×" else f"{value:,.0f} {self.unit}".rstrip()


def accounts(run: Run) -> dict[str, Any]:
    """Every cycle of a run by its use: the engine took a row, or idled for one cause."""
    assert run.counters is not None
    keys = ("cycles", "macs", "utilization", "bytes_read", "bytes_written", "stalls")
    keys += ("dram_part", "clock_mhz", "dram_utilization", "dram") if run.dram else ()
    return {"config": str(run.config), "active": run.counters["active"]} | {
        key: getattr(run, key) for key in keys
    }
