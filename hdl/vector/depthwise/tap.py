"""One tap of the depthwise unit, for all lanes."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import DEPTHWISE_STEPS, LINE_BUFFER_PIXELS
from weftcore.hdl.common.pipeline import assign, named, registered
from weftcore.hdl.common.replicated import Replicated
from weftcore.hdl.memories.sram import Sram

# A byte less its zero point, and the product of two.
OPERAND, PRODUCT = signed(9), signed(17)
PLACE, STEP = range(LINE_BUFFER_PIXELS), range(DEPTHWISE_STEPS)


def write_port(address: Any) -> data.StructLayout:
    return data.StructLayout({"enable": 1, "address": address})


class Tap(Replicated):
    """It has its own copy of the line buffer, so the taps of a cycle may lie anywhere in a window.
    For each step of an output, it holds an offset in the window and a weight for each channel.

    A step takes its inputs in consecutive cycles, and nothing stalls:

        0  `looks_up` reads the offset of `step`. `set_offset` writes one, from `offset`.
        1  `origin` is the window's place in the line buffer.
        2  The memories are read. `set_weights` and `set_pixel` write them, from `operands`.
        3  `halves` chooses the channels, one-hot. With no bit set, the products are 0.
        5  `products` are valid.
    """

    looks_up: Signal
    step: Signal
    set_offset: Any
    offset: Signal
    origin: Signal
    set_weights: Any
    set_pixel: Any
    operands: Any
    halves: Signal
    products: Any

    def __init__(self, lanes: int, halves: int) -> None:
        self._lanes, self._halves = lanes, halves
        ports: dict[str, wiring.Member] = {
            "looks_up": In(1),
            "step": In(STEP),
            "set_offset": In(write_port(STEP)),
            "offset": In(PLACE),
            "origin": In(PLACE),
            "set_weights": In(write_port(STEP)),
            "set_pixel": In(write_port(PLACE)),
            "operands": In(data.ArrayLayout(OPERAND, lanes * halves)),
            "halves": In(halves),
            "products": Out(data.ArrayLayout(PRODUCT, lanes)),
        }
        super().__init__(ports)

    @property
    def kind(self) -> str:
        return f"depthwise_tap_{self._lanes}x{self._halves}"

    def build(self) -> Module:
        m = Module()

        def memory(name: str, depth: int, port: Any, value: Any, reads: Any, at: Any) -> Value:
            m.submodules[name] = sram = Sram(width=len(Value.cast(value)), depth=depth)
            m.d.comb += assign(sram, write_enable=port.enable, write_address=port.address)
            m.d.comb += assign(sram, write_data=value, read_enable=reads, read_address=at)
            return sram.read_data

        steps = len(STEP)
        offset = memory("offsets", steps, self.set_offset, self.offset, self.looks_up, self.step)
        has_offset = registered(m, "has_offset", self.looks_up)
        has_place = registered(m, "has_place", has_offset)
        has_words = registered(m, "has_words", has_place)
        has_operands = registered(m, "has_operands", has_words)
        with m.If(self.looks_up):
            step = registered(m, "step_1", self.step)
        with m.If(has_offset):
            step = registered(m, "step_2", step)
            place = registered(m, "place", (self.origin + offset)[: len(offset)])
        words = {
            "pixel": memory("pixels", len(PLACE), self.set_pixel, self.operands, has_place, place),
            "weight": memory("weights", steps, self.set_weights, self.operands, has_place, step),
        }
        with m.If(has_words):
            pixel, weight = (registered(m, x, self._half(m, x, words[x])) for x in words)
        with m.If(has_operands):
            products = [
                registered(m, f"product_{lane}", (pixel[lane] * weight[lane])[: PRODUCT.width])
                for lane in range(self._lanes)
            ]
        m.d.comb += self.products.eq(Cat(products))
        return m

    def _half(self, m: Module, name: str, word: Value) -> Any:
        layout = data.ArrayLayout(OPERAND, self._lanes)
        chosen: Any = 0
        for half, is_chosen in enumerate(self.halves):
            chosen |= Mux(is_chosen, word.word_select(half, layout.size), 0)
        return layout(named(m, f"{name}_half", chosen))
