"""From a configuration to a report."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weftcore.export.ip.folder import ip_files
from weftcore.export.synthesis import activity, asic, ecp5, xilinx
from weftcore.export.synthesis.build_directory import BuildDirectory
from weftcore.export.synthesis.liberty import Liberty
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.sim.requirements import require
from weftcore.verilog.folders import replace_files, with_checksums, write_folder
from weftcore.verilog.tops import FILE_LIST

_OWN_FOLDER = ".weftcore-synth"


def for_ecp5(
    top: str,
    config: Config,
    *,
    device: str = "85k",
    mhz: float = 75,
    until: str = "routing",
    seed: int = 1,
    folder: Path | None = None,
) -> dict[str, Any]:
    """Resources and clock rate on an FPGA. The tools' files stay in `folder`, if one is given."""
    device = ecp5.resolve_device(device)
    require(*ecp5.PROGRAMS)
    with _build_directory(top, config, folder) as build:
        report = ecp5.implement(build, device, mhz, until, seed)
    return _heading("ecp5", top, config) | {"goal_mhz": mhz} | report


def for_xilinx(
    top: str, config: Config, *, family: str = "xc7", folder: Path | None = None
) -> dict[str, Any]:
    """Resources in a family of FPGAs."""
    require(*xilinx.PROGRAMS)
    with _build_directory(top, config, folder) as build:
        report = xilinx.count_resources(build, family)
    return _heading("xilinx", top, config) | report


def for_asic(
    top: str,
    config: Config,
    *,
    liberty: Path | None = None,
    timing: bool = True,
    power: bool = True,
    folder: Path | None = None,
) -> dict[str, Any]:
    """Area, clock rate and power in standard cells. Power needs the timing."""
    power = power and timing
    require(*asic.PROGRAMS, *activity.PROGRAMS * power)
    library = Liberty.load(liberty)
    with _build_directory(top, config, folder) as build:
        switching = activity.measure(build) if power else None
        report = asic.estimate(build, library, switching, is_timed=timing)
    return _heading("asic", top, config) | report


def _heading(target: str, top: str, config: Config) -> dict[str, Any]:
    return {"target": target, "top": top, "config": config.to_dict()}


@contextlib.contextmanager
def _build_directory(top: str, config: Config, folder: Path | None) -> Iterator[BuildDirectory]:
    """The tools work elsewhere, and `folder` gets all their files once they have succeeded."""
    # The tools write files with names such as `netlist.v`, and ask nobody.
    if folder and folder.is_dir() and any(folder.iterdir()) and not (folder / _OWN_FOLDER).exists():
        raise Error(f"{folder}: its files might be replaced; name a new or an empty folder")
    design = ip_files(top, config)
    checked = with_checksums(folder, design) if folder else {}
    with tempfile.TemporaryDirectory(prefix="weftcore-") as name:
        scratch = Path(name)
        write_folder(scratch, design)
        verilog = {name: design[name] for name in design[FILE_LIST].split()}
        yield BuildDirectory(scratch, Path(next(iter(verilog))).stem, verilog)
        if folder:
            paths = (path for path in scratch.rglob("*") if path.is_file())
            made = {str(path.relative_to(scratch)): path.read_bytes() for path in paths}
            replace_files(folder, {**made, **checked, _OWN_FOLDER: b""})
