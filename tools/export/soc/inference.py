"""One run of a model as the firmware holds it: with its inputs and the golden model's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array
from weftcore.compiler.ir.reference import evaluate
from weftcore.export.ip.manifest import COMMANDS_FILE, WEIGHTS_FILE
from weftcore.export.ip.model_folder import folder_files
from weftcore.export.ip.model_header import c_name
from weftcore.export.soc.boards import Board
from weftcore.export.soc.firmware.build import Files
from weftcore.frontend.boundary import ImportedModel
from weftcore.frontend.values import stored
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.registers import WINDOW_PAGE_BYTES
from weftcore.verilog.folders import MARK


@dataclass(frozen=True)
class Inference:
    """The firmware lies at the start of the DRAM and the model's memory at its end. Just below
    that, from `outputs_offset`, the firmware collects the outputs.

    `golden` has the tensors of the graph that are the model's outputs, in their order.
    """

    model: ImportedModel
    board: Board
    dram_bytes: int
    outputs_offset: int
    golden: list[tuple[str, Array]]
    files: Files

    @classmethod
    def of(
        cls, model: ImportedModel, inputs: Mapping[str, Any], config: Config, board: Board
    ) -> "Inference":
        manifest, files = folder_files(model, config)
        prepared, dram_bytes = model.prepare(inputs), board.dram_bytes(config)
        files["inputs.bin"] = b"".join(prepared[name].tobytes() for name in model.feeds)
        output_bytes = sum(tensor["bytes"] for tensor in manifest["outputs"])
        model_offset = dram_bytes - manifest["memory_bytes"]
        outputs_offset = model_offset - output_bytes - -output_bytes % WINDOW_PAGE_BYTES
        # Before the golden model's run, which takes long for what is far too large.
        embedded = sum(len(files[name]) for name in (COMMANDS_FILE, WEIGHTS_FILE, "inputs.bin"))
        _check_room(model, board, dram_bytes, outputs_offset, embedded + output_bytes)

        tensors = evaluate(model.graph, prepared, config.gpu)
        model.finish(tensors)  # Refuses inputs that break a guard.
        held = [stored(result.value) for result in model.results.values()]
        golden = [(x.name, tensors[x.name]) for x in held if not isinstance(x, np.ndarray)]
        files["golden_outputs.bin"] = b"".join(array.tobytes() for _, array in golden)
        files["placement.h"] = "\n".join(
            [
                f"/* {MARK} The model, and where it and its outputs go. */",
                '#include <generated/mem.h>\n\n#include "model.h"\n',
                f"#define MODEL {c_name(model.path)}",
                f"#define MODEL_BASE (MAIN_RAM_BASE + {model_offset:#x})",
                f"#define OUTPUTS_BASE (MAIN_RAM_BASE + {outputs_offset:#x})\n",
            ]
        )
        in_folder = {f"model/{name}": contents for name, contents in files.items()}
        return cls(model, board, dram_bytes, outputs_offset, golden, in_folder)

    @property
    def output_bytes(self) -> int:
        return sum(array.nbytes for _, array in self.golden)

    def check_room(self, firmware: bytes) -> None:
        _check_room(self.model, self.board, self.dram_bytes, self.outputs_offset, len(firmware))

    def outputs(self, collected: bytes) -> dict[str, Array]:
        """The model's outputs, from the bytes that the firmware collected."""
        tensors, offset = {}, 0
        for name, like in self.golden:
            tensors[name] = np.frombuffer(collected, like.dtype, like.size, offset)
            tensors[name] = tensors[name].reshape(like.shape)
            offset += like.nbytes
        return {name: result.read(tensors) for name, result in self.model.results.items()}

    def difference(self, collected: bytes) -> str | None:
        """The first output that is not the golden model's in every bit."""
        offset = 0
        for output, (_, golden) in zip(self.model.results, self.golden, strict=True):
            own = np.frombuffer(collected, np.uint8, golden.nbytes, offset)
            is_wrong = own != np.frombuffer(golden.tobytes(), np.uint8)
            if count := int(is_wrong.reshape(-1, golden.itemsize).any(axis=1).sum()):
                return f"the output {output!r} differs in {count:,} of {golden.size:,} elements"
            offset += golden.nbytes
        return None


def _check_room(
    model: ImportedModel, board: Board, dram_bytes: int, room: int, firmware_bytes: int
) -> None:
    if firmware_bytes > room:
        working = dram_bytes - room
        raise Error(
            f"{model.path} is too large for the board {board.name}, whose DRAM has "
            f"{dram_bytes:,} bytes: the firmware takes {firmware_bytes:,} with the weights and "
            f"inputs in it, and the model runs in {working:,} more"
        )
