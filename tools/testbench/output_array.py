"""Random traffic on an output-stationary array, whose sums and cycles must all be right."""

import math
import random
from collections import deque
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from amaranth import Value
from amaranth.lib import data

from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error
from weftcore.golden.systolic import lane_numbers, wrapped_sums
from weftcore.hdl.array.systolic_array import SystolicArray
from weftcore.testbench.bench import Agent, Bench
from weftcore.testbench.coverage import Coverage
from weftcore.testbench.designs.verilog import Verilog
from weftcore.testbench.failures import Mismatch
from weftcore.testbench.streams import Driver, Monitor

CASES = 10
_BLOCKS_IN_A_ROW = 6
_TERM_PORTS = ("inputs", "weights")


class Scenario(NamedTuple):
    """The stalls from which the ports of `terms` and of `rows` draw, and the number of `resets`.

    With `pauses`, runs of terms and pauses take every length up to that of the array's drain.
    """

    terms: tuple[float, ...]
    rows: tuple[float, ...]
    resets: int = 0
    pauses: bool = False


SCENARIOS = {
    "rates": Scenario((0.0,), (0.0,), pauses=True),
    "stalls": Scenario((0.0, 0.3), (0.0, 0.3, 0.7)),
    "gaps": Scenario((0.9,), (0.0, 0.7)),
    "resets": Scenario((0.0, 0.0, 0.3), (0.0, 0.0, 0.7), resets=20),
}


def check_output_array(
    array: SystolicArray,
    seed: int = 0,
    *,
    cases: int = CASES,
    backend: str | None = None,
    verilog: Verilog | None = None,
) -> Coverage:
    """Fail unless random blocks give the golden model's sums, with every transfer in its cycle.

    Runs `cases` each at full rate, with stalls, with long gaps and with resets, and returns the
    bins that they hit. `verilog` is an export of `array`, which then runs in its place.
    """
    if not isinstance(array, SystolicArray) or array.dataflow != "output":
        raise Error('check_output_array takes a SystolicArray with dataflow="output"')
    coverage = coverage_plan(array)
    for name in SCENARIOS:
        for case in range(whole_number("cases", cases, 1)):
            check_case(array, name, f"{seed} {case}", coverage, verilog, backend)
    return coverage


def check_case(
    array: SystolicArray,
    name: str,
    seed: str,
    coverage: Coverage,
    verilog: Verilog | None = None,
    backend: str | None = None,
) -> None:
    """Of the scenario `name`."""
    scenario, dice = SCENARIOS[name], random.Random(f"{name} {seed}")
    lengths = range(array.latency + array.rows + 2, 0, -1) if scenario.pauses else ()
    cycles = (scenario.resets + len(lengths) + _BLOCKS_IN_A_ROW) * (array.latency + 2 * array.rows)
    timeout = math.ceil(8 * cycles / (1 - max(scenario.terms + scenario.rows)))
    bench = Bench(verilog or array, seed=dice.getrandbits(32), timeout=timeout, backend=backend)
    traffic = Traffic(bench, array, coverage)
    for port, agent in traffic.ports.items():
        agent.stall = dice.choice(scenario.terms if port in _TERM_PORTS else scenario.rows)

    def put_blocks(count: int) -> None:
        for _ in range(count):
            terms = dice.choice([1, 1, array.rows, dice.randint(1, 2 * array.rows)])
            traffic.put_block(terms, add=array.addends and dice.random() < 0.5)

    async def test() -> None:
        for _ in range(scenario.resets):
            put_blocks(dice.randint(1, 3))
            await bench.clock(dice.randint(1, 2 * array.latency))
            await bench.reset()
        for length in lengths:
            traffic.put_block(length)
            await bench.clock(2 * length)
            traffic.put_block(1)
            await bench.clock(array.rows)
        put_blocks(_BLOCKS_IN_A_ROW)

    bench.run(test)


def coverage_plan(array: SystolicArray) -> Coverage:
    coverage, rows = Coverage(), array.rows
    terms = {"one": 1, "too few": range(1, rows), "rows": rows, "more": lambda n: n > rows}
    coverage.point("terms", terms)
    for flag, exists in (("add", array.addends), ("packed", array.int4)):
        coverage.point(flag, {"no": 0, "yes": 1} if exists else {"no": 0})
    for operand in "ab":
        coverage.point(operand, {"unsigned": 0, "signed": 1})
    coverage.cross("terms", "add")
    coverage.cross("a", "b", "packed")
    waits = ["an input for its weights", "weights for their input", "a last term", "a last row"]
    waits += ["a term for the sums", *["sums for addends", "addends for sums"] * array.addends]
    coverage.point("wait", waits)
    places = ["idle", "within a block", "with rows on their way", "as a row leaves"]
    coverage.point("reset", places)
    coverage.point("gap", {"past the drain, in a block": lambda n: n > array.latency + rows})
    return coverage


class _Term(NamedTuple):
    is_last: bool
    add: bool
    bins: dict[str, int]


class _Row(NamedTuple):
    due: int
    add: bool
    is_last: bool


class Traffic(Agent):
    """Puts random blocks on an array's `ports`, and checks the cycle of every transfer."""

    def __init__(self, bench: Bench, array: SystolicArray, coverage: Coverage) -> None:
        super().__init__(bench, "the array")
        self._array, self._coverage, self._dice = array, coverage, bench.random("blocks")
        self.ports: dict[str, Any] = {
            name: (Monitor if name == "sums" else Driver)(bench, _port(bench.dut, array, name))
            for name in array.signature.members
        }
        self._terms: deque[_Term] = deque()
        self._rows: deque[_Row] = deque()
        self._offered: _Row | None = None
        # Time stands still while the array stalls. A gap is that since a block's latest term.
        self._time = self._next_end = 0
        self._gap: int | None = None

    def put_block(self, terms: int, add: bool = False) -> None:
        array, dice, a, b = self._array, self._dice, [], []
        tag_bits = len(Value.cast(array.inputs.p.tag))
        tag = dice.getrandbits(tag_bits)
        for k in range(1, terms + 1):
            packed, is_last = array.int4 and dice.random() < 0.5, k == terms
            (column, x), (row, w) = (self._vector(n, packed) for n in (array.rows, array.cols))
            a, b = [*a, x], [*b, w]
            # Only the last term's tag and `add` count.
            flags = {"last": is_last, "tag": tag if is_last else dice.getrandbits(tag_bits)}
            flags |= {"add": add == is_last} if array.addends else {}
            self.ports["inputs"].put([column | flags])
            self.ports["weights"].put([row])
            bins = {"a": column["signed"], "b": row["signed"], "packed": packed}
            bins |= {"terms": terms, "add": add} if is_last else {}
            self._terms.append(_Term(is_last, add, bins))
        half = 1 << array.sum_bits - 1
        c = [[x - half for x in self._patterns(array.cols, array.sum_bits)] for _ in a[0]]
        if add:
            self.ports["addend_rows"].put({"values": row} for row in c)
        d = wrapped_sums(np.hstack(a), np.hstack(b).T, c if add else 0, array.sum_bits)
        self.ports["sums"].expect(
            {"values": x, "last": m == array.rows, "tag": tag} for m, x in enumerate(d, 1)
        )

    def _vector(self, lanes: int, packed: bool) -> tuple[dict[str, Any], Any]:
        bits = self._array.operand_bits
        item: Any = {"values": self._patterns(lanes, bits), "signed": self._dice.getrandbits(1)}
        item |= {"zeros": self._patterns(lanes, bits)} if self._array.zero_points else {}
        item |= {"packed": packed} if self._array.int4 else {}
        return item, lane_numbers(bits=bits, **item)

    def _patterns(self, count: int, width: int) -> list[int]:
        extremes = [0, 1, (1 << width - 1) - 1, 1 << width - 1, (1 << width) - 1]
        others = [self._dice.getrandbits(width) for _ in range(5)]
        return self._dice.choices(extremes + others, k=count)

    def sample(self) -> None:
        get = self.bench.simulation.get
        valid = {name: bool(get(agent.port.valid)) for name, agent in self.ports.items()}
        ready = {name: bool(get(agent.port.ready)) for name, agent in self.ports.items()}
        row = self._rows[0] if self._rows and self._rows[0].due <= self._time else None
        is_blocked = bool(self._offered) and not ready["sums"]
        lacks_addends = bool(row and row.add and not valid["addend_rows"])
        stalls = bool(row) and (is_blocked or lacks_addends)
        has_term = valid["inputs"] and valid["weights"]
        is_early = has_term and self._terms[0].is_last and self._time < self._next_end
        takes = has_term and not stalls and not is_early
        adds = bool(row and row.add) and not stalls

        self._compare("sums", "valid", valid["sums"], bool(self._offered))
        for name, expected in (("inputs", takes), ("weights", takes), ("addend_rows", adds)):
            if valid.get(name):
                self._compare(name, "ready", ready[name], expected)
        waits = {
            "an input for its weights": valid["inputs"] and not has_term,
            "weights for their input": valid["weights"] and not has_term,
            "a last term": is_early,
            "a last row": is_blocked and self._offered and self._offered.is_last,
            "a term for the sums": has_term and stalls,
            "sums for addends": lacks_addends,
            "addends for sums": valid.get("addend_rows") and not adds,
        }
        for wait in filter(waits.get, waits):
            self._coverage.sample(wait=wait)

        if not is_blocked:
            self._offered = self._rows.popleft() if row and not stalls else None
        if takes:
            self._take(self._terms.popleft())
        elif self._gap is not None:
            self._gap += not stalls
        self._time += not stalls

    def _take(self, term: _Term) -> None:
        rows = self._array.rows
        self._coverage.sample(term.bins, gap=self._gap or 0)
        self._gap = None if term.is_last else 0
        if term.is_last:
            # A row takes its addends in the cycle before it is valid.
            first, self._next_end = self._time + self._array.latency - 1, self._time + rows
            self._rows += (_Row(first + m, term.add, m == rows - 1) for m in range(rows))

    def _compare(self, port: str, signal: str, found: bool, expected: bool) -> None:
        if found != expected:
            cycle = self.bench.cycle
            raise Mismatch(f"cycle {cycle}: {port}.{signal} is {found:d}, expected {expected:d}")

    def reset(self) -> None:
        places = {
            "within a block": self._gap is not None,
            "with rows on their way": self._rows,
            "as a row leaves": self._offered,
        }
        for place in [*filter(places.get, places)] or ["idle"]:
            self._coverage.sample(reset=place)
        self._terms.clear()
        self._rows.clear()
        self._offered, self._gap, self._next_end = None, None, 0


def _port(dut: Any, array: SystolicArray, name: str) -> Any:
    """That of a `Verilog` gets the array's layout, as its ports are plain bits."""
    port = getattr(array, name)
    if dut is array:
        return port
    layout = port.payload.shape()
    stream = dut.stream(name, payload={key: f"{name}_{key}" for key, f in layout if f.width})
    if len(bits := Value.cast(stream.payload)) != layout.size:
        raise Error(f"{name} has {len(bits)} bits in {dut!r}, but {layout.size} in the array")
    return replace(stream, payload=data.View(layout, bits))
