"""Vectors for the designs that run commands on a memory: the accelerator, and its LSU."""

from dataclasses import replace
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, Graph
from weftcore.compiler.ir.reference import evaluate
from weftcore.export.ip.benches.vectors import SEED, Vectors
from weftcore.export.ip.layout import Layout
from weftcore.golden.machine.transfer import memory_runs
from weftcore.golden.mma import BlockScaled
from weftcore.golden.spec.commands import COMMAND_BYTES, Load, Store, Transfer, encode
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FORMATS, FP64
from weftcore.golden.spec.quantization import Requantization
from weftcore.golden.spec.registers import (
    MAGIC,
    WINDOW_PAGE_BYTES,
    Control,
    Interrupt,
    Register,
    Status,
)
from weftcore.hdl.control.ecc_monitor import wipe_cycles
from weftcore.hdl.memories.access import READ_LATENCY
from weftcore.runtime.operators import Operators

_MOST_CYCLES = 200_000


class _Recorder(Operators):
    """Each operator becomes a program in one memory, and returns the golden model's result."""

    def __init__(self, config: Config) -> None:
        self.config, self.layout = config, Layout()
        self.macs: list[int] = []
        self.programs: list[tuple[int, int]] = []
        self.before: dict[int, bytes] = {}
        self.after: dict[int, bytes] = {}
        self.stored: set[int] = set()

    def _execute(self, graph: Graph, operands: dict[str, Any]) -> Array:
        compiled = self.layout.compile(graph, self.config)
        words, (output,) = compiled.program.words, graph.outputs
        result = evaluate(graph, operands, self.config.gpu)[output]
        ring = self.layout.allocate(len(words))
        self.programs.append((ring, len(words) // COMMAND_BYTES))
        self.before[ring] = words
        self.before |= {address: array.tobytes() for address, array in compiled.constants}
        self.before |= {compiled.views[name].address: x.tobytes() for name, x in operands.items()}
        self.after[compiled.views[output].address] = result.tobytes()
        addresses = np.arange(self.layout.end)
        for store in (each for each in compiled.program.commands if isinstance(each, Store)):
            self.stored.update(memory_runs(store).view(addresses).ravel().tolist())
        self.macs.append(sum(layer.macs for layer in compiled.layers))
        return result


def for_accelerator(accelerator: Any, config: Config) -> Vectors:
    """A layer that keeps the matrix engine busy, and small jobs for the other paths and formats."""
    device, random = _Recorder(config), np.random.default_rng(SEED)

    def draw(name: str, *shape: int) -> Array:
        format = FORMATS[name]
        if format.is_float:
            return random.normal(size=shape).astype(format.dtype)
        return random.integers(0, 256, shape, np.uint8).astype(format.dtype)

    rows, cols = config.pe_rows, config.pe_cols
    operands = () if config.mma is None else config.mma.operand_formats
    formats = list(dict.fromkeys([*(format.name for format in operands), *config.array_formats]))
    if config.has_array:
        x, w = draw("int8", 96, 4 * rows), draw("int8", 4 * cols, 4 * rows)
        scales = random.uniform(0.5, 1, len(w)) / (128 * np.sqrt(4 * rows))
        bias = random.integers(-5000, 5000, len(w), np.int32)
        device.linear(x, w, bias, zero_points=(3, 0), requantize=Requantization(scales))
    elif formats[0] != FP64.name:
        device.linear(draw(formats[0], 32, 8 * rows), draw(formats[0], cols, 8 * rows))
    for name in formats:
        device.matmul(draw(name, 3, 10), draw(name, 10, 5))
    for format in () if config.mma is None else config.mma.scaled_formats:
        x = BlockScaled.quantize(random.normal(size=(3, 40)), format.name)
        device.matmul(x, x.T)
    device.max_pool2d(draw("int8", 1, 3, 4, 4), 2)
    if config.has_floats:
        device.softmax(random.normal(size=(2, 5)).astype(np.float32))

    vectors = Vectors(["axi_memory.v", "accelerator_test.v"], sum(device.macs), _MOST_CYCLES)
    vectors.cycles += wipe_cycles(config)
    vectors.parameters = {
        **{f"REGISTER_{register.name}": register.value for register in Register},
        **_bus_parameters(accelerator, config),
        "MAGIC": MAGIC,
        "IDENTITY": config.identity,
        "CONTROL_RESET": Control.RESET.value,
        "STATUS_RESETTING": Status.RESETTING.value,
        "INTERRUPTS": (Interrupt.DONE | Interrupt.FAULT).value,
        "RING_MASK": (1 << max(count for _, count in device.programs).bit_length()) - 1,
        "PROGRAMS": len(device.programs),
        "FIRST_MACS": device.macs[0],
    }
    vectors.add_memory(device.layout.end, device.before, device.after, device.stored)
    vectors.add_file("programs.hex", (f"{ring:x} {count:x}" for ring, count in device.programs))
    return vectors


def for_lsu(controller: Any, config: Config) -> Vectors:
    """Unaligned rows, one of them across a page, are gathered and written back in reverse."""
    rows, length, pitch, source, target = 7, 149, 211, 3_501, 6_003
    data = np.random.default_rng(SEED).integers(0, 256, (rows, pitch), np.uint8)
    shared: dict[str, Any] = {
        "scratchpad": 5,
        "length": length,
        "counts": (1, 1, 1, rows),
        "scratchpad_strides": (0, 0, 0, length),
    }
    commands = (
        Load(memory=source, memory_strides=(0, 0, 0, pitch), **shared),
        Store(memory=target + (rows - 1) * length, memory_strides=(0, 0, 0, -length), **shared),
    )
    vectors = Vectors(["axi_memory.v", "lsu_test.v"], macs=0, cycles=5000)
    vectors.parameters = {
        "SCRATCHPAD_BYTES": config.scratchpad_bytes,
        **_bus_parameters(controller, config),
        "WORD_BYTES": config.word_bytes,
        "COMMAND_BYTES": COMMAND_BYTES,
        "READ_LATENCY": READ_LATENCY,
    }
    vectors.add_memory(8192, {source: data.tobytes()}, {target: data[::-1, :length].tobytes()})
    vectors.add_file("commands.hex", (_at_origin(command, config) for command in commands))
    return vectors


def _origin(config: Config) -> int:
    """With wide addresses, the memory starts a page below the last multiple of 4 GiB."""
    return max((1 << config.address_bits) - (1 << 32) - WINDOW_PAGE_BYTES, 0)


def _bus_parameters(component: Any, config: Config) -> dict[str, int]:
    high, low = divmod(_origin(config), 1 << 32)
    return {
        "BUS_BYTES": config.bus_bytes,
        "ID_BITS": len(component.m_axi.ar.p.id),
        "ADDRESS_BITS": config.address_bits,
        "ORIGIN_HIGH": high,
        "ORIGIN_LOW": low,
    }


def _at_origin(command: Transfer, config: Config) -> str:
    """In hexadecimal, with the upper bits of its address where the LSU takes them."""
    high, low = divmod(_origin(config) + command.memory, 1 << 32)
    return (encode(replace(command, memory=low))[:-4] + high.to_bytes(4, "little"))[::-1].hex()
