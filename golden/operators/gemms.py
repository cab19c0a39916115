"""The operators that are GEMMs: matmuls and convolution."""

from typing import Any

from numpy.typing import DTypeLike

from weftcore.golden.mma import BlockScaled, Sparse24
from weftcore.golden.operators.arguments import Operand, broadcast, image_shape, operand_type
from weftcore.golden.operators.definition import Call, golden_operator
from weftcore.golden.operators.gemm_arithmetic import convolve, multiply, multiply_rows
from weftcore.golden.operators.gemm_checks import Factors, ZeroPoints
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.gpus import Gpu
from weftcore.golden.spec.quantization import Requantization
from weftcore.golden.spec.window import Window


@golden_operator()
def matmul(
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    out_dtype: DTypeLike | None = None,
    zero_points: ZeroPoints = (0, 0),
    requantize: Requantization | None = None,
    saturate: bool = False,
    promote_every: int | None = None,
    gpu: Gpu | str | None = None,
) -> Call:
    """(a - zero_points[0]) @ (b - zero_points[1]) + c, with numpy's rules for shapes.

    The sums are int32, and wrap. `requantize` scales them; an 8-bit `out_dtype` alone saturates
    them. The second zero point and the scale may be one per output column. Integer results are
    the same on every GPU.

    Floats are summed as a GPU does: a chain in rising k that starts from c. A device follows its
    configuration's GPU, and the golden operator `gpu`, by default "hopper". The sums are float32,
    or float64, or float16 if c is; `out_dtype` rounds them once. `saturate` clamps integer sums
    after each GPU instruction. `promote_every` starts a chain of FP8 from zero for each so many
    values of k, and adds the chains in FP32. `a` may be a `Sparse24`.

    Either operand may be `BlockScaled` along k, which takes Blackwell's arithmetic. If one has a
    `tensor_scale`, the chain starts from zero; it is multiplied by the product of both tensor
    scales, and then c is added, each in FP32.
    """
    if isinstance(b, Sparse24):
        raise Error("b is 2:4 sparse, but only a can be: transpose the matmul, or use linear")
    factors = Factors((-1, -2), a=a, b=b)
    (a, b), gpu = factors.operands, factors.profile(gpu)
    if isinstance(a, Sparse24):
        a.check_along_rows()
    for name, operand in ("a", a), ("b", b):
        if not operand.shape:
            raise Error(f"{name} must have at least one axis, and is a scalar")
    depth, *columns = b.shape[-2:]
    if a.shape[-1] != depth:
        raise Error(
            f"a of shape {a.shape} has {a.shape[-1]} columns, but b of shape {b.shape} "
            f"has {depth} rows: they must be equal"
        )
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise Error(f"the batch axes of a, {a.shape[:-2]}, and b, {b.shape[:-2]}, do not broadcast")
    shape = (*batch, *a.shape[-2:-1], *columns)
    if isinstance(c, Sparse24):
        raise Error("c is 2:4 sparse, but only a can be: pass c.to_dense()")
    if c is not None:
        operand_type("c", c, factors.accumulators)
        if broadcast(c.shape, shape) != shape:
            raise Error(f"c of shape {c.shape} does not broadcast to the result's shape {shape}")
    options = out_dtype, zero_points, requantize, saturate, promote_every
    arithmetic = factors.arithmetic(columns[0] if columns else 1, *options, c)
    return Call(multiply, {"a": a, "b": b, "c": c}, arithmetic=arithmetic, gpu=gpu)


@golden_operator()
def linear(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    out_dtype: DTypeLike | None = None,
    zero_points: ZeroPoints = (0, 0),
    requantize: Requantization | None = None,
    saturate: bool = False,
    promote_every: int | None = None,
    gpu: Gpu | str | None = None,
) -> Call:
    """x @ w.T + bias: w is [out, in] and may be `Sparse24` or `BlockScaled`; the bias is [out].

    A float bias is added in FP32 to the finished sum. In FP64, and with `saturate`, it starts the
    chain. The keywords are those of `matmul`.
    """
    factors = Factors((-1, -1), x=x, w=w)
    (x, w), gpu = factors.operands, factors.profile(gpu)
    if len(w.shape) != 2:
        raise Error(f"w must have the two axes [out, in], not the shape {w.shape}")
    if isinstance(w, Sparse24):
        w.check_along_rows()
    outputs, inputs = w.shape
    if x.shape[-1:] != (inputs,):
        raise Error(
            f"w is [out, in] = {w.shape}, so the last axis of x must be {inputs}, "
            f"but x has the shape {x.shape}"
        )
    factors.check_bias(bias, outputs)
    options = out_dtype, zero_points, requantize, saturate, promote_every
    arithmetic = factors.arithmetic(outputs, *options)
    return Call(multiply_rows, {"x": x, "w": w, "bias": bias}, arithmetic=arithmetic, gpu=gpu)


@golden_operator()
def conv2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCHW",
    *,
    out_dtype: DTypeLike | None = None,
    zero_points: ZeroPoints = (0, 0),
    requantize: Requantization | None = None,
    saturate: bool = False,
    gpu: Gpu | str | None = None,
) -> Call:
    """Cross-correlate x with w, which is [out, in / groups, kh, kw] in both layouts.

    `padding` is a number, a pair, or ((top, bottom), (left, right)), and holds the zero point of
    x. The bias and the keywords are those of `linear`. Floats are summed by group of 64 channels,
    then kernel row, kernel column and channel; a `Sparse24` w is 2:4 in that order. `BlockScaled`
    operands have their blocks along the channels, and zeros fill each tap's last block.

    Where several groups have one input channel and fewer than 16 outputs each, and at least 8 in
    all, dense floats other than float64 are summed as `FloatDepthwise` does, on every GPU alike.
    """
    _, channels, height, width = image_shape(x, layout)
    if len(w.shape) != 4 or 0 in w.shape[2:]:
        raise Error(
            f"w must be [out, in / groups, kh, kw] with at least one tap, not the shape {w.shape}"
        )
    factors = Factors((-1 if layout == "NHWC" else -3, -3), x=x, w=w)
    (x, w), gpu = factors.operands, factors.profile(gpu)
    outputs, groups = w.shape[0], whole_number("groups", groups)
    if groups < 1 or channels % groups or outputs % groups:
        raise Error(
            f"groups must be a positive divisor of the {channels} channels of x ({layout}) "
            f"and the {outputs} outputs of w, not {groups}"
        )
    if w.shape[1] * groups != channels:
        raise Error(
            f"w is [out, in / groups, kh, kw] = {w.shape}, which takes {w.shape[1] * groups} "
            f"channels with groups={groups}, but x is {layout} = {x.shape} and has {channels}"
        )
    if isinstance(w, BlockScaled) and groups > 1 and w.shape[1] % w.format.block_length:
        raise Error(
            f"each group must have whole blocks of {w.format.block_length} channels, "
            f"but has {w.shape[1]}"
        )
    factors.check_bias(bias, outputs)
    window = Window.of(w.shape[2:], stride, padding, dilation)
    window.output_size(height, width)
    arithmetic = factors.arithmetic(outputs, out_dtype, zero_points, requantize, saturate)
    operands, geometry = {"x": x, "w": w, "bias": bias}, {"window": window, "groups": groups}
    return Call(convolve, operands, layout, arithmetic=arithmetic, gpu=gpu, **geometry)
