"""The operators that the importer knows. `python -m` on this module prints the manual's table."""

from functools import partial
from typing import Any

from weftcore.frontend.onnx.folding import folding
from weftcore.frontend.onnx.operators import (
    elementwise,
    fused,
    grouped_attention,
    n_bits,
    qlinear,
    recurrent,
    rotary,
    shapes,
    transformers,
)
from weftcore.frontend.onnx.operators.golden_operators import GOLDEN_OPERATORS
from weftcore.frontend.operators import (
    arithmetic,
    contractions,
    conv_transpose,
    gemms,
    joining,
    look_ups,
    normalization,
    pooling,
    quantization,
    reductions,
    resizing,
    selection,
    volumes,
)
from weftcore.frontend.operators.arithmetic import (
    Importer,
    chained,
    exact,
    function,
    predicate,
)

_MICROSOFT = "com.microsoft."
_AVERAGE_POOL = partial(volumes.pool, pooling.average_pool)

_MOVES: dict[str, Importer] = {
    "Reshape": shapes.reshape,
    "Flatten": shapes.flatten,
    "Squeeze": shapes.squeeze,
    "Unsqueeze": shapes.unsqueeze,
    "Transpose": shapes.transpose,
    "Slice": selection.slice_,
    "Split": selection.split,
    "Expand": selection.expand,
    "Identity": shapes.identity,
}
_QUANTIZATION: dict[str, Importer] = {
    "QuantizeLinear": quantization.quantize_linear,
    "DequantizeLinear": quantization.dequantize_linear,
}
_SEQUENCES: dict[str, Importer] = {
    "SplitToSequence": selection.split_to_sequence,
    "SequenceAt": selection.sequence_at,
}

# The rows of the manual's table: a note, and the operators that it is about.
_STANDARD: dict[str, dict[str, Importer]] = {
    "1-D, 2-D and 3-D; any stride, dilation, groups and padding": {
        "Conv": volumes.conv,
        "ConvTranspose": conv_transpose.conv_transpose,
        "QLinearConv": qlinear.conv,
        "ConvInteger": gemms.on_integers(volumes.conv),
    },
    "Either side may be a constant or an activation": {
        "MatMul": gemms.matmul,
        "Gemm": gemms.gemm,
        "QLinearMatMul": partial(qlinear.binary, gemms.matmul, axes=(-2, -1)),
        "MatMulInteger": gemms.on_integers(gemms.matmul),
    },
    "See [Recurrent layers](#recurrent-layers)": {
        "LSTM": recurrent.lstm,
        "GRU": recurrent.gru,
        "RNN": recurrent.rnn,
    },
    "No label twice in one operand": {"Einsum": contractions.einsum},
    "Broadcast. A power of an integer takes an integer exponent.": {
        "Add": elementwise.add,
        "Sub": exact("subtract"),
        "Mul": elementwise.multiply,
        "Div": arithmetic.divide,
        "Pow": arithmetic.power,
        "Min": chained("minimum"),
        "Max": chained("maximum"),
        "Sum": chained("add"),
        "Mean": arithmetic.mean,
        "Where": selection.where,
    },
    "`Sin` and `Cos` take angles up to 2²⁴": {
        "Neg": exact("negate"),
        "Abs": exact("absolute"),
        "Sign": exact("sign"),
        "Floor": function("floor"),
        "Ceil": function("ceil"),
        "Round": function("round"),
        "Sqrt": function("sqrt"),
        "Reciprocal": function("reciprocal"),
        "Exp": function("exp"),
        "Log": function("log"),
        "Expm1": function("expm1"),
        "Log1p": function("log1p"),
        "Erf": function("erf"),
        "Sin": function("sin"),
        "Cos": function("cos"),
    },
    "Truth values are bytes on the device": {
        "Equal": predicate("equal"),
        "Less": predicate("less"),
        "LessOrEqual": predicate("less_equal"),
        "Greater": predicate("greater"),
        "GreaterOrEqual": predicate("greater_equal"),
        "And": predicate("logical_and"),
        "Or": predicate("logical_or"),
        "Xor": predicate("logical_xor"),
        "Not": predicate("logical_not"),
        "IsNaN": predicate("is_nan"),
        "IsInf": arithmetic.is_infinite,
    },
    "In a quantized model, `Relu` and `Clip` become the bounds of the layer before": {
        "Relu": elementwise.relu,
        "Clip": elementwise.clip,
        "PRelu": exact("prelu"),
        "Elu": function("elu", alpha=1.0),
        "Celu": function("celu", alpha=1.0),
        "HardSigmoid": function("hard_sigmoid", alpha=0.2, beta=0.5),
        "HardSwish": function("hard_swish"),
        "Gelu": arithmetic.gelu,
        "Softplus": function("softplus"),
    },
    "As the operators in `wc.golden`": {**GOLDEN_OPERATORS},
    "Any axis. A row of nothing but -∞ gives zeros from `Softmax`.": {
        "Softmax": partial(reductions.softmax, "softmax"),
        "LogSoftmax": partial(reductions.softmax, "log_softmax"),
    },
    "`BatchNormalization` is not in training mode": {
        "BatchNormalization": normalization.batch_normalization,
        "LayerNormalization": normalization.layer_normalization,
        "RMSNormalization": normalization.rms_normalization,
        "SimplifiedLayerNormalization": normalization.rms_normalization,
        "InstanceNormalization": normalization.instance_normalization,
        "GroupNormalization": normalization.group_normalization,
        "LRN": normalization.local_response_normalization,
        "LpNormalization": normalization.lp_normalization,
    },
    "Windows are 1-D, 2-D or 3-D, with `ceil_mode` and dilation. No `Indices` output.": {
        "MaxPool": partial(volumes.pool, pooling.max_pool),
        "AveragePool": _AVERAGE_POOL,
        "GlobalMaxPool": pooling.global_pool("reduce_max"),
        "GlobalAveragePool": pooling.global_pool("reduce_mean"),
    },
    "Any axes": {
        "ReduceSum": partial(reductions.reduction, "reduce_sum"),
        "ReduceMean": partial(reductions.reduction, "reduce_mean", over=pooling.over_axes),
        "ReduceMax": partial(reductions.reduction, "reduce_max", over=pooling.over_axes),
        "ReduceMin": partial(reductions.reduction, "reduce_min"),
        "ReduceLogSumExp": partial(reductions.reduction, "log_sum_exp"),
        "ArgMax": partial(reductions.arg_extreme, largest=True),
        "ArgMin": partial(reductions.arg_extreme, largest=False),
        "CumSum": reductions.cumulative_sum,
    },
    "Views, where the strides allow": _MOVES,
    "`Pad` has every mode, and negative pads": {
        "Concat": joining.concat,
        "Pad": joining.pad,
        "Tile": selection.tile,
        "Trilu": selection.trilu,
        "DepthToSpace": selection.depth_to_space,
        "SpaceToDepth": selection.space_to_depth,
        "OneHot": look_ups.one_hot,
    },
    "Nearest, linear and cubic; no `tf_crop_and_resize`": {
        "Resize": resizing.resize,
        "Upsample": resizing.upsample,
    },
    "See [Look-ups](#look-ups). The last two take constant indices.": {
        "Gather": look_ups.gather,
        "GatherElements": look_ups.gather_elements,
        "GatherND": look_ups.gather_nd,
        "ScatterND": look_ups.scatter_nd,
    },
    "Between the [types](#inputs-and-outputs) above": {
        "Cast": arithmetic.cast,
        "CastLike": arithmetic.cast_like,
    },
    "To int8, uint8 or FP8; constants may also be 4-bit or 16-bit": {
        **_QUANTIZATION,
        "DynamicQuantizeLinear": quantization.dynamic_quantize_linear,
    },
    "No layer. `Dropout` is not in training mode.": {
        "Shape": shapes.shape,
        "Size": shapes.size,
        "Dropout": shapes.dropout,
        **_SEQUENCES,
    },
}

_CONTRIBUTED: dict[str, dict[str, Importer]] = {
    "In the domain `com.microsoft`, as ONNX Runtime's quantizers write them": {
        **_QUANTIZATION,
        "QLinearConv": qlinear.conv,
        "QGemm": qlinear.gemm,
        "QLinearAdd": partial(qlinear.binary, elementwise.add),
        "QLinearMul": partial(qlinear.binary, elementwise.multiply),
        "QLinearSigmoid": partial(qlinear.unary, GOLDEN_OPERATORS["Sigmoid"]),
        "QLinearLeakyRelu": partial(qlinear.unary, GOLDEN_OPERATORS["LeakyRelu"]),
        "QLinearAveragePool": partial(qlinear.unary, _AVERAGE_POOL),
        "QLinearGlobalAveragePool": partial(qlinear.unary, pooling.global_pool("reduce_mean")),
        "QLinearSoftmax": qlinear.softmax,
        "QLinearConcat": qlinear.concat,
        "QLinearWhere": qlinear.where,
        "DynamicQuantizeMatMul": fused.dynamic_quantize_matmul,
        "MatMulIntegerToFloat": fused.matmul_to_float,
        "MatMulNBits": n_bits.matmul_n_bits,
        "GatherBlockQuantized": n_bits.gather_block_quantized,
    },
    "In the domain `com.microsoft`, as its optimiser writes them": {
        "Gelu": fused.biased("gelu"),
        "BiasGelu": fused.biased("gelu"),
        "FastGelu": fused.biased("gelu_tanh"),
        "QuickGelu": fused.quick_gelu,
        "SkipLayerNormalization": fused.skip_layer_normalization,
        "SkipSimplifiedLayerNormalization": fused.skip_rms_normalization,
        "FusedMatMul": fused.fused_matmul,
    },
    "In the domain `com.microsoft`; see [Optimised transformers](#optimised-transformers)": {
        "Attention": transformers.attention,
        "QAttention": transformers.quantized_attention,
        "MultiHeadAttention": transformers.multi_head_attention,
        "EmbedLayerNormalization": transformers.embed_layer_normalization,
    },
    "In the domain `com.microsoft`; see [Decoders](#decoders)": {
        "GroupQueryAttention": grouped_attention.group_query_attention,
        "RotaryEmbedding": rotary.rotary_embedding,
    },
}

# ONNX's reference evaluator lacks these, or ignores an attribute or an opset's meaning of one.
_FOLDED_BY_THEIR_IMPORTERS = (
    "Softmax",
    "LogSoftmax",
    "BatchNormalization",
    "GroupNormalization",
    "SimplifiedLayerNormalization",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
    "MaxPool",
    "AveragePool",
    "Resize",
    "Upsample",
)
# So too for these. They run on the device even with constant inputs, or are refused.
_MISEVALUATED = ("ConvTranspose", "LSTM", "GRU", "RNN", "Hardmax")

OPERATORS: dict[str, Importer] = {
    prefix + name: folding(importer) if name in _FOLDED_BY_THEIR_IMPORTERS else importer
    for prefix, rows in (("", _STANDARD), (_MICROSOFT, _CONTRIBUTED))
    for row in rows.values()
    for name, importer in row.items()
}

# These run as the simpler nodes by which ONNX defines them.
_DEFINED_BY_ONNX = (
    "Attention",
    "RotaryEmbedding",
    "Selu",
    "Mish",
    "Swish",
    "Softsign",
    "ThresholdedRelu",
    "Shrink",
    "ReduceL1",
    "ReduceL2",
    "ReduceSumSquare",
    "ReduceLogSum",
    "MeanVarianceNormalization",
    "CenterCropPad",
)
EXPANDED = tuple(name for name in _DEFINED_BY_ONNX if name not in GOLDEN_OPERATORS)

# Folding these as plain floats would lose the integers of quantized weights.
KEEP_SCALES = set(_MOVES)
# The input of each that may be `QuantizedWeights`. All others get their floats.
KEEP_QUANTIZED = {
    "MatMul": 1,
    "Gemm": 1,
    "com.microsoft.FusedMatMul": 1,
    "Gather": 0,
    "Transpose": 0,
}
# It also misplaces unsorted axes of these, before opset 13.
NEVER_FOLDED = {
    "Squeeze",
    "Unsqueeze",
    *_QUANTIZATION,
    *_SEQUENCES,
    *_FOLDED_BY_THEIR_IMPORTERS,
    *_MISEVALUATED,
}


def markdown() -> str:
    rows: dict[str, Any] = {
        **_STANDARD,
        "Run as the simpler nodes by which ONNX defines them": EXPANDED,
        "Its condition is a constant, or comes from shapes": ["If"],
        **_CONTRIBUTED,
    }
    lines = (f"| {', '.join(f'`{name}`' for name in row)} | {note} |" for note, row in rows.items())
    return "\n".join(["| Operators | Notes |", "|---|---|", *lines])


if __name__ == "__main__":
    print(markdown())
