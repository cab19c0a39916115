"""Kernels, by hand or by the compiler."""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.compiler.backend import assembly, program_file
from weftcore.compiler.backend.access import Access, AddressSpace
from weftcore.compiler.backend.call_log import CallLog, CommandGroup, CommandList
from weftcore.compiler.backend.kernel import (
    checks,
    depthwise,
    float_depthwise,
    floats,
    matrix,
    reductions,
    transfers,
    vectors,
)
from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.kernel.operands import AccumulatorView, Local, whole_words
from weftcore.compiler.backend.kernel.packed import PackedWeights
from weftcore.compiler.backend.ordering import Mark
from weftcore.compiler.backend.view import View
from weftcore.golden.mma import Sparse24
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.checks import truth_value, whole_number
from weftcore.golden.spec.commands import (
    Combine,
    Command,
    Function,
    Load,
    Operation,
    Scope,
    Store,
    encode,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas import Order
from weftcore.golden.spec.quantization import Requantization, ScaledAdd

_COMMANDS_SHOWN = 20
_FLOATS = float, np.generic
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _memoized(method: _Method) -> _Method:
    """For calls whose operands are all on chip. Tiles go through the same few buffers, so most of
    these calls repeat an earlier one, and take its commands.
    """

    @functools.wraps(method)
    def call(program: "Program", *arguments: Any, **options: Any) -> Any:
        key = method, _exact(arguments), *options, _exact(tuple(options.values()))
        try:
            known = program._memo.get(key)
        except TypeError:  # A list or an array is no key.
            return method(program, *arguments, **options)
        if known is not None:
            program._append(known[0])
            return known[1]
        start = len(program._log)
        result = method(program, *arguments, **options)
        program._memo[key] = program._log.since(start)[0], result
        return result

    return cast(_Method, call)


def _exact(values: tuple[Any, ...]) -> Hashable:
    """A key that tells apart what `==` does not: 1 from True, and 0.0 from -0.0."""
    return tuple(
        _exact(value)
        if type(value) is tuple
        else (type(value), value, isinstance(value, _FLOATS) and str(value))
        for value in values
    )


class Program:
    """A list of commands for one configuration.

    Write the calls in the order in which they should take effect. The queues run at once, and the
    program inserts the tokens that keep that order wherever two calls touch the same bytes.
    Operands in memory are device tensors or buffers; those on chip come from `scratchpad`. Both
    slice and transpose as numpy's arrays do. A call that is refused leaves the program unchanged.

    Calls go to core 0, or to the one that `core` chooses. Where two cores touch the same bytes of
    memory, the program inserts a barrier.
    """

    table = staticmethod(vectors.channel_table)

    def __init__(self, config: Config | str = "int8") -> None:
        self.config = Config.resolve(config)
        self._log = CallLog(self.config.cores)
        # The commands of a program that was given them whole, and so has nothing in its log.
        self._fixed: CommandList | None = None
        self._memo: dict[Hashable, tuple[CommandGroup, Any]] = {}
        self._core: int | None = None
        self._next_free = [0] * self.config.cores
        self._operands: list[Any] = []

    @classmethod
    def from_commands(cls, config: Config | str, commands: Iterable[Command]) -> Self:
        """Exactly these commands, with the tokens, cores and barriers that they have."""
        program = cls(config)
        program._fixed = CommandList(list(commands))
        return program

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The program that `bytes(program)` saved."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise Error(f"from_bytes takes a file's contents as bytes, not {type(data).__name__}")
        return cls.from_commands(*program_file.unpack(bytes(data)))

    @classmethod
    def parse(cls, text: str, config: Config | str) -> Self:
        """The program that `str(program)` printed. Its tokens are those in the text."""
        return cls.from_commands(config, assembly.assemble(text, Config.resolve(config)))

    def snapshot(self) -> Self:
        """The commands so far, which later calls do not change."""
        program = type(self)(self.config)
        program._fixed, program._operands = self._ring, list(self._operands)
        return program

    @contextlib.contextmanager
    def core(self, number: int) -> Iterator[None]:
        """Within the block, calls go to this core, and views on chip are of its memories."""
        number, count = whole_number("core", number), self.config.cores
        if not 0 <= number < count:
            raise Error(f"there is no core {number}: {self.config} has cores = {count}")
        before, self._core = self._core, number
        try:
            yield
        finally:
            self._core = before

    @contextlib.contextmanager
    def scope(self, *, base: int | None = None, least_count: int = 0) -> Iterator[None]:
        """Within the block, loads and stores add the base register `base`, and all calls are
        skipped unless the host's dynamic count is at least `least_count`. Blocks nest.
        """
        before, least_count = self._log.scope, whole_number("least_count", least_count)
        base = before.base if base is None else whole_number("base", base)
        encode(Scope(base=base, least_count=least_count))
        self._log.scope = Scope(base=base, least_count=max(least_count, before.least_count))
        try:
            yield
        finally:
            self._log.scope = before

    def scratchpad(
        self, shape: int | Sequence[int], dtype: DTypeLike = np.int8, *, address: int | None = None
    ) -> Local:
        """A C-ordered view of the scratchpad: at `address`, or after those handed out before.

        Outside any `core` block, the place is reserved in every core.
        """
        cores = range(self.config.cores) if self._core is None else [self._core]
        free = max(self._next_free[core] for core in cores)
        start = free if address is None else whole_number("address", address)
        view = Local.dense(start, checks.shape(shape), checks.element_type(dtype))
        checks.local(self.config, f"a view of shape {view.shape}", view)
        for core in cores if address is None else ():
            self._next_free[core] = start + whole_words(self.config, view.nbytes)
        return view

    def load(
        self,
        target: Local,
        source: Any,
        *,
        padding: Sequence[tuple[int, int]] | None = None,
        value: int = 0,
    ) -> None:
        """Copy from memory. `padding` puts (before, after) elements of `value` on each axis."""
        source, inside, borders = self._in_memory("the source", source), target, []
        checks.local(self.config, "the target", target, is_written=True)
        if padding is not None:
            inside, borders = transfers.split_padding(target, checks.padding(padding, target))
        checks.alike(inside, source)
        fills = [fill for border in borders for fill in transfers.fills(border, value)]
        if source.size:
            self._emit([*fills, *transfers.transfers(Load, source, inside)], [source], [target])
        else:
            self._emit(fills, writes=[target])

    def _load_constant(self, target: Local, source: View) -> None:
        """A load that `prefetch_weights` may move ahead."""
        self._emit(transfers.transfers(Load, source, target), [source], [target], may_move=True)

    def look_up(self, target: Local, table: View, index: int) -> None:
        """Load `table[index]`, with the tokens for any row, as the host may change the index."""
        checks.local(self.config, "the target", target, is_written=True)
        table = self._in_memory("the table", table)
        checks.alike(target, row := table[index])
        self._emit(transfers.transfers(Load, row, target, table), reads=[table], writes=[target])

    @_memoized
    def fill(self, target: Local, value: int) -> None:
        """Set every element to `value`."""
        checks.local(self.config, "the target", target, is_written=True)
        self._emit(transfers.fills(target, value), writes=[target])

    def store(self, target: Any, source: Local) -> None:
        """Copy to memory. No byte outside `target` is written."""
        target = self._in_memory("the target", target, is_written=True)
        checks.alike(target, checks.local(self.config, "the source", source))
        self._emit(transfers.transfers(Store, target, source), reads=[source], writes=[target])

    def _store_within(self, target: View, source: Local, reach: View) -> None:
        """Store, with the tokens for all of `reach`, as the host may move the target within it."""
        commands = transfers.transfers(Store, target, source, reach)
        self._emit(commands, reads=[source], writes=[reach])

    @_memoized
    def transpose(self, target: Local, source: Local) -> None:
        """Copy within the scratchpad, a bus word per cycle, between views of one shape whose
        elements lie side by side along different axes: `transpose(b, a.T)`.
        """
        checks.local(self.config, "the target", target, is_written=True)
        checks.alike(target, checks.local(self.config, "the source", source))
        checks.apart(target, source)
        commands = transfers.transposes(self.config, target, source)
        self._emit(commands, reads=[source], writes=[target])

    @_memoized
    def matrix(
        self,
        rows: Local,
        weights: Local | PackedWeights,
        *,
        at: int = 0,
        accumulate: bool = False,
        zero_points: tuple[int, int | Local] = (0, 0),
        dtype: DTypeLike | None = None,
        saturate: bool = False,
        sparse: bool = False,
        formats: str | tuple[str, str] | None = None,
    ) -> AccumulatorView:
        """rows[m…, k…] times weights[k…, n], into the accumulators from row `at`.

        With `accumulate`, the sums that are there continue. The zero point of the weights can be
        a view with one per column. An element of an int4 or uint4 view is a byte with two values.

        Floats, `saturate` and `sparse` go to the MMA unit, for which both operands must lie side
        by side along k. `dtype=np.float16` accumulates in FP16. Sparse weights come from `pack`,
        and packed ones, for rows[m…, k] of FP16 or BF16, from `PackedLayout.weights`.

        With `formats`, such as "nvfp4" or ("mxfp8", "mxfp4"), the rows and the weights are
        block-scaled: they are the bytes that `BlockScaled.pack` gives.
        """
        zeros = checks.zero_points(zero_points)
        checks.local(self.config, "rows", rows)
        saturate, sparse = truth_value("saturate", saturate), truth_value("sparse", sparse)
        dtype = None if dtype is None else checks.element_type(dtype)
        modes: dict[str, Any] = {"saturate": saturate, "sparse": sparse}
        is_plain = not (saturate or sparse or isinstance(weights, PackedWeights))
        if formats is not None and not (is_plain and (dtype is None or dtype == np.float32)):
            raise Error("with block-scaled formats, a matmul is dense and has float32 sums")
        if isinstance(weights, PackedWeights):
            if tuple(zero_points) != (0, 0):
                raise Error("packed weights have their zero points in their layout")
            engine = Engine.of(self.config, rows.dtype, rows.dtype, dtype, **modes)
            sums = weights.checked_sums(engine, rows, at)
            commands = weights.matmuls(engine, sums, rows, accumulate)
            self._emit(commands, [rows, weights.records], [sums], weights.setup())
            return sums
        checks.local(self.config, "weights", weights)
        if formats is None:
            engine = Engine.of(self.config, rows.dtype, weights.dtype, dtype, **modes)
        else:
            engine = checks.scaled_engine(self.config, formats, rows, weights)
        sums = checks.matmul(engine, rows, weights, zeros, at)
        commands = matrix.matmuls(engine, sums, rows, weights, accumulate, zero_points)
        self._emit(commands, [rows, weights, *zeros], [sums], engine.setup)
        return sums

    def pack(self, weights: Sparse24) -> NDArray[Any]:
        """Sparse weights [n, k] as `matrix` takes them once loaded and transposed: the kept values
        and their sparsity metadata, one weight vector after another.
        """
        if not isinstance(weights, Sparse24):
            raise Error(f"pack takes a Sparse24, not {type(weights).__name__}")
        weights.check_along_rows()
        return Engine.of(self.config, weights.dtype, weights.dtype, sparse=True).pack(weights)

    @_memoized
    def seed(self, source: Local, *, at: int = 0) -> AccumulatorView:
        """Put `source` in the accumulators, for a matmul of the MMA unit to `accumulate` on."""
        sums = checks.seed(self.config, source, at)
        self._emit([matrix.seed(self.config, sums, source)], reads=[source], writes=[sums])
        return sums

    @_memoized
    def vector(
        self,
        target: Local,
        source: Local | AccumulatorView,
        other: Local | None = None,
        *,
        reduce: str = "sum",
        bias: int = 0,
        table: Local | None = None,
        requantize: Requantization | None = None,
        scaled: ScaledAdd | None = None,
        lut: Local | None = None,
        multiply: bool = False,
        other_zero: int = 0,
    ) -> None:
        """target = requantize(source + bias + other), or scaled(requantize(source + bias), other).

        Axes that the source has beyond the target's, before its last, are a window, which is first
        reduced by "sum" or "max". `other` broadcasts. `table` holds `Program.table(bias,
        requantize)`, and gives each place along the last axis its own bias and scale. Without
        `requantize`, the result wraps to the target's type. Sums of float64 can only be copied.

        With `multiply`, (source + bias) * (other - other_zero) is requantized; both are bytes.
        With `lut`, the requantized byte y becomes lut[y % 256], ahead of any scaled add.
        """
        if isinstance(source, AccumulatorView) and source.dtype != np.int32:
            is_plain = not (other or bias or table or requantize or scaled or lut or multiply)
            target, source = checks.copy_of_doubles(self.config, target, source, is_plain)
        other = checks.vector(self.config, target, source, other, table)
        checks.arithmetic(self.config, target, other, requantize, scaled, lut)
        if (bias := whole_number("bias", bias)) and table is not None:
            raise Error("bias would be ignored: with a table, give it to `Program.table`")
        combine = Combine.SCALED_ADD if scaled else Combine.ADD if other else Combine.NONE
        other_zero = whole_number("other_zero", other_zero)
        if truth_value("multiply", multiply):
            if scaled or table:
                raise Error("multiply takes neither `scaled` nor `table`")
            checks.factors(self.config, target, source, other, (-bias, other_zero))
            combine = Combine.MULTIPLY
        elif other_zero:
            raise Error("other_zero would be ignored: it is for `multiply`")
        adds = bool(bias or table or (other and not scaled))
        first = checks.requantized_type(target, source, requantize, adds)
        if lut is not None:
            checks.lut(self.config, lut, target, first)
        if scaled is not None and other is not None:
            checks.scaled_operands(scaled, first if lut is None else lut.dtype, other)
        setup = vectors.setup(bias, requantize, scaled, table is not None, lut, other_zero)
        commands = vectors.vectors(
            self.config, target, source, other, table, checks.reduction(reduce), combine
        )
        reads = [operand for operand in (source, other, table, lut) if operand is not None]
        self._emit(commands, reads, [target], setup, lut=lut)

    @_memoized
    def depthwise(
        self,
        target: Local,
        windows: Local,
        weights: Local,
        *,
        zero_points: tuple[int, int | Local] = (0, 0),
        table: Local | None = None,
        requantize: Requantization | None = None,
        lut: Local | None = None,
    ) -> None:
        """target[h, w, o] = requantize(Σ windows[h, w, i, j, o // m] * weights[i, j, o]), where
        the target has m times the channels of the windows.

        The windows are strides over a patch of the image, with any stride and dilation.
        `zero_points` are as in `matrix`, and the other options as in `vector`. Floats take none of
        those and no m: the float lanes sum their products tap after tap, into a float32 target.
        """
        if isinstance(windows, View) and is_float(windows):
            has_options = tuple(checks.zero_points(zero_points)) or any(zero_points)
            checks.float_depthwise(
                self.config, target, windows, weights, has_options or table or requantize or lut
            )
            commands = float_depthwise.float_depthwises(self.config, target, windows, weights)
            self._emit(commands, [windows, weights], [target])
            return
        config, zeros = self.config, next(iter(checks.zero_points(zero_points)), None)
        per_channel = {"the table": table, "the zero points": zeros}
        checks.depthwise(config, target, windows, weights, per_channel)
        checks.arithmetic(config, target, None, requantize, None, lut)
        if lut is not None:
            checks.lut(config, lut, target, requantize.dtype if requantize else np.dtype(np.int32))
        setup = vectors.setup(0, requantize, None, table is not None, lut)
        commands = list(depthwise.depthwises(config, target, windows, weights, zero_points, table))
        reads = [x for x in (weights, zeros, table, lut) if x is not None]
        reads += depthwise.pixels_read(commands, windows)
        for view in reads:
            checks.apart(target, view)
        self._emit(commands, reads, [target], setup, lut=lut)

    @_memoized
    def floats(
        self,
        target: Local,
        a: Local | AccumulatorView | float,
        b: Local | float = 1.0,
        c: Local | float = -0.0,
        *,
        operation: Operation | str = Operation.MULTIPLY_ADD,
        function: Function | str = Function.NONE,
        low: float = -math.inf,
        high: float = math.inf,
        tf32: bool = False,
    ) -> None:
        """target = clamp(function(operation(a, b, c)), low, high), in FP32.

        The operation is a * b + c unless named, so `floats(target, a)` copies or converts. "max",
        "min", "less" and "equal" take `a` and `c`; "select" is a if b != 0, else c; "divide" is
        a / b; "floor" rounds a * b + c down to a whole number. Operands broadcast, and may be the
        target itself. `tf32` rounds a float32 target to TF32.
        """
        operation, function = Operation.named(operation), Function.named(function)
        given = checks.float_operands(operation, a, b, c)
        operands = checks.floats(self.config, target, given)
        bounds = {"low": low, "high": high}
        command = floats.template(self.config, target, operands, operation, function, bounds, tf32)
        reads = [x for x in given.values() if isinstance(x, View | AccumulatorView)]
        self._emit(floats.floats(self.config, command, target, operands), reads, writes=[target])

    @_memoized
    def reduce(
        self,
        target: Local,
        a: Local | float,
        b: Local | float = 1.0,
        c: Local | float = -0.0,
        *,
        how: str = "sum",
        ways: int | None = None,
        neighbours: int = 1,
        operation: Operation | str = Operation.MULTIPLY_ADD,
        function: Function | str = Function.NONE,
        low: float = -math.inf,
        high: float = math.inf,
    ) -> None:
        """The "sum", "max" or "min" along the last axis of what `floats` gives for these operands.

        The target is float32, with a last axis of 1. In a sum, element i joins partial sum
        i % `ways`; by default each element is one. With `neighbours=4`, each four partial sums are
        then added from left to right. Last, the upper half joins the lower until one is left.
        """
        config, order = self.config, Order(ways, neighbours)
        operation, function = Operation.named(operation), Function.named(function)
        given = checks.float_operands(operation, a, b, c)
        operands, length = checks.reduced(config, target, given)
        own = reductions.fields(config, checks.float_reduction(how), order, target.size, length)
        bounds = {"low": low, "high": high}
        command = floats.template(config, target, operands, operation, function, bounds, **own)
        reads = [x for x in given.values() if isinstance(x, View)]
        self._emit(reductions.reductions(config, command, target, operands), reads, [target])

    def barrier(self) -> None:
        """No later command, of any core, starts before all earlier ones have finished."""
        self._log.mark(Mark.BARRIER)

    def _in_memory(self, name: str, operand: Any, *, is_written: bool = False) -> View:
        view = checks.memory(name, operand, self._log.memory_bytes, is_written=is_written)
        if view is not operand:
            # A tensor's memory is given back when nothing refers to it.
            self._operands.append(operand)
        return view

    def _emit(
        self,
        commands: Iterable[Command],
        reads: Sequence[View | AccumulatorView] = (),
        writes: Sequence[View | AccumulatorView] = (),
        setup: Command | None = None,
        *,
        may_move: bool = False,
        lut: Local | None = None,
    ) -> None:
        commands = tuple(commands)
        # Encoding refuses a number that does not fit its field.
        for command in commands if setup is None else (setup, *commands):
            encode(command)
        accesses = [Access.of(self.config, operand, writes=False) for operand in reads]
        accesses += [Access.of(self.config, operand, writes=True) for operand in writes]
        on_chip = tuple(access for access in accesses if access.space is not AddressSpace.MEMORY)
        memory = next((access for access in accesses if access.space is AddressSpace.MEMORY), None)
        copied = lut and Access.of(self.config, lut, writes=False)
        self._append(CommandGroup(commands, on_chip, memory, setup, may_move, copied))

    def _append(self, group: CommandGroup) -> None:
        if self._fixed is not None:
            raise Error("a program that was parsed or read from a file cannot be extended")
        self._log.append(self._core or 0, group)

    @property
    def _ring(self) -> CommandList:
        return self._fixed or self._log.ring

    @property
    def commands(self) -> list[Command]:
        """The commands in the order of the ring, with their tokens, cores and barriers."""
        return list(self._ring.commands)

    @property
    def words(self) -> bytes:
        """The commands as they lie in the ring."""
        return self._ring.words

    def __len__(self) -> int:
        return self._log.commands if self._fixed is None else len(self._fixed.commands)

    def __bytes__(self) -> bytes:
        return program_file.pack(self.config, self.words)

    def __str__(self) -> str:
        return assembly.disassemble(self.config, self.commands)

    def __repr__(self) -> str:
        return f"<Program of {len(self)} commands for {self.config}>"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """A notebook shows the first commands. `print` shows them all."""
        first = assembly.disassemble(self.config, self.commands[:_COMMANDS_SHOWN]).rstrip()
        printer.text(f"{self!r}\n{first}" + "\n..." * (len(self) > _COMMANDS_SHOWN))
