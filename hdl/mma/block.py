"""One block of a dot product: d = c + a[0]·b[0] + … + a[L-1]·b[L-1], rounded once."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.formats import E2M1, FP16, FP32, Format
from weftcore.golden.spec.gpus import GROUP_FLOOR, Gpu
from weftcore.hdl.common.pipeline import named
from weftcore.hdl.mma import block_scales, floats, multiplier
from weftcore.hdl.mma.block_layouts import GROUP_FRACTION_BITS, SUM_BITS, BlockWidths, block_layouts
from weftcore.hdl.mma.multiplier import (
    NARROW_PRECISION,
    is_grouped,
    is_integer,
    is_narrow,
    is_whole,
)
from weftcore.hdl.mma.ports import mode_layout, scale_bits
from weftcore.hdl.mma.stages import FormatSelect, Stage, pipeline, sized, tree

# A block of depth n has registers after the first n of these steps.
STEPS_BY_NEED = ("round", "multiply", "add", "exponent", "align", "unpack", "count", "normalise")


def cycles_before_c(depth: int) -> int:
    return len({"unpack", "multiply"} & set(STEPS_BY_NEED[:depth]))


class Block(wiring.Component):
    """`d` follows `a`, `b` and `mode` by `depth` cycles of `enable`. The products need no `c`,
    so it comes `cycles_before_c(depth)` after them. Without `clamps`, `saturate` has no effect.
    With block-scaled formats, `a_scales` and `b_scales` come with `a` and `b`.

    block_layouts.py has a diagram of the stages, and their fields and widths.
    """

    enable: Signal
    mode: Any
    a: Signal
    b: Signal
    a_scales: Signal
    b_scales: Signal
    c: Signal
    d: Signal

    def __init__(self, gpu: Gpu, depth: int, *, clamps: bool) -> None:
        self._gpu, self._widths, self._depth, self._clamps = gpu, BlockWidths(gpu), depth, clamps
        scales = ("a_scales", "b_scales") if gpu.scaled_formats else ()
        super().__init__(
            {
                "enable": In(1),
                "mode": In(mode_layout(gpu)),
                "a": In(16 * gpu.block),
                "b": In(16 * gpu.block),
                "c": In(SUM_BITS),
                "d": Out(SUM_BITS),
                **dict.fromkeys(scales, In(scale_bits(gpu, gpu.block))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        unpacked, multiplied, compared, aligned, added, counted, normalised, rounded = pipeline(
            m, block_layouts(self._widths), self.enable, STEPS_BY_NEED[: self._depth]
        )
        self._unpack(m, unpacked)
        self._multiply(m, unpacked, multiplied)
        self._find_largest_exponent(m, multiplied, compared)
        self._align(m, compared, aligned)
        self._add(aligned, added)
        self._count_zeros(m, added, counted)
        self._normalise(m, counted, normalised)
        self._round(m, normalised, rounded)
        m.d.comb += self.d.eq(rounded.d)
        return m

    def _selects(self, m: Module, step: str, mode: Any) -> list[FormatSelect]:
        """By the format of a, and by that of b."""
        codes = {"a": mode.a_format, "b": mode.b_format}
        if self._widths.scaled:
            is_fp4 = Cat(code == E2M1.code for code in codes.values())
            codes = {
                x: named(m, f"{step}_{x}", Cat(codes[x], mode.scale_format, is_fp4 == 1 << side))
                for side, x in enumerate(codes)
            }
        return [FormatSelect(m, f"{step}_{x}", codes[x], self._widths.formats) for x in codes]

    def _unpack(self, m: Module, out: Stage) -> None:
        widths, selects = self._widths, self._selects(m, "unpack", self.mode)
        operands = list(zip("ab", selects, (self.a, self.b), strict=True))
        wide, narrow = (
            [[unpack(m, *operand, lane) for operand in operands] for lane in range(count)]
            for unpack, count in (
                (self._wide_operand, widths.lanes),
                (self._narrow_operand, widths.narrow_lanes),
            )
        )
        factors, narrow_factors = (
            [[x.significand, y.significand] for x, y in lanes] for lanes in (wide, narrow)
        )
        if widths.splits_multipliers:
            narrow_factors = []
            for lane, own in enumerate(wide):
                words = [vector.word_select(lane, 16) for vector in (self.a, self.b)]
                fp8 = narrow[lane] if narrow else []
                factors[lane] = multiplier.shared_factors(selects[0], words, own, fp8)

        infinite = [floats.infinities(x, y) for x, y in wide + narrow]
        scales = {}
        if widths.scaled:
            vectors = [self.a, self.b], [self.a_scales, self.b_scales]
            scales, is_nan = block_scales.unpack(m, widths, selects[0], *vectors)
            infinite.append(is_nan.replicate(2))
        out.take(
            mode=self.mode,
            infinite=tree(infinite, lambda _, x, y: x | y, "infinite"),
            negative=Cat(x.negative ^ y.negative for x, y in wide + narrow),
            exponents=[floats.product_exponent(x, y) for x, y in wide],
            narrow_exponents=[floats.product_exponent(x, y) for x, y in narrow],
            factors=factors,
            narrow_factors=narrow_factors,
            **scales,
        )

    def _wide_operand(
        self, m: Module, name: str, select: FormatSelect, vector: Any, lane: int
    ) -> floats.UnpackedFloat:
        fields = self._widths.exponent_bits, self._widths.precision - 1

        def widened(format: Format) -> Any:
            if is_whole(format) or 16 * lane % format.lane_bits:
                return 0
            return floats.widen(vector[16 * lane :][: format.bits], format, *fields)

        return floats.unpack(m, f"{name}_{lane}", select.pick(widened), *fields)

    def _narrow_operand(
        self, m: Module, name: str, select: FormatSelect, vector: Any, lane: int
    ) -> floats.UnpackedFloat:
        fields = self._widths.narrow_exponent_bits, NARROW_PRECISION - 1
        byte = vector.word_select(2 * lane + 1, 8)
        widened = select.pick(
            lambda f: floats.widen(byte[: f.bits], f, *fields) if is_narrow(f) else 0
        )
        return floats.unpack(m, f"{name}_{lane}_narrow", widened, *fields)

    def _multiply(self, m: Module, s: Stage, out: Stage) -> None:
        def larger(name: str, x: Any, y: Any) -> Any:
            return named(m, name, Mux(x > y, x, y))

        if self._widths.splits_multipliers:
            selects, lanes = self._selects(m, "multiply", s.mode), enumerate(s.factors)
            halves = [multiplier.shared_halves(m, f"slot_{n}", selects, x) for n, x in lanes]
            low, high = zip(*halves, strict=True)
        else:
            high = [a * b for a, b in s.factors]
            low = [a * b for a, b in s.narrow_factors] or [0] * len(high)
        groups = s.group_exponents if self._widths.groups else []
        largest = tree(s.exponents + s.narrow_exponents + groups, larger, "largest")
        out.take(low=low, high=high, largest=largest)

    def _find_largest_exponent(self, m: Module, s: Stage, out: Stage) -> None:
        widths, (select, b_select) = self._widths, self._selects(m, "exponent", s.mode)
        fields = FP32.exponent_bits, FP32.fraction_bits
        c_fields = [floats.widen(self.c[: f.bits], f, *fields) for f in widths.outputs]
        c = floats.unpack(m, "c", _by_output(s.mode, c_fields), *fields)

        # The lanes keep their format's bias: it is cheaper to convert once for the block.
        bias, bits = widths.bias, widths.block_exponent_bits
        biases = [x.pick(block_scales.exponent_bias) for x in (select, b_select)]
        offset = bias - biases[0] - biases[1]
        offset = sized(m, "offset", bits, offset + s.scale_exponent if widths.scaled else offset)
        c_offset = _by_output(s.mode, [bias - f.bias for f in widths.outputs])
        floor = _by_output(s.mode, [bias + widths.floor(f) for f in widths.outputs])
        floor = select.choose(is_grouped, bias + GROUP_FLOOR, floor)
        of_c = sized(m, "of_c", bits, Mux(c.zero, floor, c.exponent + c_offset))
        of_products = sized(m, "of_products", bits, s.largest + offset)
        products_lead = named(m, "products_lead", s.largest.any() & (of_products > of_c))
        lane_exponent = Mux(products_lead, s.largest, (of_c - offset)[:bits])

        products = s.high
        if widths.splits_multipliers:
            halves = enumerate(zip(s.low, s.high, strict=True))
            products = [multiplier.shared_product(m, f"wide_{i}", select, *x) for i, x in halves]
        narrow_products = (low[: 2 * NARROW_PRECISION] for low in s.low[: widths.narrow_lanes])
        out.take(
            infinite=s.infinite | floats.infinities(c),
            exponent=Mux(products_lead, of_products, of_c),
            integer_c=self.c,
            products=products,
            narrow_products=[select.choose(is_narrow, product, 0) for product in narrow_products],
            lane_exponent=select.choose(is_integer, 0, lane_exponent),
            c_exponent=of_c,
            c_negative=select.choose(is_integer, 0, c.negative),
            c_significand=select.choose(is_integer, 0, c.significand),
            **(block_scales.sum_groups(m, widths, select, products) if widths.groups else {}),
        )

    def _align(self, m: Module, s: Stage, out: Stage) -> None:
        widths, select = self._widths, self._selects(m, "align", s.mode)[0]
        bits, integers = widths.fraction_bits, select.where(is_integer)
        dropped = {f: bits - self._gpu.alignment_bits(f) for f in widths.floats}
        kept = select.pick(lambda f: 0 if is_grouped(f) else (4 << bits) - (1 << dropped.get(f, 0)))
        kept = named(m, "kept", kept)

        def wide_term(name: str, magnitude: Any, distance: Any, negative: Any) -> Any:
            aligned = self._shift_right(m, name, magnitude, bits + 2, distance) & kept
            return _invert(aligned, negative, negative | integers & magnitude[-1])

        def narrow_term(name: str, magnitude: Any, distance: Any, negative: Any) -> Any:
            width = widths.narrow_fraction_bits + 2
            return _invert(
                self._shift_right(m, name, magnitude, width, distance), negative, negative
            )

        exponents = s.exponents + s.narrow_exponents
        lanes = [
            (f"lane_{n}", product, s.lane_exponent - exponents[n], s.negative[n])
            for n, product in enumerate(s.products + s.narrow_products)
        ]
        c = "c", Cat(s.c_significand, Const(0, 1)), s.exponent - s.c_exponent, s.c_negative
        terms, negative = (
            [wide_term(*term) for term in lanes[: widths.lanes]],
            s.negative[: widths.lanes],
        )
        if widths.groups:
            long = self._long_terms(m, s, select, terms[: widths.groups], c)
            terms = terms[widths.groups :]
        else:
            terms, negative, long = [*terms, wide_term(*c)], Cat(negative, s.c_negative), {}
        out.take(
            terms=terms,
            narrow_terms=[narrow_term(*term) for term in lanes[widths.lanes :]],
            ones=_population(negative),
            narrow_ones=_population(s.negative[widths.lanes :]),
            **long,
        )

    def _long_terms(
        self, m: Module, s: Stage, select: FormatSelect, lanes: list[Any], c: tuple[Any, ...]
    ) -> dict[str, Any]:
        """Each group, or in other formats the term of one of the `lanes`; and c."""
        widths, bits = self._widths, self._widths.sum_fraction_bits
        masks = {f: -1 << bits - self._gpu.alignment_bits(f) for f in widths.floats}
        kept = sized(m, "long_kept", bits + widths.group_whole_bits, select.pick(masks.get))

        def term(whole_bits: int, name: str, magnitude: Any, distance: Any, negative: Any) -> Any:
            aligned = self._shift_right(m, name, magnitude, whole_bits + bits, distance)
            return _invert(aligned & kept[: len(aligned)], negative, negative)

        terms, whole_bits = [], widths.group_whole_bits
        width = whole_bits + GROUP_FRACTION_BITS + 2 * widths.scale_fraction_bits
        for n, lane in enumerate(lanes):
            scaled = sized(m, f"group_{n}_scaled", width, s.group_sums[n] * s.group_factors[n])
            distance = s.lane_exponent - s.group_exponents[n]
            group = term(whole_bits, f"group_{n}", scaled, distance, s.group_negative[n])
            terms.append(
                select.choose(is_grouped, group, lane.shift_left(bits - widths.fraction_bits))
            )
        ones = _population(Cat(s.group_negative, s.c_negative))
        return {"long_terms": [*terms, term(2, *c)], "long_ones": ones}

    def _shift_right(self, m: Module, name: str, magnitude: Any, width: int, distance: Any) -> Any:
        """`magnitude` at the top of `width` bits, then `distance` lower. What falls off is lost."""
        distance = named(m, f"{name}_distance", distance[: self._widths.block_exponent_bits])
        near = (width - 1).bit_length()
        shifted = magnitude.shift_left(width - len(magnitude)) >> distance[:near]
        return Mux(distance[near:].any(), 0, shifted)

    def _add(self, s: Stage, out: Stage) -> None:
        terms = [*s.terms, s.ones]
        if s.narrow_terms:
            # One sum of all terms: a sum of two sums would ripple carries twice.
            shift = self._widths.fraction_bits - self._widths.narrow_fraction_bits
            terms += [term.shift_left(shift) for term in (*s.narrow_terms, s.narrow_ones)]
        if self._widths.groups:
            shift = self._widths.sum_fraction_bits - self._widths.fraction_bits
            terms = [*(term.shift_left(shift) for term in terms), *s.long_terms, s.long_ones]
        out.take(total=_sum(terms))

    def _count_zeros(self, m: Module, s: Stage, out: Stage) -> None:
        widths, select = self._widths, self._selects(m, "count", s.mode)[0]
        top = widths.top + widths.padding
        lowest = [widths.bias + f.lowest_exponent - top for f in widths.outputs]
        room = named(m, "room", s.exponent - _by_output(s.mode, lowest))
        magnitude = sized(m, "magnitude", len(out.magnitude), abs(s.total)[:-1])

        scale = widths.sum_fraction_bits + 2 - 2 * widths.precision
        sums = {
            8: s.total.shift_right(scale),
            4: s.total.shift_right(scale + multiplier.INT4_SCALE),
        }
        products = select.pick(lambda format: sums[format.bits] if is_integer(format) else None)
        out.take(
            negative=s.total[-1],
            magnitude=magnitude,
            zeros=floats.leading_zeros(magnitude),
            room=room,
            underflow=room < 0,
            integer=s.integer_c + products,
        )

    def _normalise(self, m: Module, s: Stage, out: Stage) -> None:
        magnitude = Mux(s.underflow, 0, s.magnitude)
        fraction, field = floats.normalise(m, "sum", magnitude, s.zeros, s.room)
        integer = s.integer.as_unsigned()
        if self._clamps:
            negative = integer[-1]
            limit = Cat((~negative).replicate(31), negative, negative)
            integer = Mux(s.mode.saturate & (negative != integer[-2]), limit, integer)
        out.take(fraction=fraction, field=field, integer=integer)

    def _round(self, m: Module, s: Stage, out: Stage) -> None:
        select, results = self._selects(m, "round", s.mode)[0], []
        masks = {f: -1 << 23 - self._gpu.result_bits(f, FP32) for f in self._widths.floats}
        for to in self._widths.outputs:
            rounded = floats.pack(m, f"as_{to}", to, s.fraction, s.field, nearest=to == FP16)
            if to == FP32:
                rounded = sized(m, "cut", len(rounded), rounded & select.pick(masks.get))
            results.append(floats.result(to, s.negative & rounded.any(), rounded, s.infinite))
        out.take(d=select.choose(is_integer, s.integer, _by_output(s.mode, results)))


def _by_output(mode: Any, values: list[Any]) -> Any:
    """Choose from one value for each of the formats of a float result."""
    return Mux(mode.fp16_sums, values[1], values[0]) if len(values) > 1 else values[0]


def _invert(magnitude: Any, negative: Any, sign: Any) -> Any:
    return Cat(magnitude ^ Mux(negative, (1 << len(magnitude)) - 1, 0), sign).as_signed()


def _sum(terms: list[Any]) -> Any:
    return tree(terms, lambda _, x, y: x + y, "sum")


def _population(bits: Any) -> Any:
    return _sum(list(bits) or [Const(0, 0)])
