"""The compiled simulator, built from changed Verilog, in the place of the real one."""

import contextlib
import ctypes
from collections.abc import Iterator, Mapping
from pathlib import Path
from unittest import mock

from weftcore.golden.spec.config import Config
from weftcore.sim import compiled
from weftcore.sim.build import library_from_verilog
from weftcore.sim.harness_verilog import harness_verilog
from weftcore.verification.signoff.netlist import read_design
from weftcore.verification.signoff.structure import Structure
from weftcore.verilog import convert, readable

TOP = "accelerator"
_HEADER = Path(__file__).with_name("signoff.h")


class Design:
    """The Verilog of a configuration: as `files`, and analysed."""

    def __init__(self, config: Config) -> None:
        with keeping_multiplexers():
            self.config, self.files = config, harness_verilog(config)
        self.modules = read_design(self.files)
        self.structure = Structure(self.modules, TOP)

    @contextlib.contextmanager
    def standing_in(self, changed: Mapping[str, str], *options: str) -> Iterator[ctypes.CDLL]:
        """Within the block the `compiled` backend runs these files, so the checks stay the real
        ones. `options` go to Verilator.
        """
        files = {name: _as_exported(text) for name, text in {**self.files, **changed}.items()}
        files[_HEADER.name] = _HEADER.read_text()
        flags = ("-CFLAGS", f"-include {_HEADER.name}", *options)
        library = library_from_verilog(self.config, files, flags)
        with mock.patch.object(compiled, "simulator_library", return_value=library):
            yield ctypes.CDLL(str(library))


def keeping_multiplexers() -> contextlib.AbstractContextManager[object]:
    """Leaves out the export's last step, which turns those before registers into `if`s and joins
    operators.
    """
    return mock.patch.object(convert, "made_readable", side_effect=lambda module, **_: module)


def _as_exported(text: str) -> str:
    module, end, rest = text.partition("endmodule\n")
    return readable.made_readable(module + end) + rest
