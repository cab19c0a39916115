"""Commands as the hardware sees them, and the ports through which a unit runs them."""

from typing import Any

from amaranth import Cat, Module, Shape, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import Out

from weftcore.golden.spec.commands import COMMAND_BYTES, OPCODE_BITS, Command, Transfer
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import fields_of
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.handshakes import Held
from weftcore.hdl.common.pipeline import named

COMMAND_BITS = 8 * COMMAND_BYTES
FAULT_BITS = max(Fault).bit_length()

# A unit takes commands from its queue here. It may leave one for as long as it needs its fields.
COMMANDS = Held(COMMAND_BITS)

# `done` pulses for each command, in order. `fault` is about the oldest that is not yet done.
OUTCOME = wiring.Signature({"done": Out(1), "fault": Out(FAULT_BITS)})


def transfer_port(commands_lead: bool) -> wiring.Signature:
    """`Held` as to the loop counts; or a plain stream, where the controller stands alone."""
    return COMMANDS if commands_lead else stream.Signature(COMMAND_BITS)


def command_layout(kind: type[Command]) -> data.StructLayout:
    """A field that counts holds its number less one: the last index of its loop."""
    members: dict[str, Any] = {"opcode": OPCODE_BITS}
    for name, field in fields_of(kind).items():
        shape = Shape(field.width, field.signed)
        members[name] = shape if field.repeat is None else data.ArrayLayout(shape, field.repeat)
    return data.StructLayout(members)


def view_as(kind: type[Command], word: Any) -> Any:
    layout = command_layout(kind)
    return layout(Value.cast(word)[: layout.size])


def decoded(m: Module, kind: type[Command], word: Any) -> Any:
    """As `view_as`, through a signal, so that the Verilog and a waveform name the fields."""
    return named(m, f"{kind.__name__.lower()}_command", view_as(kind, word))


def memory_address(config: Config, word: Any) -> Any:
    """Of a load or store, once its base is added. Its bits from 32 up take the place of the
    command's last 32, which no field has.
    """
    return Cat(view_as(Transfer, word).memory, word[-32:])[: config.address_bits]


def field_shapes(kind: type[Command], *names: str) -> dict[str, Any]:
    """The shapes of some fields, for a payload that carries them down a pipeline."""
    layout = command_layout(kind)
    return {name: layout[name].shape for name in names}


def fields_from(source: Any, names: Any) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}
