import itertools
import operator
import re

import pytest
from amaranth import Array, Cat, Mux, Signal, signed
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

import weftcore as wc
from support.circuits import Circuit
from support.verilog import lint_and_compile, ports_of, run_in_icarus, write_files
from weftcore.hdl import SystolicArray
from weftcore.hdl.array.processing_element import ProcessingElement
from weftcore.hdl.common.axi import axi4, axi4_lite
from weftcore.hdl.common.rom import Rom
from weftcore.verilog.convert import to_verilog


def ram(depth, init=()):
    def body(m, self):
        m.submodules.cells = cells = memory.Memory(shape=32, depth=depth, init=init)
        write, read = cells.write_port(granularity=8), cells.read_port()
        m.d.comb += [write.addr.eq(self.address), write.data.eq(self.d), write.en.eq(self.strobes)]
        m.d.comb += [read.addr.eq(self.address), self.q.eq(read.data)]

    members = {"address": In(range(depth)), "d": In(32), "strobes": In(4), "q": Out(32)}
    return Circuit(members, body)


def test_ports_have_flat_standard_names(tmp_path):
    item = data.StructLayout({"pair": data.StructLayout({"low": 3, "none": 0}), "lanes": 8})
    members = {
        "m_axi": Out(axi4(64)),
        "s_axil": In(axi4_lite()),
        "items": In(stream.Signature(item)),
        "bytes": Out(stream.Signature(8, always_ready=True)),
        "trace": Out(wiring.Signature({"cycle": Out(48)})),
        "nothing": In(0),
    }
    files = to_verilog(Circuit(members), "top")
    ports = ports_of(files["top.v"])
    assert {name: port for name, port in ports.items() if "_axi" not in name} == {
        "clk": ("input", 1),
        "rst": ("input", 1),
        "items_pair_low": ("input", 3),
        "items_lanes": ("input", 8),
        "items_valid": ("input", 1),
        "items_ready": ("output", 1),
        "bytes_payload": ("output", 8),
        "bytes_valid": ("output", 1),
        "trace_cycle": ("output", 48),
    }
    assert ports["m_axi_arlen"] == ports["m_axi_wstrb"] == ("output", 8)
    assert ports["m_axi_rdata"] == ("input", 64)
    assert ports["s_axil_awvalid"] == ports["s_axil_rready"] == ("input", 1)
    lint_and_compile(write_files(tmp_path, files))


@pytest.mark.parametrize("count", [2, 60])
def test_each_port_has_a_line_in_the_heading(count):
    members = {f"input_{number}": In(1) for number in range(count)}
    heading = re.findall(
        r"^module top\((.*?)\);", to_verilog(Circuit(members), "top")["top.v"], re.M | re.S
    )
    assert sorted(heading[0].replace(",", "").split("\n")[1:-1]) == sorted(
        f"  {name}" for name in [*members, "clk", "rst"]
    )


def test_each_kind_of_cell_is_one_module():
    def body(m, self):
        m.submodules.wide = SystolicArray(3, 4)
        m.submodules.again = SystolicArray(2, 2)
        m.submodules.packed = SystolicArray(2, 3, int4=True)

    files = to_verilog(Circuit({}, body), "chip")
    assert all(name.startswith("chip") for name in files)
    assert [name for name in files if "pe" in name] == ["chip_pe_8_32.v", "chip_pe_8_32_int4.v"]
    text = "".join(files.values())
    assert len(re.findall(r"^  chip_pe_8_32 ", text, re.M)) == 3 * 4 + 2 * 2
    assert len(re.findall(r"^  chip_pe_8_32_int4 ", text, re.M)) == 2 * 3


def test_a_replicated_component_can_be_the_top():
    files = to_verilog(ProcessingElement(operand_bits=8, sum_bits=32, int4=False), "one")
    assert list(files) == ["one.v"]
    assert ports_of(files["one.v"])["south_sum"] == ("output", 32)


def test_a_large_memory_has_no_line_per_word(tmp_path):
    small, large = (to_verilog(ram(depth), "ram") for depth in (16, 4096))
    assert "".join(large.values()).count("\n") == "".join(small.values()).count("\n")
    assert "initial" not in "".join(large.values())
    lint_and_compile(write_files(tmp_path, large))


def test_contents_of_a_memory_are_never_lost_in_silence():
    with pytest.raises(wc.Error, match="'cells' has initial contents"):
        to_verilog(ram(16, init=[0, 0, 5]), "rom")


def test_no_output_is_x_when_inputs_never_change(tmp_path):
    def body(m, self):
        count, nothing = Signal(4, init=9), Signal(0)
        m.d.sync += [count.eq(count + self.select), nothing.eq(~nothing)]
        with m.Switch(self.select):
            for case in range(3):
                with m.Case(case):
                    m.d.comb += self.decoded.eq(case + 5)
        m.d.comb += self.chosen.eq(Array([Cat(count, nothing), -1, 3])[self.select])
        m.d.comb += self.shifted.eq(count.as_signed().bit_select(self.select + 1, 4))

    members = {"select": In(2), "decoded": Out(4), "chosen": Out(4), "shifted": Out(signed(4))}
    lint_and_compile(write_files(tmp_path, to_verilog(Circuit(members, body), "top")))
    bench = """
        module bench;
          reg clk = 0; reg [1:0] select = 0; wire [3:0] decoded, chosen, shifted;
          top top(.clk(clk), .rst(1'b1), .select(select), .*);
          initial begin #1 clk = 1; #1 $display("%b %b %b", decoded, chosen, shifted); end
        endmodule
    """
    assert run_in_icarus(tmp_path, bench).split() == ["0101", "1001", "1100"]


@pytest.mark.parametrize("name", ["", "2x2", "my chip", "a/b"])
def test_a_name_that_verilog_cannot_hold_is_refused(name):
    with pytest.raises(wc.Error, match="cannot name a Verilog module"):
        to_verilog(Circuit({}), name)


def test_ports_of_one_name_are_refused():
    with pytest.raises(wc.Error, match="both be called 'a_valid'"):
        to_verilog(Circuit({"a": In(stream.Signature(1)), "a_valid": In(1)}), "top")


def test_comparisons_that_parameters_make_constant_pass_lint(tmp_path):
    def body(m, self):
        x = self.x
        m.d.comb += self.y.eq(Cat(x >= 0, x < 0, x < 16, x >= 16, x > 20, x <= 20))

    lint_and_compile(
        write_files(tmp_path, to_verilog(Circuit({"x": In(4), "y": Out(6)}, body), "t"))
    )


def test_a_rom_keeps_its_entries_with_no_initial_block(tmp_path):
    def body(m, self):
        m.submodules.rom = rom = Rom("squares", 70, [1 << 69, 1, 4])
        m.d.comb += [rom.enable.eq(self.go), rom.address.eq(self.address), self.q.eq(rom.data)]

    files = to_verilog(Circuit({"go": In(1), "address": In(2), "q": Out(70)}, body), "top")
    assert list(files) == ["top.v", "top_squares.v"]
    assert "initial" not in files["top_squares.v"]
    lint_and_compile(write_files(tmp_path, files))
    bench = """module bench;
        reg clk = 0; reg [2:0] step = 0; wire [69:0] q;
        top top(.clk(clk), .rst(1'b0), .go(step != 1), .address(step[1:0]), .q(q));
        initial repeat (4) begin #1 clk = 1; #1 clk = 0; $display("%0d", q); step = step + 1; end
    endmodule"""
    assert run_in_icarus(tmp_path, bench).split() == [str(1 << 69), str(1 << 69), "4", "0"]


def test_registers_stand_behind_their_enables(tmp_path):
    def body(m, self):
        wide = Signal(8, reset_less=True)
        chosen = Mux(self.x[0], self.x, 9)
        with m.If(self.go):
            m.d.sync += [wide[:4].eq(self.x), self.count.eq(self.count + 1)]
        with m.Elif(self.x == 3):
            m.d.sync += [wide[4:].eq(chosen), self.count.eq(7)]
        m.d.comb += self.y.eq(wide)

    members = {"go": In(1), "x": In(4), "y": Out(8), "count": Out(4)}
    files = to_verilog(Circuit(members, body), "top")
    assert (files["top.v"].count("always"), files["top.v"].count("if (go)")) == (1, 2)
    assert "?" not in files["top.v"]
    lint_and_compile(write_files(tmp_path, files))
    bench = """module bench;
        reg clk = 0, rst = 1, go = 0; reg [3:0] x = 0; wire [7:0] y; wire [3:0] count;
        top top(.*);
        task tick; begin #1 clk = 1; #1 clk = 0; $display("%h%h", y, count); end endtask
        initial begin
          tick; rst = 0; go = 1; x = 3; tick; x = 5; tick; go = 0; tick; x = 3; tick;
        end
    endmodule"""
    assert run_in_icarus(tmp_path, bench).split() == ["xx0", "x31", "x52", "x52", "357"]


def test_a_register_that_only_holds_its_value_keeps_a_driver():
    def body(m, self):
        held = Signal(4, reset_less=True)
        m.d.sync += held.eq(held)
        m.d.comb += self.y.eq(held)

    assert re.search(r"(\w+) <= \1;", to_verilog(Circuit({"y": Out(4)}, body), "top")["top.v"])


def test_logic_of_one_bit_reads_as_an_expression():
    def body(m, self):
        m.d.comb += self.y.eq(self.a & (~self.b | (self.n == 2)))

    members = {"a": In(1), "b": In(1), "n": In(2), "y": Out(1)}
    (assignment,) = re.findall("assign .*", to_verilog(Circuit(members, body), "flags")["flags.v"])
    assert assignment == "assign y = a & (!b | (n == 2'h2));"


def test_an_expression_keeps_its_meaning_in_every_place(tmp_path):
    """Each operator inside each other, on either side, against Amaranth's own simulator."""
    binary = [
        getattr(operator, name)
        for name in ["and_", "or_", "xor", "eq", "ne", "lt", "le", "ge", "add", "sub"]
    ]
    inner = [*binary, lambda x, _: ~x, lambda x, y: Cat(x, y).any(), lambda x, y: Cat(x, y) == 0]
    outer = [*binary, *(lambda x, y, op=op: op(y, x) for op in binary)]
    outer += [lambda x, _: ~x, lambda x, y: Mux(x, y, 2), lambda x, y: Cat(x, y).all()]

    def results(x):
        pairs = itertools.product(outer, inner)
        return [
            around(within(x[2 * n], x[2 * n + 1]), x[-1])
            for n, (around, within) in enumerate(pairs)
        ]

    count = len(outer) * len(inner)
    names = [f"y{number}" for number in range(count)]

    def body(m, self):
        m.d.comb += [getattr(self, y).eq(x) for y, x in zip(names, results(self.x), strict=True)]

    outputs = [Out(len(result)) for result in results(Signal(2 * count + 1))]
    circuit = Circuit({"x": In(2 * count + 1), **dict(zip(names, outputs, strict=True))}, body)
    cases = [int(f"{last}{f'{pair:02b}' * count}", 2) for last in (0, 1) for pair in range(4)]
    expected = []

    async def reference(context):
        for case in cases:
            context.set(circuit.x, case)
            expected.extend(str(context.get(getattr(circuit, name))) for name in names)

    simulator = Simulator(circuit)
    simulator.add_testbench(reference)
    simulator.run()
    show = "".join(f'$display("%0d", flags.{name});' for name in names)
    steps = "".join(f"x = {2 * count + 1}'h{case:x}; #1 {show}\n" for case in cases)
    bench = f"""module bench;
        reg [{2 * count}:0] x; flags flags(.x(x)); initial begin {steps} end
    endmodule"""
    printed = run_in_icarus(write_files(tmp_path, to_verilog(circuit, "flags")), bench)
    assert printed.split() == expected
