"""The C driver, compiled as a user would, on the Verilated accelerator."""

import collections
import copy
import ctypes
import json
import mmap
import shutil
import subprocess
from ctypes import CFUNCTYPE, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import onnx
import pytest

import weftcore as wc
from support.configs import SMALL_FULL, THREE_CORES, TINY, WIDE_AXI
from support.onnx_models import Net
from weftcore.cli import main
from weftcore.example import digits
from weftcore.golden.spec.ecc import Word
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import Counter, Register, Status, counter_offset
from weftcore.sim.compiled import CompiledSimulator
from weftcore.sim.injection import Injection

OK, NO_DEVICE, WRONG_VERSION, WRONG_CONFIG, WRONG_FILE, BAD_ARGUMENT, FAULTED, GAVE_UP = range(8)
OUT_OF_RANGE = 8
BASE, MEMORY_BYTES = 0x23000, 1 << 20

APPLICATION = """
#include "model.h"
#define TRY(call) do { enum weftcore_result r = call; if (r != WEFTCORE_OK) return r; } while (0)

static struct weftcore_session session;
static uint8_t data[1 << 16];

int load(const struct weftcore_platform *platform, weftcore_address base, const void *commands,
         size_t commands_size, const void *weights, size_t weights_size) {
    return weftcore_load_model(&session, platform, &MODEL, base, commands, commands_size, weights,
                               weights_size);
}

int check(const void *commands, size_t commands_size, const void *weights, size_t weights_size) {
    return weftcore_check_files(&MODEL, commands, commands_size, weights, weights_size);
}

int infer(const void *input, void *output) {
    const struct weftcore_tensor *in = &MODEL.inputs[0], *out = &MODEL.outputs[0];
    if (in->channels) TRY(weftcore_quantize(in, input, data));
    TRY(weftcore_write_input(&session, 0, in->channels ? data : input, in->bytes));
    TRY(weftcore_run(&session));
    TRY(weftcore_read_output(&session, 0, out->channels ? data : output, out->bytes));
    if (out->channels) TRY(weftcore_dequantize(out, data, output));
    return WEFTCORE_OK;
}

int stop(void) { return weftcore_stop(&session); }
uint64_t counter(uint32_t number) { return weftcore_read_counter(&session, 0, number); }
uint32_t fault(void) { return session.fault; }
uint32_t fault_core(void) { return session.fault_core; }
const char *node(void) { return session.node; }
const char *input_name(void) { return MODEL.inputs[0].name; }
"""


def platform_fields(address):
    return [
        ("context", c_void_p),
        ("read_register", CFUNCTYPE(c_uint32, c_void_p, c_uint32)),
        ("write_register", CFUNCTYPE(None, c_void_p, c_uint32, c_uint32)),
        ("write_memory", CFUNCTYPE(None, c_void_p, address, c_void_p, c_size_t)),
        ("read_memory", CFUNCTYPE(None, c_void_p, address, c_void_p, c_size_t)),
        ("wait", CFUNCTYPE(c_int, c_void_p, c_int)),
    ]


class Board:
    """`tiny` in Verilator with its memory, and a host that runs the C code."""

    def __init__(self, model, folder, *options, config="tiny", rtl=TINY, **memory):
        self.compile(model, folder, "--config", config, *options)
        self.power_on(rtl, wc.MemoryModel(**{"size": MEMORY_BYTES, "stall": 0.1, **memory}))

    def compile(self, model, folder, *options):
        assert main(["compile", str(model), "-o", str(folder), *options]) == 0
        self.build(folder, model.stem)

    def build(self, folder, name, *options):
        (folder / "main.c").write_text(APPLICATION)
        flags = "-std=c99 -Wall -Wextra -Wconversion -pedantic -Werror -shared -fPIC -o main.so"
        macros = [f"-DMODEL=model_{name}", "-DWEFTCORE_POLLS_AFTER_FAILURE=2000", *options]
        sources = [*macros, "main.c", "weftcore_driver.c"]
        subprocess.run(["gcc", *flags.split(), *sources], cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / "main.so"))
        self.library.counter.restype = ctypes.c_uint64
        self.manifest = json.loads((folder / "manifest.json").read_text())
        self.files = [(folder / name).read_bytes() for name in ("commands.bin", "weights.bin")]

    def power_on(self, config, model, memory=None):
        self.memory = np.full(MEMORY_BYTES, 0x5A, np.uint8) if memory is None else memory
        self.most_cycles, self.address = (
            2_000_000,
            c_uint64 if config.address_bits > 32 else c_uint32,
        )
        contents = self.memory[: model.size] if memory is None else memory
        self.rtl = rtl = CompiledSimulator(config, model, contents, None)
        rtl.reset()
        start = self.memory.ctypes.data
        self.functions = functions = (
            lambda _, offset: rtl.read(offset),
            lambda _, offset, value: rtl.write(offset, value),
            lambda _, address, data, size: ctypes.memmove(start + address, data, size),
            lambda _, address, data, size: ctypes.memmove(data, start + address, size),
            self.wait,
        )
        fields = platform_fields(self.address)
        kinds = [kind for _, kind in fields[1:]]
        self.platform = type("Platform", (ctypes.Structure,), {"_fields_": fields})(
            None, *(k(f) for k, f in zip(kinds, functions, strict=True))
        )

    def wait(self, _, may_sleep):
        """A run of the simulator ends early at an interrupt, and only then."""
        self.rtl.run(self.most_cycles if may_sleep else 16)
        return self.rtl.cycles > self.most_cycles

    def load(self, base=BASE, files=None):
        self.loaded = commands, weights = files or self.files
        sizes = c_size_t(len(commands)), c_size_t(len(weights))
        platform = ctypes.byref(self.platform)
        return self.library.load(
            platform, self.address(base), commands, sizes[0], weights, sizes[1]
        )

    def check(self, commands, weights):
        return self.library.check(
            commands, c_size_t(len(commands)), weights, c_size_t(len(weights))
        )

    def count_calls(self):
        """From now on, those of each of the platform's functions."""
        calls = collections.Counter()
        for (name, kind), own in zip(self.platform._fields_[1:], self.functions, strict=True):
            counted = kind(lambda *given, name=name, own=own: calls.update([name]) or own(*given))
            setattr(self.platform, name, counted)
        return calls

    def infer(self, x, dtype=np.float32):
        y = np.zeros(self.manifest["outputs"][0]["shape"], dtype)
        return self.library.infer(x.tobytes(), c_void_p(y.ctypes.data)), y


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "memory"),
    [
        ("--memory ddr3-1600", wc.MemoryModel.dram("ddr3-1600")),
        ("--latency 400", wc.MemoryModel(latency=400)),
    ],
)
def test_tiles_are_planned_for_the_memory_that_is_named(options, memory, tmp_path):
    def loops(program):
        return [(type(command), getattr(command, "counts", ())) for command in program.commands]

    line = ["compile", str(digits.MODEL), "-o", str(tmp_path), "--config", "tiny", "--batch", "24"]
    assert main([*line, *options.split()]) == 0
    found = wc.Program.from_bytes((tmp_path / "commands.bin").read_bytes())
    planned, usual = (
        wc.Device(TINY, "golden", own).compile(digits.MODEL, digits.held_out(24)[0]).program
        for own in (memory, wc.MemoryModel())
    )
    assert loops(found) == loops(planned) != loops(usual)


@pytest.mark.thorough
def test_digits_come_out_as_in_the_golden_model(tmp_path):
    board = Board(digits.MODEL, tmp_path, "--batch", "24")
    assert board.manifest["identity"] == TINY.identity
    assert board.load() == OK
    inputs, labels = digits.held_out(48)
    for part in (slice(0, 24), slice(24, 48)):
        images = inputs[digits.INPUT][part]
        status, logits = board.infer(images)
        expected = wc.Device(TINY, "golden").run(digits.MODEL, {digits.INPUT: images})
        assert status == OK
        assert np.array_equal(logits, expected[digits.OUTPUT])
        assert (logits.argmax(axis=1) == labels[part]).mean() > 0.9
    outside = np.delete(board.memory, np.s_[BASE : BASE + board.manifest["memory_bytes"]])
    assert (outside == 0x5A).all()
    assert main(["disasm", str(tmp_path / "commands.bin")]) == 0


@pytest.mark.thorough
@pytest.mark.parametrize("batch", [1, 24])
def test_a_run_takes_a_few_register_accesses_and_copies_no_command(batch, tmp_path):
    board = Board(digits.MODEL, tmp_path, "--batch", str(batch))
    assert board.load() == OK
    calls = board.count_calls()
    assert board.infer(np.zeros((batch, 64), np.float32))[0] == OK
    assert calls["write_memory"] == calls["read_memory"] == 1  # The input, and the output.
    assert calls["read_register"] + calls["write_register"] <= 14


@pytest.mark.thorough
def test_two_models_take_turns_and_outlive_a_hard_reset(tmp_path):
    b, x, y = heavy_weights(tmp_path / "b.onnx")
    first, images = Board(digits.MODEL, tmp_path / "a"), digits.held_out(1)[0]
    second = copy.copy(first)
    second.compile(b, tmp_path / "b", "--config", "tiny")
    logits = wc.Device(TINY, "golden").run(digits.MODEL, images)[digits.OUTPUT]
    assert first.load() == second.load(1 << 19) == OK
    for _ in range(2):
        assert np.array_equal(first.infer(images[digits.INPUT])[1], logits)
        assert first.rtl.read(Register.WINDOW_LIMIT) == BASE + first.manifest["memory_bytes"] - 1
        for _ in range(2):
            assert np.array_equal(second.infer(x, np.int32)[1], y)
            first.rtl.reset()


@pytest.mark.thorough
def test_a_model_runs_above_4_gib_and_across_that_border(tmp_path):
    (chip := tmp_path / "chip.toml").write_text(
        "preset='tiny'\naddress_bits=64\nid_bits=6\naxi_sideband=true"
    )
    board, border = (
        Board(digits.MODEL, tmp_path, "--batch", "4", config=str(chip), rtl=WIDE_AXI),
        1 << 32,
    )
    # Untouched pages cost nothing.
    memory = np.frombuffer(mmap.mmap(-1, border + MEMORY_BYTES), np.uint8)
    board.power_on(WIDE_AXI, wc.MemoryModel(stall=0.1), memory)
    inputs, _ = digits.held_out(4)
    expected = wc.Device(TINY, "golden").run(digits.MODEL, inputs)[digits.OUTPUT]
    size = board.manifest["memory_bytes"]
    # The border falls on each page of the model: among its weights, its results and its commands.
    for base in (border + BASE, *range(border - size, border + 1, 4096)):
        memory[border - size : border + size] = 0
        assert board.load(base) == OK
        status, logits = board.infer(inputs[digits.INPUT])
        assert (status, logits.tolist()) == (OK, expected.tolist())
    assert not memory[:MEMORY_BYTES].any()

    assert board.load((1 << 64) - size + 4096) == BAD_ARGUMENT
    assert board.load(border + BASE) == OK
    # The window holds in the upper bits too.
    board.rtl.write(Register.MEMORY_BASE_0_HIGH, 3)
    assert board.infer(inputs[digits.INPUT])[0] == FAULTED
    assert board.library.fault() == Fault.OUTSIDE_WINDOW


@pytest.mark.long
def test_a_folder_of_the_release_runs_with_this_driver(tmp_path):
    stored, board = Path(__file__).parents[2] / "release" / "0.1.0", Board(digits.MODEL, tmp_path)
    shutil.copytree(stored / "compiled", folder := tmp_path / "old")
    for name in ("weftcore.h", "weftcore_driver.h", "weftcore_driver.c"):
        shutil.copy(tmp_path / name, folder)
    board.build(folder, "digits", "-Wno-missing-field-initializers")
    board.power_on(wc.Config.load(stored / "chip.toml"), wc.MemoryModel(size=MEMORY_BYTES))
    assert board.check(*board.files) == board.load() == OK
    status, logits = board.infer(np.load(stored / "digit.npy"))
    assert status == OK
    assert logits.tolist() == json.loads((stored / "expected.json").read_text())["logits"]


@pytest.mark.thorough
def test_a_device_without_base_registers_is_refused(tmp_path):
    board = Board(digits.MODEL, tmp_path)
    board.platform.read_register = type(board.platform.read_register)(
        lambda _, offset: board.rtl.read(offset) * (offset != Register.MEMORY_BASE_0)
    )
    assert board.load() == WRONG_VERSION
    assert (board.memory == 0x5A).all()


@pytest.mark.thorough
def test_the_same_driver_runs_several_cores_and_names_the_faulty_one(tmp_path):
    (chip := tmp_path / "chip.toml").write_text("preset='tiny'\nbus_bits=64\necc=true\ncores=3")
    board = Board(digits.MODEL, tmp_path, "--batch", "6", config=str(chip), rtl=THREE_CORES)
    inputs, _ = digits.held_out(6)
    assert board.load() == OK
    status, logits = board.infer(inputs[digits.INPUT])
    assert status == OK
    assert np.array_equal(
        logits, wc.Device(TINY, "golden").run(digits.MODEL, inputs)[digits.OUTPUT]
    )

    for register, value in Injection(Word(0, column=0, core=2), 0b11).registers.items():
        board.rtl.write(register, value)
    assert board.infer(inputs[digits.INPUT])[0] == FAULTED
    assert (board.library.fault(), board.library.fault_core()) == (Fault.UNCORRECTABLE, 2)


@pytest.mark.thorough
def test_a_wrong_device_file_or_base_is_refused_before_anything_is_written(tmp_path):
    assert Board(digits.MODEL, tmp_path / "other", config="int8").load() == WRONG_CONFIG
    board = Board(digits.MODEL, tmp_path)
    commands, weights = board.files
    assert board.check(commands, weights) == OK
    for files in ((commands[:-100], weights), (commands, weights[:-1])):
        assert board.check(*files) == board.load(files=files) == WRONG_FILE
    flipped = commands[:-100] + bytes([commands[-100] ^ 1]) + commands[-99:]
    assert board.check(flipped, weights) == WRONG_FILE
    assert board.check(commands, bytes([weights[0] ^ 1]) + weights[1:]) == WRONG_FILE
    assert board.load(BASE + 64) == board.load(0xFFFFF000) == BAD_ARGUMENT
    assert board.infer(np.zeros((1, 1, 8, 8), np.float32))[0] == BAD_ARGUMENT
    assert (board.memory == 0x5A).all()


@pytest.mark.thorough
def test_faults_and_impatience_are_reported(tmp_path):
    board, image = Board(digits.MODEL, tmp_path, size=1 << 19), np.zeros(64, np.float32)
    assert board.load(1 << 19) == OK
    assert board.infer(image)[0] == FAULTED
    assert board.library.fault() == Fault.BUS_FETCH
    assert board.rtl.read(Register.STATUS) == Status.IDLE
    assert board.load() == OK
    assert board.infer(image + np.nan)[0] == BAD_ARGUMENT
    assert board.infer(image)[0] == OK
    board.most_cycles = 0
    assert board.infer(image)[0] == GAVE_UP


def busy_writer(path):
    """Stores all the while, over the place of a small model's weights."""
    net = Net()
    onnx.save(net.model(net.Transpose(net.input(96, 256, dtype=np.int8))), path)
    return path, net.random.integers(-128, 128, (96, 256), np.int8)


def heavy_weights(path):
    net = Net()
    weights, x = net.integers(np.int8, 256, 256), net.random.integers(-9, 9, (1, 256), np.int8)
    onnx.save(net.model(net.MatMulInteger(net.input(1, 256, dtype=np.int8), weights)), path)
    return path, x, x.astype(np.int32) @ weights


def give_up_in_mid_run(board, x, silence=False):
    def wait(_, may_sleep):
        board.rtl.run(64)
        if (is_writing := board.library.counter(Counter.BYTES_WRITTEN) > 1000) and may_sleep:
            board.rtl.silence_memory(silence)
        return is_writing and may_sleep

    patient = type(board.platform.wait)(board.wait)
    board.platform.wait = type(patient)(wait)
    assert board.infer(x, np.int8)[0] == GAVE_UP
    board.platform.wait = patient


@pytest.mark.thorough
def test_a_model_that_was_given_up_writes_no_more_and_the_next_at_its_base_is_right(tmp_path):
    (a, a_input), (b, x, y) = busy_writer(tmp_path / "a.onnx"), heavy_weights(tmp_path / "b.onnx")
    board = Board(a, tmp_path / "a", latency=300)
    assert board.load() == OK
    give_up_in_mid_run(board, a_input)
    left = board.memory.copy()
    board.rtl.run(5000)
    assert np.array_equal(board.memory, left)

    board.compile(b, tmp_path / "b", "--config", "tiny")
    assert board.load() == OK
    board.rtl.run(5000)
    status, found = board.infer(x, np.int32)
    assert (status, found.tolist()) == (OK, y.tolist())


@pytest.mark.thorough
def test_a_device_that_another_program_left_running_is_stopped_before_a_load(tmp_path):
    (a, a_input), (b, x, y) = busy_writer(tmp_path / "a.onnx"), heavy_weights(tmp_path / "b.onnx")
    board = Board(a, tmp_path / "a")
    assert board.load() == OK
    assert board.infer(a_input, np.int8)[0] == OK
    assert board.library.stop() == OK
    board.rtl.write(Register.DOORBELL, board.manifest["commands"]["count"])
    board.rtl.run(500)

    board.compile(b, tmp_path / "b", "--config", "tiny")
    assert not board.rtl.read(Register.STATUS) & Status.IDLE
    assert board.load() == OK
    board.rtl.run(5000)
    status, found = board.infer(x, np.int32)
    assert (status, found.tolist()) == (OK, y.tolist())


@pytest.mark.thorough
def test_nothing_is_written_while_a_silent_memory_keeps_bursts_open(tmp_path):
    a, x = busy_writer(tmp_path / "a.onnx")
    board = Board(a, tmp_path / "a")
    assert board.load() == OK
    give_up_in_mid_run(board, x, silence=True)
    left, board.most_cycles = board.memory.copy(), 0
    assert board.infer(~x, np.int8)[0] == board.library.stop() == board.load() == GAVE_UP
    assert np.array_equal(board.memory, left)

    board.rtl.silence_memory(False)
    board.most_cycles = board.rtl.cycles + 2_000_000
    assert board.load() == OK
    status, found = board.infer(x, np.int8)
    assert (status, found.tolist()) == (OK, x.T.tolist())


@pytest.mark.thorough
def test_a_counter_is_whole_wherever_its_carry_falls(tmp_path):
    board = Board(digits.MODEL, tmp_path)
    assert board.load() == board.infer(np.zeros(64, np.float32))[0] == OK
    low = counter_offset(0, Counter.ACTIVE)
    assert board.library.counter(Counter.ACTIVE) == board.rtl.read(low) > 0

    for reads_to_carry in range(5):
        counts = iter(range(first := (8 << 32) - reads_to_carry, 9 << 32))
        board.platform.read_register = type(board.platform.read_register)(
            lambda _, offset, counts=counts: next(counts) >> 8 * (offset - low) & 0xFFFF_FFFF
        )
        assert first <= board.library.counter(Counter.ACTIVE) < next(counts)


@pytest.mark.thorough
@pytest.mark.parametrize("most_slots", [1024, 64])
def test_look_ups_in_a_ring_that_holds_all_commands_or_few(most_slots, tmp_path, monkeypatch):
    monkeypatch.setattr("weftcore.export.ip.manifest.MOST_RING_SLOTS", most_slots)
    net, name = Net(), 'ids "??/ é'
    table = net.integers(np.int8, 50, 6)
    rows = net.Gather(table, net.input(300, name=name, dtype=np.int32))
    onnx.save(net.model(net.Transpose(rows)), tmp_path / "rows.onnx")
    board = Board(tmp_path / "rows.onnx", tmp_path)
    assert 64 < board.manifest["commands"]["count"] < 1024
    assert board.manifest["ring"]["slots"] <= most_slots
    board.library.input_name.restype = ctypes.c_char_p
    assert board.library.input_name().decode() == name
    assert board.load() == OK
    for indices in net.random.integers(-50, 50, (2, 300), np.int32):
        status, found = board.infer(indices, np.int8)
        assert status == OK
        assert np.array_equal(found, table[indices].T)
    for indices[7] in (50, -51):
        assert board.infer(indices, np.int8)[0] == BAD_ARGUMENT


@pytest.mark.thorough
def test_guards_name_the_node_whose_result_would_be_wrong(tmp_path):
    net = Net()
    x = net.input(2, 4)
    y = net.MatMul(net.Slice(x, *np.array([[0], [2], [1]])), net.floats(2, 4), name="product")
    whole = net.Cast(net.Cast(x, to=onnx.TensorProto.FLOAT16), to=onnx.TensorProto.INT8, name="cut")
    y = net.Add(net.Tanh(y), net.Cast(whole, to=onnx.TensorProto.FLOAT))
    onnx.save(net.model(y), model := tmp_path / "guarded.onnx")
    (chip := tmp_path / "chip.toml").write_text("preset='full'\ncols=2\nfloat_lanes=2")
    board = Board(model, tmp_path, "--precision", "fp16", config=str(chip), rtl=SMALL_FULL)
    board.library.node.restype = ctypes.c_char_p
    assert board.load() == OK
    for row, node in (
        ([1, 2, 3, -128], None),
        ([0, 0, 1e-9, 0], None),
        ([1, 7e4, 3, 4], b"product"),
        ([1e-9, 0, 3, 4], b"product"),
        ([1, 2, 3, 128], b"cut"),
    ):
        inputs = {"x": np.float32([row, row])}
        status, found = board.infer(inputs["x"])
        assert (status, board.library.node()) == (OUT_OF_RANGE if node else OK, node)
        if node is None:
            assert (found == wc.Device(SMALL_FULL, "golden").run(model, inputs, "fp16")[y]).all()


@pytest.mark.thorough
def test_floats_round_as_in_onnx_and_scales_may_be_per_channel(tmp_path):
    net, scales = Net(), np.float32([0.5, 3, 0.1])
    x = net.QuantizeLinear(net.input(2, 3, 100), np.float32(0.25), np.int8(-3))
    y = net.DequantizeLinear(x, scales, np.int8([1, -2, 0]), axis=1)
    onnx.save(net.model(y), tmp_path / "grid.onnx")
    board = Board(tmp_path / "grid.onnx", tmp_path)
    reals = (np.arange(-300, 300, dtype=np.float32) / 8).reshape(2, 3, 100)
    reals[0, 0, :2] = np.inf, -1e30
    assert board.load() == OK
    expected = wc.Device(TINY, "golden").run(tmp_path / "grid.onnx", {"x": reals})
    assert np.array_equal(board.infer(reals)[1], *expected.values())


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        (("n", "m"), [], "give its shape with --input x=FILE"),
        ((2, 3), ["--batch", "4"], "the model fixes the first dimension"),
        (("n", 3), ["--batch", "0"], "--batch must be at least 1"),
    ],
)
def test_open_shapes_are_not_guessed(shape, options, message, tmp_path, capsys):
    net = Net()
    onnx.save(net.model(net.Relu(net.input(*shape, dtype=np.int8))), tmp_path / "m.onnx")
    assert main(["compile", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "out"), *options]) == 2
    assert message in capsys.readouterr().err
