"""A design that is measured, and its changed Verilog in the place of the real one."""

import contextlib
import ctypes
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from weftcore.testbench.coverage import Coverage
from weftcore.verification.search import Outcome
from weftcore.verification.signoff.netlist import read_design
from weftcore.verification.signoff.structure import Structure
from weftcore.verilog import convert, readable

# The part of a case that runs the RTL and checks it. It can be repeated.
Trial = Callable[[], Any]
RunTrial = Callable[[Trial], Any]

_HEADER = Path(__file__).with_name("signoff.h")


class Design(ABC):
    """Verilog as `files`, and analysed, with the checks that judge it."""

    def __init__(self, title: str, top: str, files: dict[str, str]) -> None:
        self.title, self.top, self.files = title, top, files
        self.modules = read_design(files)
        self.structure = Structure(self.modules, top)

    @abstractmethod
    def empty_bins(self) -> Coverage: ...

    @abstractmethod
    def passing_regression(
        self, seed: int, only: str, run_trial: RunTrial = operator.call
    ) -> Iterator[Outcome]:
        """Of the properties whose names match `only`. A failing design has no figure to measure."""

    @abstractmethod
    def with_fingerprint(self, changed: Mapping[str, str]) -> dict[str, str]:
        """These files, and what hashes the pins into `signoff_fingerprint` in each cycle."""

    def standing_in(
        self, changed: Mapping[str, str], *options: str
    ) -> contextlib.AbstractContextManager[ctypes.CDLL]:
        """Within the block the `compiled` backend runs these files, so the checks stay the real
        ones. `options` go to Verilator.
        """
        files = {name: _as_exported(text) for name, text in {**self.files, **changed}.items()}
        flags = ("-CFLAGS", f"-include {_HEADER.name}", *options)
        return self._simulating(files, {_HEADER.name: _HEADER.read_text()}, flags)

    @abstractmethod
    def _simulating(
        self, files: dict[str, str], headers: dict[str, str], flags: tuple[str, ...]
    ) -> contextlib.AbstractContextManager[ctypes.CDLL]: ...


def keeping_multiplexers() -> contextlib.AbstractContextManager[object]:
    """Leaves out the export's last step, which turns those before registers into `if`s and joins
    operators.
    """
    return mock.patch.object(convert, "made_readable", side_effect=lambda module, **_: module)


def _as_exported(text: str) -> str:
    module, end, rest = text.partition("endmodule\n")
    return readable.made_readable(module + end) + rest
