"""Vectors for the designs whose ports are streams: the systolic array and the MMA unit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.ir import Array
from weftcore.export.ip.benches.vectors import SEED, Vectors
from weftcore.golden import mma
from weftcore.golden.mma import packing
from weftcore.golden.mma.operands import Operands
from weftcore.golden.mma.rounding import to_patterns
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP64, Mode
from weftcore.golden.systolic import lane_numbers, wrapped_sums
from weftcore.hdl import SystolicArray
from weftcore.hdl.mma.mma_unit import MmaUnit
from weftcore.hdl.mma.ports import encode_mode
from weftcore.testbench.mma import vector_fields
from weftcore.verilog.ports import flat_ports

_TILES = 4
_MMA_OPERATIONS = 128
_FP64_CYCLES = 1000

Item = dict[str, int]


def for_array(array: SystolicArray, config: Config) -> Vectors:
    """Tiles that are signed or not, transposed or not, and packed if the array has INT4."""
    random, rows, cols = np.random.default_rng(SEED), array.rows, array.cols
    weights: list[Item] = []
    inputs: list[Item] = []
    sums: list[Item] = []
    count = 4 * max(rows, cols, 8)
    for number in range(_TILES):
        signed, transposed, packed = number % 2, number // 2, int(array.int4 and number == 1)
        tile = random.integers(0, 256, (rows, cols), np.uint8)
        x = random.integers(0, 256, (count, rows), np.uint8)
        addends = random.integers(-(2**31), 2**31, (count, cols), np.int32)
        d = _sums(_terms(x, 1, packed), _terms(tile.T, signed, packed), addends)
        kind = {"signed": signed, "transposed": transposed, "packed": packed}
        weights += [{"values": _bits(w), **kind} for w in (tile.T if transposed else tile)]
        inputs += [
            {"values": _bits(x[i]), "addends": _bits(addends[i]), "swap": int(i == 0)}
            | {"signed": 1, "packed": packed}
            for i in range(count)
        ]
        sums += [{"values": _bits(row)} for row in d]
    macs = len(inputs) * rows * cols + count * rows * cols * array.int4
    vectors = Vectors(["streams_test.v"], macs, cycles=4 * len(inputs) + 1000)
    for name, items in {"weights": weights, "inputs": inputs, "sums": sums}.items():
        _add_stream(vectors, array, name, items)
    return vectors


def for_output_array(array: SystolicArray, config: Config) -> Vectors:
    """Blocks of one term and of many, signed or not, with addends or without, and packed if the
    array has INT4.
    """
    random, rows, cols = np.random.default_rng(SEED), array.rows, array.cols
    items: dict[str, list[Item]] = {x: [] for x in ("weights", "inputs", "addend_rows", "sums")}
    long = 4 * max(rows, cols, 8)
    vectors = Vectors(["streams_test.v"], macs=0, cycles=1000)
    for number, terms in enumerate([long, long, 1, rows, long, long]):
        signed, add, packed = number % 2, number // 2 % 2, int(array.int4 and number == 1)
        a, b = (random.integers(0, 256, (side, terms), np.uint8) for side in (rows, cols))
        c = random.integers(-(2**31), 2**31, (rows, cols), np.int32) * add
        d = _sums(_terms(a, 1, packed), _terms(b, signed, packed), c)
        kind = {"signed": 1, "packed": packed, "add": add}
        items["inputs"] += [
            {"values": _bits(x), "last": int(k == terms - 1), **kind} for k, x in enumerate(a.T)
        ]
        items["weights"] += [{"values": _bits(x), "signed": signed, "packed": packed} for x in b.T]
        items["addend_rows"] += [{"values": _bits(x)} for x in c] * add
        items["sums"] += [{"values": _bits(x), "last": int(m == rows - 1)} for m, x in enumerate(d)]
        vectors.macs += terms * rows * cols << packed
        vectors.cycles += 4 * (terms + rows)
    for name, own in items.items():
        _add_stream(vectors, array, name, own)
    return vectors


def for_mma(unit: MmaUnit, config: Config) -> Vectors:
    """Some operations in each of the unit's modes."""
    random, modes = np.random.default_rng(SEED), unit.gpu.modes + unit.gpu.scaled_modes
    inputs: list[Item] = []
    results: list[Item] = []
    vectors = Vectors(["streams_test.v"], macs=0, cycles=1000)
    for mode in modes:
        count = 1 if mode.a == FP64 else max(2, _MMA_OPERATIONS // len(modes))
        m, n, k = unit.tile_of(mode.wider)
        a, b, c = stress_operands(mode, input_classes(mode)[0], random, count, (m, n, k))
        d = mma.matmul(a, b, c, gpu=unit.gpu, saturate=mode.saturate)
        operands = Operands.of(unit.gpu, a, b, c, saturate=mode.saturate)
        inputs += [_operation(unit, operands, number) for number in range(count)]
        results += [{"d": _accumulator_bits(tile, mode), "unsupported": 0} for tile in d]
        vectors.macs += count * m * n * k << mode.sparse
        vectors.cycles += count * (_FP64_CYCLES if mode.a == FP64 else 4)
    _add_stream(vectors, unit, "inputs", inputs)
    _add_stream(vectors, unit, "results", results)
    return vectors


def _operation(unit: MmaUnit, operands: Operands, number: int) -> Item:
    mode, layout = operands.mode, unit.inputs.payload.shape()

    def packed(name: str, patterns: Array, bits: int) -> int:
        pitch = layout[name].shape[0].width
        return sum(_bits(x) << i * pitch for i, x in enumerate(packing.pack(patterns, bits)))

    operation = {
        "mode": encode_mode(mode),
        "c": _accumulator_bits(operands.c[number], mode),
    }
    for side, values, format in (
        ("a", operands.a[number], mode.a),
        ("b", operands.b[number].T, mode.b),
    ):
        for name, (patterns, bits) in vector_fields(
            mode, side, to_patterns(values, format)
        ).items():
            operation[name] = packed(name, patterns, bits)
    if operands.index is not None:
        operation["index"] = packed("index", operands.index[number], 2)
    return operation


def _accumulator_bits(tile: Array, mode: Mode) -> int:
    patterns = to_patterns(tile, mode.accumulator).reshape(1, -1)
    return _bits(packing.pack(patterns, max(32, mode.accumulator.bits)))


def _terms(raw: NDArray[np.uint8], signed: int, packed: int) -> NDArray[np.int64]:
    """[row, lane] as [row, term]."""
    return lane_numbers(raw, 8, signed=bool(signed), packed=bool(packed)).reshape(len(raw), -1)


def _sums(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any]) -> NDArray[np.int32]:
    return wrapped_sums(a, b.T, c, 32).astype(np.int32)


def _bits(array: Array) -> int:
    return int.from_bytes(array.tobytes(), "little")


def _add_stream(vectors: Vectors, component: Any, name: str, items: Sequence[Item]) -> None:
    """A field that an item leaves out is 0 going in, and is not checked coming out."""
    is_input = component.signature.members[name].flow.name == "In"
    layout = getattr(component, name).payload.shape()
    widths = [(key, field.width) for key, field in layout if field.width][::-1]

    def text(item: Item, key: str, width: int) -> str:
        return f"{item.get(key, 0):0{width}b}" if is_input or key in item else "x" * width

    lines = ("_".join(["1", *(text(item, *field) for field in widths)]) for item in items)
    vectors.add_file(f"{name}.txt", lines)

    handshake = f"{name}_valid", f"{name}_ready"
    ports = [port.name for port in flat_ports(component) if port.name.startswith(f"{name}_")]
    payload = ", ".join(port for port in reversed(ports) if port not in handshake)
    module, instance = (
        ("stream_source", f"{name}_source") if is_input else ("stream_check", "check")
    )
    vectors.instances.append(
        f'{module} #(.WIDTH({layout.size}), .COUNT({len(items)}), .FILE("test/{name}.txt"))\n'
        f"  {instance} (.clk, .rst, .valid({name}_valid), .ready({name}_ready),\n"
        f"    .payload({{{payload}}}));\n"
    )
    if not is_input:
        vectors.parameters["RESULTS"] = len(items)
