"""The boot ROM against LiteX's own terminal, on the simulated UART."""

import re
import time

import pytest

from support.configs import TINY
from weftcore.export.soc.boards import BOARDS

pytestmark = pytest.mark.thorough

# lui t0, 0; addi t0, t0, 0; jr t0: the program goes back to the ROM's start.
RESTART = bytes.fromhex("b7020000 93820200 67800200")


@pytest.fixture
def board():
    from weftcore.export.soc.gateware import elaborate
    from weftcore.export.soc.simulation import SimulatedBoard

    with SimulatedBoard(elaborate(BOARDS["sim"], TINY), "the SoC of tiny") as board:
        yield board


@pytest.fixture
def term(monkeypatch):
    from litex.tools import litex_term

    # It would take the real terminal, and Ctrl-C.
    monkeypatch.setattr(litex_term, "Console", lambda: None)
    monkeypatch.setattr(litex_term.signal, "signal", lambda *_: None)
    return litex_term


def await_request(board, term):
    assert board.read_until(re.compile(b"\n")) == term.sfl_magic_req


@pytest.mark.parametrize("is_safe", [True, False])
def test_litex_term_loads_and_starts_a_program(is_safe, board, term, tmp_path, monkeypatch):
    program = RESTART + bytes(range(201))
    (tmp_path / "program.bin").write_bytes(program)
    terminal = term.LiteXTerm(False, str(tmp_path / "program.bin"), "0x40000000", None, is_safe)
    terminal.port = board
    # The terminal's calibration gives the board this long for sixteen frames.
    answers = re.compile(rb"(?=K{16})")
    monkeypatch.setattr(time, "sleep", lambda x: x == 0.2 and board.read_until(answers))
    await_request(board, term)
    terminal.answer_magic()
    assert board.read_memory(0x40000004, len(program) - 4) == program[4:]
    await_request(board, term)


def test_bad_frames_are_refused_and_write_nothing(board, term):
    def frame(command, address, data=b""):
        one = term.SFLFrame()
        one.cmd, one.payload = command, address.to_bytes(4, "big") + data
        return one.encode()

    def reply(data):
        board.write(data)
        return board.read()

    await_request(board, term)
    board.write(b"noise z6" + term.sfl_magic_ack)
    last = 0x40000000 + BOARDS["sim"].dram_bytes(TINY) - 4
    assert reply(frame(term.sfl_cmd_load, last, b"good")) == term.sfl_ack_success
    assert reply(frame(term.sfl_cmd_load, last, b"bad!")[:-1] + b"?") == term.sfl_ack_crcerror
    assert reply(frame(term.sfl_cmd_load, last, b"longer")) == term.sfl_ack_error
    assert reply(frame(term.sfl_cmd_load, 0x10000000, b"SRAM")) == term.sfl_ack_error
    assert reply(frame(b"\x09", last)) == term.sfl_ack_unknown
    assert board.read_memory(last, 4) == b"good"
    assert reply(frame(term.sfl_cmd_abort, 0)) == term.sfl_ack_success
    await_request(board, term)
