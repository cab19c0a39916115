"""The commands' definitions as plain loops over single bytes: the machine model's reference."""

from collections import defaultdict
from fractions import Fraction
from itertools import product

from weftcore.golden.spec.commands import VECTOR_ELEMENT_BYTES, Combine, Element, Reduction
from weftcore.golden.spec.errors import Fault


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def points(counts):
    return product(*map(range, counts))


def at(base, index, strides):
    return base + sum(step * stride for step, stride in zip(index, strides, strict=False))


def values_in(byte, kind, zero):
    if kind in (Element.INT4, Element.UINT4):
        return [signed(half, 4) if kind == Element.INT4 else half for half in divmod(byte, 16)]
    return [signed(byte, 8) - signed(zero, 8) if kind == Element.INT8 else byte - zero]


class PlainMachine:
    """Starts as a copy of `machine`. After `execute`, `reads` and `writes` map each (space, place)
    to the outputs that touched it, and `faults` holds those that the command ran into."""

    def __init__(self, machine):
        self.config = machine.config
        self.spaces = {
            "memory": machine.memory.tolist(),
            "scratchpad": machine.scratchpad.tolist(),
            "accumulators": machine.accumulators.tolist(),
        }

    def execute(self, command):
        self.reads, self.writes, self.faults = defaultdict(list), defaultdict(list), set()
        self.output = None
        getattr(self, type(command).__name__.lower())(command)

    def exists(self, space, place, bus_fault):
        if 0 <= place < len(self.spaces[space]):
            return True
        own = {"scratchpad": Fault.SCRATCHPAD_RANGE, "accumulators": Fault.ACCUMULATOR_RANGE}
        self.faults.add(own.get(space, bus_fault))
        return False

    def read(self, place, space="scratchpad"):
        self.reads[space, place].append(self.output)
        return self.spaces[space][place if self.exists(space, place, Fault.BUS_READ) else 0]

    def write(self, place, value, space="scratchpad"):
        self.writes[space, place].append(self.output)
        if self.exists(space, place, Fault.BUS_WRITE):
            self.spaces[space][place] = value

    def number(self, address, size, is_signed):
        data = bytes(self.read(address + byte) for byte in range(size))
        return int.from_bytes(data, "little", signed=is_signed)

    def element(self, address, channel, kind):
        size = VECTOR_ELEMENT_BYTES[kind]
        return self.number(address + channel * size, size, kind != Element.UINT8)

    def load(self, c):
        for *index, byte in points((*c.counts, c.length)):
            if c.fill:
                value = c.pattern >> byte % 4 * 8 & 255
            else:
                value = self.read(at(c.memory, index, c.memory_strides) + byte, "memory")
            self.write(at(c.scratchpad, index, c.scratchpad_strides) + byte, value)

    def store(self, c):
        for *index, byte in points((*c.counts, c.length)):
            value = self.read(at(c.scratchpad, index, c.scratchpad_strides) + byte)
            self.write(at(c.memory, index, c.memory_strides) + byte, value, "memory")

    def matrix(self, c):
        blocks, _, _, steps, outer, inner = c.counts
        for index in points(c.counts):
            block, k2, k1, k0, m1, m0 = index
            row, tile = at(c.input, index, c.input_strides), at(c.weights, index, c.weight_strides)
            place = c.accumulator + (block * outer + m1) * inner + m0
            sums = list(self.read(place, "accumulators"))
            if not c.accumulate and k2 == k1 == k0 == 0:
                sums = [0] * self.config.cols
            depth = c.depth if k0 == steps - 1 else self.config.rows
            width = c.width if block == blocks - 1 else self.config.cols
            for k, n in points((depth, width)):
                zero = self.read(c.zeros + n) if c.column_zeros else c.weight_zero
                weight = self.read(tile + (n * c.pitch + k if c.transposed else k * c.pitch + n))
                left = values_in(self.read(row + k), c.input_type, c.input_zero)
                right = values_in(weight, c.weight_type, zero)
                sums[n] = signed(sums[n] + sum(a * b for a, b in zip(left, right, strict=True)), 32)
            self.write(place, sums, "accumulators")

    def setup(self, c):
        self.constants, self.lut = c, None

    def lutsetup(self, c):
        entries = [self.number(c.lut + place, 1, c.lut_signed) for place in range(256)]
        self.constants, self.lut = c, [signed(entry - c.lut_zero, 9) for entry in entries]

    def vector(self, c):
        k = self.constants
        for self.output in points((*c.counts[:3], c.channels)):
            *index, channel = self.output
            taps = []
            for tap in points(c.counts[3:]):
                place = at(c.source, (*index, *tap), c.source_strides)
                if c.from_accumulators:
                    block, column = divmod(channel, self.config.cols)
                    taps.append(self.read(place + block * c.block_stride, "accumulators")[column])
                else:
                    taps.append(self.element(place, channel, c.source_type))
            bias, multiplier, shift, other = k.bias, k.multiplier, k.shift, 0
            if c.per_channel:
                entry = c.table + 8 * channel
                bias, multiplier = self.number(entry, 4, True), self.number(entry + 4, 3, False)
                shift = self.read(entry + 7) % 64
            if c.combine != Combine.NONE:
                other = self.element(at(c.other, index, c.other_strides), channel, c.other_type)

            x = max(taps) if c.reduction == Reduction.MAX else sum(taps)
            x = signed(x + bias + (other if c.combine == Combine.ADD else 0), 32)
            if c.combine == Combine.MULTIPLY:
                x = signed(x, 9) * signed(other - k.other_zero, 9)
            y = min(max(round(Fraction(x * multiplier, 2**shift)) + k.zero, k.low), k.high)
            if self.lut:
                y = self.lut[y % 256]
            if c.combine == Combine.SCALED_ADD:
                s = signed(y, 9) * k.first_multiplier
                s += signed(other - k.other_zero, 9) * k.other_multiplier
                y = min(max(round(Fraction(s, 2**k.sum_shift)) + k.sum_zero, k.sum_low), k.sum_high)
            size = VECTOR_ELEMENT_BYTES[c.target_type]
            target = at(c.target, index, c.target_strides) + channel * size
            if c.transposed:
                target = at(c.target, (*index[:2], channel), c.target_strides) + index[2]
            for byte in range(size):
                self.write(target + byte, y >> 8 * byte & 255)

    def transpose(self, c):
        size = 1 << c.log_size
        for *index, i, j, byte in points((*c.counts, c.height, c.width, size)):
            source = at(c.source, index, c.source_strides) + i * c.source_pitch + j * size
            target = at(c.target, index, c.target_strides) + j * c.target_pitch + i * size
            self.write(target + byte, self.read(source + byte))
