import operator
import random
import re

import pytest
from amaranth import Cat, Mux, Print, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from support.circuits import Circuit
from support.verilog import run_in_icarus, write_files
from weftcore.hdl import SystolicArray
from weftcore.verilog.convert import to_verilog

ITEM = data.StructLayout({"a": signed(5), "b": 7, "lanes": data.ArrayLayout(signed(3), 2), "go": 1})
BINARY = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
OPERATIONS = [
    *BINARY,
    operator.lt,
    operator.eq,
    lambda x, y: x << y[:2],
    lambda x, y: x >> y[:2],
    lambda x, y: Mux(y[0], x, y),
    lambda x, y: Cat(x, y),
    lambda x, _: -x,
    lambda x, _: ~x,
    lambda x, _: x.as_unsigned(),
    lambda x, _: x.as_signed(),
    lambda x, _: x[len(x) // 2 :],
]


def test_a_cell_reads_its_fields_by_name_and_reads_every_wire():
    cell = to_verilog(SystolicArray(2, 2), "top")["top_pe_8_32.v"]
    assert "if (west__swap) begin" in cell
    assert "south__shift_east <= north__shift_east;" in cell
    assert re.findall(r".*west\[9\].*", cell) == ["  assign west__swap = west[9];"]
    ports = re.findall(r"^  (?:input|output) .*?(\w+);", cell, re.M)
    for name in set(re.findall(r"^  (?:wire|reg) .*?(\w+);", cell, re.M)) - set(ports):
        assert len(re.findall(rf"\b{name}\b", cell)) >= 3, name


def test_waveforms_can_have_every_name():
    cell = to_verilog(SystolicArray(2, 2), "top", keeps_aliases=True)["top_pe_8_32.v"]
    assert "\\to_east.swap " in cell


def test_a_fields_name_gives_way_to_a_signals():
    def body(m, self):
        item, namesake = Signal(ITEM, name="item"), Signal(7, name="item__b")
        m.d.sync += [item.eq(self.x), namesake.eq(~self.x)]
        m.d.comb += self.y.eq(item.b + namesake)

    text = to_verilog(Circuit({"x": In(ITEM.size), "y": Out(8)}, body), "top")["top.v"]
    assert "assign y = \\item.b  + item__b;" in text


def test_a_statement_of_another_kind_is_kept(tmp_path):
    def body(m, self):
        m.d.sync += Print("sum", self.x + 1)

    write_files(tmp_path, to_verilog(Circuit({"x": In(4)}, body), "top"))
    bench = """module bench;
        reg clk = 0; top top(.clk(clk), .rst(1'b0), .x(4'd15)); initial #1 clk = 1;
    endmodule"""
    assert run_in_icarus(tmp_path, bench).split() == ["sum", "16"]


@pytest.mark.parametrize("seed", range(3))
def test_random_logic_on_fields_keeps_its_values(seed, tmp_path):
    """Signed and unsigned fields, of wires and of registers, with results that are cut short."""
    shapes = [signed(width) if width % 2 else width for width in range(2, 14)] * 5

    def body(m, self):
        dice, values = random.Random(seed), [self.x.a, self.x.b, *self.x.lanes]

        def drawn():
            return dice.choice(OPERATIONS)(dice.choice(values), dice.choice(values))

        for number in range(len(shapes)):
            item, domain = Signal(ITEM, name=f"item_{number}"), dice.choice(["comb", "sync"])
            m.d[domain] += [item.a.eq(drawn()), item.lanes[1].eq(drawn()), item.go.eq(drawn())]
            with m.If(drawn().any()):
                m.d[domain] += item.b.eq(drawn())
            output = getattr(self, f"y{number}")
            m.d.comb += output.eq(drawn())
            values += [item.a, item.b, item.lanes[1], item.as_value(), output, self.x.a, self.x.b]

    outputs = {f"y{number}": Out(shape) for number, shape in enumerate(shapes)}
    circuit, expected = Circuit({"x": In(ITEM), **outputs}, body), []
    cases = random.Random(seed).choices(range(1 << ITEM.size), k=20)

    async def reference(context):
        for case in cases:
            context.set(circuit.x.as_value(), case)
            await context.tick()
            expected.extend(str(context.get(getattr(circuit, name))) for name in outputs)

    simulator = Simulator(circuit)
    simulator.add_clock(1e-6)
    simulator.add_testbench(reference)
    simulator.run()
    show = "".join(f'$display("%0d", top.{name});' for name in outputs)
    bench = f"""module bench;
        reg clk = 0, rst = 1; reg [18:0] x = 0;
        top top(.clk(clk), .rst(rst),
                .x_a(x[4:0]), .x_b(x[11:5]), .x_lanes(x[17:12]), .x_go(x[18]));
        task tick; begin #1 clk = 1; #1 clk = 0; end endtask
        initial begin tick; rst = 0; {"".join(f"x = {case}; tick; {show}" for case in cases)} end
    endmodule"""
    assert (
        run_in_icarus(write_files(tmp_path, to_verilog(circuit, "top")), bench).split() == expected
    )
