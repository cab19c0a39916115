"""What `Program` refuses before it emits anything."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from weftcore.compiler.backend.access import share_bytes
from weftcore.compiler.backend.kernel.depthwise import most_taps
from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.kernel.operands import AccumulatorView, Local, is_run
from weftcore.compiler.backend.kernel.vectors import TABLE_ENTRY
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.commands import LUT_ENTRIES, FloatReduction, Operation, Reduction
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import scaled_format
from weftcore.golden.spec.quantization import Requantization, ScaledAdd

_BYTES = np.dtype(np.int8), np.dtype(np.uint8)


def shape(sizes: Any) -> tuple[int, ...]:
    sizes = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        raise Error(f"a shape must be whole numbers above 0, not {sizes}")
    return tuple(map(int, sizes))


def element_type(dtype: Any) -> np.dtype[Any]:
    try:
        known = np.dtype(dtype)
    except TypeError as error:
        raise Error(f"dtype must be a numpy type, not {dtype!r}") from error
    if known.kind in "OSUT" or not known.isnative or not known.itemsize:
        raise Error(f"dtype must be a type of numbers in the machine's byte order, not {known}")
    return known


def zero_points(pair: Any) -> list[View]:
    """Returns the weights' zero points, if they are a view."""
    if not isinstance(pair, Sequence) or len(pair) != 2:
        raise Error(f"zero_points must be a pair, not {pair!r}")
    return [pair[1]] if isinstance(pair[1], View) else []


def local(config: Config, name: str, view: Any, *, is_written: bool = False) -> Local:
    if not isinstance(view, Local):
        raise Error(f"{name} must be a view from `Program.scratchpad`, not {type(view).__name__}")
    if view.size == 0:
        raise Error(f"{name} is empty: its shape is {view.shape}")
    _check_place(name, view, "scratchpad", config.scratchpad_bytes, is_written)
    return view


def memory(name: str, operand: Any, size: int, *, is_written: bool = False) -> View:
    view = operand if isinstance(operand, View) else getattr(operand, "view", None)
    if not isinstance(view, View) or isinstance(view, Local):
        raise Error(f"{name} must be a device tensor or buffer, not {type(operand).__name__}")
    _check_place(name, view, "address space", size, is_written)
    return view


def _check_place(name: str, view: View, space: str, size: int, is_written: bool) -> None:
    low, high = view.bounds
    if low < 0 or high > size:
        raise Error(f"{name} takes the bytes {low} to {high - 1}, and the {space} has {size}")
    # Each axis must step over all that the axes inside it cover.
    covered = view.dtype.itemsize
    for axis in reversed(view.order) if is_written else ():
        if view.shape[axis] > 1 and abs(view.strides[axis]) < covered:
            raise Error(f"{name} overlaps itself: shape {view.shape}, strides {view.strides}")
        covered += (view.shape[axis] - 1) * abs(view.strides[axis])


def alike(target: View, source: View) -> None:
    if (target.shape, target.dtype) != (source.shape, source.dtype):
        raise Error(
            f"cannot copy {source.dtype} of shape {source.shape} "
            f"to {target.dtype} of shape {target.shape}"
        )


def apart(target: View, source: View) -> None:
    if share_bytes(target, source):
        raise Error("the target overlaps an operand, and not element for element")


def padding(sides: Any, target: View) -> list[tuple[int, int]]:
    pairs = np.asarray(sides, dtype=object)
    is_whole = all(isinstance(side, int | np.integer) and side >= 0 for side in pairs.flat)
    if pairs.shape != (target.ndim, 2) or not is_whole or (pairs.sum(1) > target.shape).any():
        raise Error(f"padding must be (before, after) within each axis of {target.shape}: {sides}")
    return [(int(before), int(after)) for before, after in pairs]


def scaled_engine(config: Config, formats: Any, rows: Local, weights: Local) -> Engine:
    names = (formats, formats) if isinstance(formats, str) else formats
    if not isinstance(names, tuple | list) or len(names) != 2:
        raise Error(
            f"formats must be a name, or those of the rows and the weights, not {formats!r}"
        )
    first, second = map(scaled_format, names)
    for name, view, format, axis in (("rows", rows, first, -1), ("weights", weights, second, -2)):
        if view.dtype != np.uint8 or view.ndim < -axis or view.shape[axis] % format.block_bytes:
            raise Error(
                f"{name} of {format} must be uint8, with blocks of {format.block_bytes} bytes "
                f"along k, not {view.dtype} of shape {view.shape}"
            )
    return Engine.scaled(config, first, second)


def matmul(
    engine: Engine, rows: Local, weights: Local, zeros: list[View], at: int
) -> AccumulatorView:
    config, flowing = engine.config, rows.ndim - (weights.ndim - 1)
    along_k = (*rows.shape[flowing:-1], *map(engine.weight_elements, rows.shape[-1:]))
    if weights.ndim < 2 or flowing < 0 or along_k != weights.shape[:-1]:
        raise Error(f"rows of shape {rows.shape} do not fit weights of shape {weights.shape}")
    for view in zeros:
        local(config, "the zero points", view)
        if (view.shape, view.dtype) != (weights.shape[-1:], weights.dtype) or not is_run(view, 0):
            raise Error(
                f"the zero points must be {weights.shape[-1]} {weights.dtype}, side by side"
            )
    return sums(engine, at, (*rows.shape[:flowing], weights.shape[-1]))


def sums(engine: Engine, at: int, shape: tuple[int, ...]) -> AccumulatorView:
    view = AccumulatorView(whole_number("at", at), shape, engine.mode.accumulator.dtype)
    return _sums(engine.config, view.of_engine(engine.config, engine.on_mma))


def seed(config: Config, source: Local, at: int) -> AccumulatorView:
    local(config, "the source", source)
    if config.mma is None:
        raise Error(f"{config} has no MMA unit to seed: add to the result with `vector` instead")
    if source.ndim == 0 or source.dtype not in (np.int32, np.float16, np.float32, np.float64):
        raise Error(f"accumulators cannot start from {source.dtype} of shape {source.shape}")
    view = AccumulatorView(whole_number("at", at), source.shape, source.dtype)
    return _sums(config, view.of_engine(config, on_mma=True))


def copy_of_doubles(
    config: Config, target: Local, sums: AccumulatorView, is_plain: bool
) -> tuple[Local, AccumulatorView]:
    """Both as words, for the integer lanes."""
    local(config, "the target", target)
    if not (is_plain and sums.dtype == target.dtype == np.float64 and is_run(target, -1)):
        raise Error(f"sums of {sums.dtype} go through `floats`; float64 only to a copy of its own")
    shape, strides = (*target.shape[:-1], 2 * target.shape[-1]), (*target.strides[:-1], 4)
    return Local(target.address, shape, strides, np.dtype(np.int32)), sums.as_words()


def _sums(config: Config, sums: AccumulatorView) -> AccumulatorView:
    low, high = sums.rows(config).bounds
    if low < 0 or high > config.accumulator_rows:
        raise Error(
            f"sums of shape {sums.shape} take the rows {low} to {high - 1}, "
            f"and the accumulators have {config.accumulator_rows}"
        )
    return sums


def vector(
    config: Config,
    target: Local,
    source: Local | AccumulatorView,
    other: Local | None,
    table: Local | None,
) -> Local | None:
    """Returns `other` in the target's shape."""
    local(config, "the target", target, is_written=True)
    if isinstance(source, AccumulatorView):
        _sums(config, source)
    else:
        local(config, "the source", source)
    outputs = (*source.shape[: target.ndim - 1], *source.shape[-1:])
    if not 0 < target.ndim <= len(source.shape) or outputs != target.shape:
        raise Error(f"a source of shape {source.shape} does not fit a target of {target.shape}")
    if other is not None:
        other = local(config, "other", other).broadcast_to(target.shape)
    if table is not None:
        local(config, "the table", table)
        if (table.shape, table.dtype) != (target.shape[-1:], TABLE_ENTRY) or not is_run(table, 0):
            raise Error(f"the table must be {target.shape[-1]} {TABLE_ENTRY}, side by side")
    for operand in (source, other, table):
        if isinstance(operand, View) and operand != target:
            apart(target, operand)
    return other


def depthwise(
    config: Config, target: Local, windows: Local, weights: Local, per_channel: dict[str, Any]
) -> None:
    """`per_channel` has the table and the zero points, by their names, or None for either."""
    if not config.taps_per_cycle:
        raise Error(f"{config} has no depthwise unit: set depthwise_taps, or use `matrix`")
    local(config, "the target", target, is_written=True)
    for name, view in {"windows": windows, "weights": weights}.items():
        if local(config, name, view).dtype not in _BYTES:
            raise Error(f"{name} must be int8 or uint8, not {view.dtype}")
    _depthwise_shapes(target, windows, weights)
    if (taps := weights.shape[0] * weights.shape[1]) > most_taps(config):
        raise Error(f"the kernel has {taps} taps, and {config} takes at most {most_taps(config)}")
    for (name, view), dtype in zip(per_channel.items(), (TABLE_ENTRY, weights.dtype), strict=True):
        if view is not None:
            local(config, name, view)
            if (view.shape, view.dtype) != (target.shape[2:], dtype) or not is_run(view, 0):
                raise Error(f"{name} must be {target.shape[2]} {dtype}, side by side")


def float_depthwise(
    config: Config, target: Local, windows: Local, weights: Local, has_options: Any
) -> None:
    if not config.has_floats:
        raise Error(f"windows is {windows.dtype}, and {config} has no float lanes")
    if has_options:
        raise Error("floats take no zero points, table, requantize or lut")
    if local(config, "the target", target, is_written=True).dtype != np.float32:
        raise Error(f"the sums of floats need a target of float32, not {target.dtype}")
    for name, view in {"windows": windows, "weights": weights}.items():
        apart(target, local(config, name, view))
    _depthwise_shapes(target, windows, weights)
    if target.shape[2] != windows.shape[4]:
        raise Error(
            f"with floats, the target has the windows' {windows.shape[4]} channels, "
            f"not {target.shape[2]}"
        )


def _depthwise_shapes(target: Local, windows: Local, weights: Local) -> None:
    has_axes = (target.ndim, windows.ndim, weights.ndim) == (3, 5, 3)
    if not (
        has_axes
        and windows.shape[:4] == (*target.shape[:2], *weights.shape[:2])
        and weights.shape[2] == target.shape[2]
        and target.shape[2] % windows.shape[4] == 0
    ):
        raise Error(
            f"windows of shape {windows.shape} and weights of shape {weights.shape} "
            f"do not fit a target of {target.shape}"
        )
    if not all(is_run(view, -1) for view in (target, windows, weights)):
        raise Error("the channels must lie side by side in the target, the windows and the weights")


def arithmetic(
    config: Config,
    target: Local,
    other: Local | None,
    requantize: Requantization | None,
    scaled: ScaledAdd | None,
    lut: Local | None,
) -> None:
    if lut is not None:
        local(config, "lut", lut)
    if not isinstance(requantize, Requantization | None):
        raise Error(f"requantize must be a Requantization, not {requantize!r}")
    if not isinstance(scaled, ScaledAdd | None):
        raise Error(f"scaled must be a ScaledAdd, not {scaled!r}")
    if scaled is not None and (other is None or other.dtype.itemsize != 1):
        raise Error("a scaled add needs `other`, as int8 or uint8")
    last = scaled or lut or requantize
    if last is not None and last.dtype != target.dtype:
        raise Error(f"the result is {last.dtype}, and the target is {target.dtype}")


def requantized_type(
    target: Local, source: Local | AccumulatorView, requantize: Requantization | None, adds: bool
) -> np.dtype[Any]:
    """Of what reaches a look-up table or a scaled add."""
    is_summed = adds or isinstance(source, AccumulatorView) or source.shape != target.shape
    return requantize.dtype if requantize else np.dtype(np.int32) if is_summed else source.dtype


def activation_unit(config: Config, what: str) -> None:
    if not config.activation_unit:
        raise Error(f"{what} needs the activation unit, and {config} has none")


def lut(config: Config, entries: Local, target: Local, index: np.dtype[Any]) -> None:
    activation_unit(config, "a look-up table")
    if entries.shape != (LUT_ENTRIES,) or entries.dtype not in _BYTES or not is_run(entries, 0):
        raise Error(f"lut must be {LUT_ENTRIES} int8 or uint8, side by side")
    if index not in _BYTES:
        raise Error("a look-up table takes bytes: give `requantize` for them")
    apart(target, entries)


def factors(
    config: Config, target: Local, source: Any, other: Local | None, zeros: tuple[int, int]
) -> None:
    """The lanes keep 9 bits of each factor less its zero point."""
    activation_unit(config, "multiply")
    if other is None or source.shape != target.shape:
        raise Error("multiply needs `other`, and a source with no window")
    for name, factor, zero in zip(("the source", "other"), (source, other), zeros, strict=True):
        if factor.dtype not in _BYTES:
            raise Error(f"multiply takes int8 or uint8, and {name} is {factor.dtype}")
        if not np.iinfo(factor.dtype).min <= zero <= np.iinfo(factor.dtype).max:
            raise Error(f"{name} has the zero point {zero}, which is no {factor.dtype}")


def scaled_operands(scaled: ScaledAdd, first: np.dtype[Any], other: Local) -> None:
    """The lanes keep 9 bits of each operand less its zero point."""
    if first.itemsize != 1:
        raise Error("the first operand of a scaled add must be bytes: give `requantize` for them")
    for dtype, zero in zip((first, other.dtype), scaled.zero_points, strict=True):
        if not np.iinfo(dtype).min <= zero <= np.iinfo(dtype).max:
            raise Error(f"the scaled add has the zero point {zero}, which is no {dtype}")


def reduction(name: str) -> Reduction:
    if name not in ("sum", "max"):
        raise Error(f"reduce must be 'sum' or 'max', not {name!r}")
    return Reduction[name.upper()]


def float_operands(operation: Operation, a: Any, b: Any, c: Any) -> dict[str, Any]:
    """Returns those that the operation reads. The others must be at their defaults."""
    given = {"a": a, "b": b, "c": c}
    for name, default in (("b", 1.0), ("c", 0.0)):
        if name not in operation.operands and not np.array_equal(given.pop(name), default):
            used = " and ".join(operation.operands)
            raise Error(f"{operation.name.lower()} takes {used}, and would ignore {name}")
    return given


def floats(config: Config, target: Local, operands: dict[str, Any]) -> dict[str, Any]:
    """Returns the operands, with the views among them in the target's shape."""
    if not config.has_floats:
        raise Error(f"{config} has no float lanes: take the preset 'hopper', or 'full'")
    local(config, "the target", target, is_written=True)
    fitted = dict(operands)
    for name, operand in operands.items():
        if isinstance(operand, AccumulatorView):
            if name != "a":
                raise Error(f"{name} cannot come from the accumulators: only a can")
            if _sums(config, operand).shape[-1:] != target.shape[-1:]:
                raise Error(f"sums of shape {operand.shape} do not fit a target of {target.shape}")
        elif isinstance(operand, View):
            fitted[name] = view = local(config, name, operand).broadcast_to(target.shape)
            if _places(view) != _places(target):
                apart(target, view)
    return fitted


def float_reduction(how: Any) -> FloatReduction:
    if not isinstance(how, str) or how not in ("sum", "max", "min"):
        raise Error(f"how must be 'sum', 'max' or 'min', not {how!r}")
    return FloatReduction[how.upper()]


def reduced(config: Config, target: Local, operands: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """Returns the operands, with the views among them in one shape, and the length of a row."""
    floats(config, target, {})
    if target.dtype != np.float32 or target.shape[-1:] != (1,):
        raise Error(
            "the target of a reduction must be float32 with a last axis of 1, "
            f"not {target.dtype} of shape {target.shape}"
        )
    if any(isinstance(operand, AccumulatorView) for operand in operands.values()):
        raise Error("a reduction cannot read the accumulators: copy them with `floats` first")
    views = {name: local(config, name, x) for name, x in operands.items() if isinstance(x, View)}
    if not views:
        raise Error("a reduction needs an operand that is a view from `Program.scratchpad`")
    length = max((1, *view.shape)[-1] for view in views.values())
    for name, view in views.items():
        views[name] = view = view.broadcast_to((*target.shape[:-1], length))
        if view.strides[-1] not in (0, view.dtype.itemsize):
            raise Error(f"the elements of {name} must lie side by side along its last axis")
        apart(target, view)
    return operands | views, length


def _places(view: View) -> tuple[int, ...]:
    strides = (stride for count, stride in zip(view.shape, view.strides, strict=True) if count > 1)
    return view.address, view.dtype.itemsize, *strides
