import json

import pytest
from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

import weftcore as wc
from support.configs import TINY, TINY_ECC
from weftcore.hdl.control.ecc_monitor import EccMonitor
from weftcore.hdl.memories.accumulators import Accumulators
from weftcore.verification.signoff import __main__ as signoff
from weftcore.verification.signoff.accelerator import AcceleratorDesign
from weftcore.verification.signoff.code_coverage import TARGETS, measure_coverage
from weftcore.verification.signoff.instrumented import keeping_multiplexers
from weftcore.verification.signoff.mutants import sample_mutants
from weftcore.verification.signoff.mutation_score import TARGET, explanations, score
from weftcore.verification.signoff.netlist import read_design
from weftcore.verification.signoff.probes import Probes
from weftcore.verification.signoff.structure import Structure
from weftcore.verification.signoff.subjects import SUBJECTS, Subject
from weftcore.verilog.convert import to_verilog


class Example(wiring.Component):
    outer: In(1)
    inner: In(1)
    value: In(2)
    result: Out(4)

    def __init__(self, has_more=False):
        self.has_more = has_more
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        held, unread = Signal(4, name="held"), Signal(2, name="unread")
        m.d.sync += unread.eq(self.value + 1)
        with m.If(self.outer), m.If(self.inner):
            m.d.sync += held.eq(Cat(self.value, Const(0, 2)))
        m.d.comb += self.result.eq(Mux(held[3], 9, held))
        if self.has_more:
            m.d.comb += self.result[0].eq(held[0] ^ self.inner)
        return m


def analysed(**keys):
    with keeping_multiplexers():
        design = read_design(to_verilog(Example(**keys), "example"))
    return design, Structure(design, "example")


def test_only_what_can_change_and_be_seen_is_a_point_of_coverage():
    probes = Probes(*analysed(), "example")
    toggles = [point.name for point in probes.points if point.kind == "toggle"]
    branches = [point.name for point in probes.points if point.kind == "branch"]
    assert (toggles.count("example.held"), toggles.count("example.unread")) == (2, 0)
    assert sorted(name.split()[1] for name in branches) == ["inner", "inner", "outer", "outer"]
    assert (probes.excluded["line"], probes.excluded["branch"]) == (1, 2)


def test_a_mutant_keeps_its_name_when_other_logic_changes():
    def names(seed, **keys):
        design, structure = analysed(**keys)
        return {mutant.name for mutant in sample_mutants(design.values(), structure, 99, seed)}

    of_held = {name for name in names(0) if name.startswith("example.held")}
    assert len(of_held) == 3
    assert of_held < names(0, has_more=True)
    assert not any("unread" in name for name in names(0))
    assert names(0) != names(1)


def test_a_line_that_no_run_could_miss_is_no_point():
    probes = Probes(*analysed(), "example")
    assert [point.name.split()[1] for point in probes.points if point.kind == "line"] == ["inner"]
    assert probes.excluded["unconditional_line"] == 2


def test_only_the_models_of_memories_are_left_out():
    with keeping_multiplexers():
        files = to_verilog(EccMonitor(TINY_ECC), "monitor")
        files |= to_verilog(Accumulators(TINY), "sums")
    left_out = files.keys() - {f"{name}.v" for name in read_design(files)}
    assert left_out == {"sums_sram_256x128_1.v"}


def test_verilog_that_is_not_understood_is_refused():
    with pytest.raises(wc.Error, match=r"x\.v, line 2: cannot analyse"):
        read_design({"x.v": "module x();\n  assign a = b + c + d;\nendmodule\n"})


@pytest.mark.parametrize(
    ("reason", "pins_differ", "fate"),
    [
        ({}, False, "missed"),
        ({"missed": "why"}, False, "missed"),
        ({"equivalent": "why"}, True, "missed"),
        ({"equivalent": "why"}, False, "equivalent"),
    ],
)
def test_a_survivor_needs_an_argument_and_the_same_pins(reason, pins_differ, fate):
    caught = [{"subject": "small", "block": "lsu", "mutant": "one", "caught_by": "commands"}] * 18
    survivor = {"subject": "small", "block": "lsu", "mutant": "other 1", "pins_differ": pins_differ}
    report = score([*caught, survivor], {r"small other \d": reason})
    assert (report["mutants"][-1]["fate"], report["passed"]) == (fate, fate == "equivalent")


def test_an_argument_about_one_subject_excuses_no_mutant_of_another():
    mutant = (
        "vector_depthwise_path_step_addresses_loops.next_index_2: advance & last[3]: & becomes |"
    )
    survivor = {"block": "depthwise", "mutant": mutant, "pins_differ": False}
    report = score([{"subject": name, **survivor} for name in ("wide", "small")], explanations())
    assert [each["fate"] for each in report["mutants"]] == ["equivalent", "missed"]


def test_each_explanation_is_of_one_kind():
    assert {tuple(entry) for entry in explanations().values()} <= {("equivalent",), ("missed",)}


@pytest.mark.thorough
def test_checks_that_run_no_product_miss_the_mutants_of_the_array(monkeypatch, capsys):
    weak = Subject(TINY, ("array", "lsu"), only="extents.addresses")
    monkeypatch.setattr(signoff, "SUBJECTS", {"weak": weak})
    assert signoff.main(["mutants", "--per-block", "8"]) == 1
    blocks = json.loads(capsys.readouterr().out)["blocks"]
    assert blocks["array"]["missed"] >= 5
    assert blocks["lsu"]["caught"] >= 2


@pytest.mark.long
def test_checks_that_run_no_product_leave_the_array_uncovered():
    report = measure_coverage(AcceleratorDesign(TINY), seed=0, only="extents.addresses")
    toggles = {name: block["toggle"] for name, block in report["blocks"].items()}
    assert not report["passed"]
    assert toggles["array"]["covered"] < toggles["array"]["of"] / 2
    assert toggles["lsu"]["covered"] > toggles["lsu"]["of"] / 2
    # An inner decision is not reached, though its condition has both values.
    assert any(name.startswith("matrix") for name in report["uncovered"]["line"])
    assert "matrix.transposed: yes" in report["uncovered"]["bins"]


def signed_off(capsys, *words):
    status = signoff.main(words)
    report, progress = capsys.readouterr()
    assert report, progress
    return status, json.loads(report)


@pytest.mark.long
@pytest.mark.early
def test_a_regression_pass_catches_its_share_of_the_mutants(capsys):
    status, report = signed_off(capsys, "mutants")
    missed = [each["mutant"] for each in report["mutants"] if each["fate"] == "missed"]
    assert report["score"] >= TARGET, "\n".join(["Missed:", *missed])
    assert status == 0


@pytest.mark.long
@pytest.mark.early
@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_regression_pass_reaches_the_targets_of_coverage(capsys, subject):
    status, report = signed_off(capsys, "coverage", "--subject", subject)
    measured = report["subjects"][subject]
    shares = {kind: each["covered"] / each["of"] for kind, each in measured["totals"].items()}
    short = {kind: shares[kind] for kind, target in TARGETS.items() if shares[kind] < target}
    assert not short, f"{short} miss {TARGETS}. Empty bins: {measured['uncovered']['bins']}"
    assert status == 0
