"""Random legal commands for the MMA unit."""

from dataclasses import replace

from weftcore.golden.machine.packed import packed_regions
from weftcore.golden.spec.commands import (
    Command,
    Element,
    Matrix,
    Mma,
    Scales,
    Seed,
    Vector,
    fp4_formats,
    mma_modes,
    packed_elements,
    packed_vector_bytes,
    vector_bytes,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import EXPANDED_FORMATS, FP64, SCALE_FORMATS, Mode
from weftcore.testbench.commands import CommandSource


class MmaCommandSource(CommandSource):
    """Adds `Mma`, `Seed` and `Scales` to the kinds of command. A packed Mma suits the last Scales
    before it, or else the one that a reset leaves.
    """

    def __init__(self, config: Config, seed: int, **ranges: range) -> None:
        super().__init__(config, seed, **ranges)
        self._makers |= {Mma: self._mma, Seed: self._seed, Scales: self._scales}

    def matrix_setup(self) -> list[Command]:
        """What the matmuls that are drawn next need before them."""
        return self.commands(1, [Scales]) if self._config.has_scales else []

    def products(self, count: int, saved: range) -> list[Command]:
        """Commands that follow each other into the same few rows of sums, on either engine.

        A narrow tile leaves its other columns undefined. So its own columns are copied to the
        scratchpad bytes `saved`, while those last, and the rows get new seeds.
        """
        config, chosen, address = self._config, [], saved.start
        setup = self.matrix_setup()
        kinds = [Mma, Mma, Mma, Seed, *[Matrix] * config.has_array, *map(type, setup)]
        for command in setup + self.commands(count, kinds):
            chosen.append(command)
            if not isinstance(command, Mma):
                continue
            words, rows = command.width << (command.mode.a == FP64), command.counts[4:]
            if words == config.cols:
                continue
            count = rows[0] * rows[1]
            first = command.accumulator + (command.counts[0] - 1) * count
            if address + 4 * words * count <= saved.stop:
                chosen.append(_copy(first, count, words, address))
                address += 4 * words * count
            source = self._scratchpad.start
            chosen.append(Seed(source=source, accumulator=first, counts=(1, 1, count)))
        return chosen

    def _check(self, command: Command) -> None:
        if isinstance(command, Mma) and command.expands:
            for region in packed_regions(command, self._judge.cores[0].scales, self._config):
                if not all(
                    end in self._scratchpad for end in (region.bounds[0], region.bounds[1] - 1)
                ):
                    raise Error("its scales lie outside the range")
        super()._check(command)

    def _mode(self) -> Mode:
        config, dice = self._config, self._random
        family = dice.choice(config.formats)
        return dice.choice(
            [x for x in mma_modes(config) + config.scaled_modes if x.a.family == family]
        )

    def _mma(self) -> Mma:
        share = 0.3 if self._config.scaled_modes else 0.7
        if self._config.weight_formats and self._random.random() < share:
            return self._packed_mma()
        return self._mma_of(self._counts(6), self._mode())

    def _packed_mma(self) -> Mma:
        config, dice, counts = self._config, self._random, self._counts(6)
        modes = [x for x in mma_modes(config) if x.a in EXPANDED_FORMATS and not x.sparse]
        command, element = (
            self._mma_of(counts, dice.choice(modes)),
            dice.choice(packed_elements(config)),
        )
        size = config.cols * packed_vector_bytes(config, element.format)
        weights, strides = self._walk(self._scratchpad, counts[:4], size)
        return replace(command, weight_type=element, weights=weights, weight_strides=strides)

    def _scales(self) -> Scales:
        dice = self._random

        def offset(most: int) -> int:
            return dice.choice([0, dice.randint(-most, most), dice.randint(-most, most)])

        reach = len(self._scratchpad) // 8
        setup = Scales(
            scales=offset(reach),
            strides=tuple(offset(dice.choice([8, reach // 2])) for _ in range(4)),
            zeros=offset(reach),
            scale_type=Element(dice.choice(SCALE_FORMATS).code),
            zero=self._up_to(256) - 1,
            column_zeros=dice.getrandbits(1),
        )
        if not self._config.scaled_modes:
            return setup
        scaled_fp8 = int("mxfp8" in self._config.formats and dice.random() < 0.7)
        return replace(
            setup, scaled_fp8=scaled_fp8, fp4_format=dice.choice(fp4_formats(self._config))
        )

    def _mma_of(self, counts: tuple[int, ...], mode: Mode) -> Mma:
        config, dice = self._config, self._random
        row, columns = config.mma_line_bytes << mode.sparse, config.cols >> (mode.a == FP64)
        depth, width = self._up_to(row), dice.choice([columns, self._up_to(columns)])
        k, n = row if counts[3] > 1 else depth, columns if counts[0] > 1 else width
        # There is room for whichever block scales a Scales command gives these types.
        alike = [
            x for x in config.scaled_modes if (x.a.code, x.b.code) == (mode.a.code, mode.b.code)
        ]
        line, k = map(max, zip(*(vector_bytes(config, x, k) for x in (mode, *alike)), strict=True))
        rows, input_strides = self._walk(self._scratchpad, counts, k)
        weights, (*weight_strides, pitch) = self._walk(self._scratchpad, (*counts[:4], n), line)
        return replace(
            Mma.for_mode(mode),
            input=rows,
            weights=weights,
            accumulator=self._first_row(counts[0] * counts[4] * counts[5]),
            counts=counts,
            input_strides=input_strides,
            weight_strides=tuple(weight_strides),
            pitch=pitch,
            depth=depth,
            width=width,
            accumulate=int(dice.random() < 0.7),
        )

    def _seed(self) -> Seed:
        counts, width = self._counts(3), self._up_to(self._config.cols)
        half_sums = self._random.getrandbits(1)
        words = self._config.cols if counts[0] > 1 else width
        source, strides = self._walk(self._scratchpad, counts, 4 * words >> half_sums)
        return Seed(
            source=source,
            accumulator=self._walk(self._rows, (), counts[0] * counts[1] * counts[2])[0],
            counts=counts,
            strides=strides,
            width=width,
            half_sums=half_sums,
        )


def _copy(first: int, rows: int, words: int, target: int) -> Vector:
    return Vector(
        from_accumulators=1,
        source=first,
        target=target,
        channels=words,
        counts=(1, 1, rows, 1, 1),
        source_strides=(0, 0, 1, 0, 0),
        target_strides=(0, 0, 4 * words),
        source_type=Element.INT32,
        target_type=Element.INT32,
    )
