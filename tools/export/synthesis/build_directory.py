"""A folder of Verilog, and the programs that work on it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from weftcore.sim.progress import Progress
from weftcore.sim.requirements import REQUIREMENTS, Package
from weftcore.sim.toolchain import run_tool

# After flattening, a net has a name in every module that it passes. This marks the register's own.
REGISTER_ATTRIBUTE = "weftcore_register"


@dataclass(frozen=True)
class BuildDirectory:
    """`files` is the design, with the module `top` first. Paths are relative to `folder`."""

    folder: Path
    top: str
    files: Mapping[str, str]

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text, encoding="utf-8")

    def read(self, name: str) -> str:
        return (self.folder / name).read_text(encoding="utf-8")

    def run(self, step: str, program: str, arguments: Sequence[str], entry: str = "") -> str:
        """What the program printed, which also stays in `PROGRAM.log`. `entry` is the function
        that starts another program of the same Python package.
        """
        command = [program]
        if isinstance(requirement := REQUIREMENTS.get(program), Package):
            package = requirement.module
            entry = entry or package.replace("yowasp", "run")
            call = f"import sys, {package}; sys.exit({package}.{entry}(sys.argv[1:]))"
            command = [sys.executable, "-P", "-c", call]
        log = f"{program.removeprefix('yowasp-')}.log"
        with Progress(step) as progress:
            run_tool(
                step,
                [*command, *arguments],
                self.folder,
                lambda: progress.update(program),
                job=program,
                log_name=log,
            )
        return self.read(log)

    def synthesize(self, program: str, script: str, step: str = "synthesizing") -> None:
        """Run a Yosys script on the design, checked and flattened."""
        reading = [
            *(f"read_verilog -sv {name}" for name in self.files),
            f"hierarchy -check -top {self.top}",
            "proc",
            "check -assert",
            f"setattr -set {REGISTER_ATTRIBUTE} 1 t:$dff %co1:+[Q] t:* %d",
            "flatten",
            f"rename -hide a:{REGISTER_ATTRIBUTE} %a a:{REGISTER_ATTRIBUTE} %d",
        ]
        self.write("synthesis.ys", "\n".join([*reading, script]))
        self.run(step, program, ["-s", "synthesis.ys"])
