"""One small valid node of each operator that has attributes, and other values for those.

A case is the node's inputs and the attributes that it cannot do without. `OTHER_VALUES` says what
to try for each attribute, and a case's `instead` overrides it: a value alone, or a `Variant`.
"""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from onnx import TensorProto

f32, i8, u8, i32, i64 = np.float32, np.int8, np.uint8, np.int32, np.int64
_RANDOM = np.random.default_rng(0)


@dataclass
class Case:
    """`inputs` is a list, in which None is an input left out, or gives that for an opset."""

    inputs: object
    attributes: dict = field(default_factory=dict)
    instead: dict = field(default_factory=dict)
    outputs: int = 1


@dataclass
class Variant:
    """A value that takes effect only with further attributes, or with other inputs."""

    value: object
    attributes: dict = field(default_factory=dict)
    inputs: object = None


def floats(*shape):
    return _RANDOM.normal(0.2, 1, shape).astype(f32)


def integers(dtype, *shape):
    """Small enough that no processor's kernels saturate."""
    return _RANDOM.integers(0, 100, shape).astype(dtype)


def quantized(*shape):
    return [integers(u8, *shape), f32(0.05), u8(40)]


def since(opset, newer, older):
    return lambda version: newer if version >= opset else older


IMAGE, FILTERS, SQUARE, CUBE = floats(1, 4, 6, 6), floats(4, 4, 3, 3), floats(4, 4), floats(4, 1, 4)
ROW, GRID = floats(6), [f32(0.3), u8(100)]
TIES = f32([[1, 3, 3], [1, 0, 3]])

OTHER_VALUES = {
    "accuracy_level": [1],
    "allowzero": [1],
    "alpha": [0.4, -1.5],
    "approximate": ["tanh"],
    "auto_pad": ["SAME_UPPER", "SAME_LOWER", "VALID"],
    "axes": [[1], [-1, 0]],
    "axis": [0, 1, -1],
    "beta": [0.3],
    "bias": [2.0],
    "ceil_mode": [1],
    "clip": [0.4],
    "count_include_pad": [Variant(1, {"pads": [1, 1, 1, 1]})],
    "detect_negative": [0],
    "detect_positive": [0],
    "dilations": [[2, 1]],
    "direction": ["reverse"],
    "do_rotary": [1],
    "end": [-1],
    "epsilon": [0.5],
    "exclusive": [1],
    "gamma": [0.7],
    "input_forget": [1],
    "interleaved": [1],
    "is_causal": [1],
    "keepdims": [0],
    "kernel_shape": [[3, 3]],
    "lambd": [1.0],
    "layout": [1],
    "left_window_size": [1],
    "linear_before_reset": [1],
    "mask_filter_value": [-1.0],
    "mask_index_type": [1],
    "max": [0.5],
    "min": [-0.5],
    "momentum": [0.5],
    "noop_with_empty_axes": [1],
    "num_heads": [1],
    "p": [1],
    "pads": [[1, 0, 2, 1]],
    "past_present_share_buffer": [1],
    "perm": [[0, 2, 3, 1]],
    "ratio": [0.9],
    "reverse": [1],
    "right_window_size": [1],
    "rotary_embedding_dim": [2],
    "round_mode": ["down"],
    "saturate": [0],
    "scale": [0.9],
    "seed": [3],
    "select_last_index": [1],
    "softcap": [0.5],
    "softmax_precision": [TensorProto.FLOAT, TensorProto.DOUBLE],
    "spatial": [0],
    "start": [1],
    "stash_type": [TensorProto.DOUBLE],
    "storage_order": [1],
    "strides": [[2, 3]],
    "training_mode": [1],
    "transA": [1],
    "transB": [1],
    "transBatchA": [1],
    "transBatchB": [1],
    "unidirectional": [1],
    "upper": [0],
    "weight_prepacked": [1],
}


def _convolution(x, w, *others):
    """x and w are lists, of a tensor and its quantization parameters."""
    grouped = Variant(2, inputs=[*x, w[0][:, :2], *w[1:], *others])
    return Case([*x, *w, *others], instead={"group": [grouped], "channels_last": [1]})


def _recurrent(gates, functions):
    inputs = [
        floats(3, 3, 2),
        floats(1, 3 * gates, 2),
        floats(1, 3 * gates, 3),
        floats(1, 6 * gates),
    ]
    hard = {"activations": ["HardSigmoid"] * functions}
    instead = {
        "activations": [["Softsign"] * functions],
        "activation_alpha": [Variant([0.3] * functions, hard)],
        "activation_beta": [Variant([0.3] * functions, hard)],
        "hidden_size": [3],
    }
    return Case(inputs, {"hidden_size": 3}, instead)


def _resize():
    def by(*scales):
        return [IMAGE, f32([]), f32(scales)]

    cubic, crop = {"mode": "cubic"}, {"coordinate_transformation_mode": "tf_crop_and_resize"}
    region = [IMAGE, f32([0, 0, 0.2, 0.2, 1, 1, 1.5, 0.7]), f32([1, 1, 1, 1])]
    sizes = [IMAGE, None, None, i64([9, 4])]
    modes = ["asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
    instead = {
        "mode": [
            "linear",
            Variant("linear", inputs=since(11, by(1, 1, 1, 1.1), [IMAGE, f32([1, 1, 1, 1.1])])),
        ],
        "coordinate_transformation_mode": [
            *modes,
            *(Variant(mode, {"mode": "linear"}) for mode in modes),
            "tf_half_pixel_for_nn",
            Variant("tf_crop_and_resize", inputs=region),
        ],
        "nearest_mode": ["floor", "ceil", "round_prefer_ceil", Variant("floor", cubic)],
        "cubic_coeff_a": [-0.5, Variant(-0.5, cubic)],
        "exclude_outside": [Variant(1, cubic)],
        "extrapolation_value": [5.0, Variant(5.0, crop, region)],
        "antialias": [
            Variant(1, {"mode": mode, "exclude_outside": exclude}, by(1, 1, 0.4, 1.5))
            for mode in ("linear", "cubic")
            for exclude in (0, 1)
        ],
        "axes": [Variant([3, 2], inputs=by(2, 0.5))],
        "keep_aspect_ratio_policy": [
            Variant(policy, {"axes": [2, 3]}, sizes) for policy in ("not_larger", "not_smaller")
        ],
    }
    return Case(since(11, by(1, 1, 1.5, 0.5), [IMAGE, f32([1, 1, 1.5, 2])]), instead=instead)


def _quantization(x, **instead):
    scales, zeros = f32([0.01, 0.02, 0.03, 0.04]), u8([90, 100, 110, 120])
    blocks = [x, abs(floats(4, 2)) / 30, integers(u8, 4, 2)]
    instead["axis"] = [Variant(axis, inputs=[x, scales, zeros]) for axis in (0, -1)]
    instead["block_size"] = [Variant(2, inputs=blocks)]
    return Case([x, f32(0.02)], instead=instead)


def _pool(inputs):
    return Case(inputs, {"kernel_shape": [3, 2], "strides": [2, 2]}, {"channels_last": [1]})


_HEADS = {"q_num_heads": 2, "kv_num_heads": 2}
_PROJECTION = [floats(1, 3, 4), floats(4, 12), floats(12)]
_STATISTICS = [floats(4), floats(4), floats(4), f32([1, 2, 3, 4])]
_NIBBLES = [floats(2, 32), integers(u8, 3, 2, 8), floats(3, 2)]
_SIGNED_NIBBLES = [integers(i8, 64, 64).astype(ml_dtypes.int4), i64([5, 1]), floats(64, 2)]

CASES = {
    "Conv": _convolution([IMAGE], [FILTERS]),
    "ConvInteger": _convolution([integers(u8, 1, 4, 6, 6)], [integers(u8, 4, 4, 3, 3)]),
    "QLinearConv": _convolution(quantized(1, 4, 6, 4), quantized(4, 4, 3, 3), f32(0.9), u8(90)),
    "ConvTranspose": Case(
        [IMAGE, FILTERS],
        {"strides": [2, 2]},
        {
            "group": [2],
            "output_padding": [[1, 0], Variant([1, 0], {"auto_pad": "SAME_UPPER"})],
            "output_shape": [[12, 10], [14, 13]],
        },
    ),
    "Gemm": Case([SQUARE, floats(4, 4), floats(4)]),
    "QGemm": Case([*quantized(4, 4), *quantized(4, 4), integers(i32, 4)]),
    "FusedMatMul": Case([floats(3, 3, 3), floats(3, 3, 3)]),
    "Einsum": Case([SQUARE], {"equation": "ij->ji"}, {"equation": ["ij->i"]}),
    "RNN": _recurrent(1, 1),
    "GRU": _recurrent(3, 2),
    "LSTM": _recurrent(4, 3),
    "IsInf": Case([f32([np.inf, -np.inf, 1])]),
    "BatchNormalization": Case(
        [IMAGE, *_STATISTICS],
        instead={"spatial": [Variant(0, inputs=[IMAGE, *abs(floats(4, 4, 6, 6))])]},
    ),
    "LayerNormalization": Case(
        [IMAGE, ROW], instead={"axis": [Variant(2, inputs=[IMAGE, floats(6, 6)])]}
    ),
    "InstanceNormalization": Case([IMAGE, *_STATISTICS[:2]]),
    "GroupNormalization": Case(
        since(21, [IMAGE, *_STATISTICS[:2]], [IMAGE, floats(2), floats(2)]),
        {"num_groups": 2},
        {"num_groups": [Variant(4, inputs=[IMAGE, *_STATISTICS[:2]])]},
    ),
    "SkipLayerNormalization": Case([CUBE, floats(4, 1, 4), floats(4)]),
    "LRN": Case([IMAGE], {"size": 3, "alpha": 0.5}, {"size": [5], "alpha": [2.0]}),
    "MeanVarianceNormalization": Case([IMAGE]),
    "MaxPool": _pool([IMAGE]),
    "AveragePool": _pool([IMAGE]),
    "QLinearAveragePool": _pool([*quantized(1, 4, 6, 6), *GRID]),
    "QLinearGlobalAveragePool": Case(
        [*quantized(1, 4, 6, 6), f32(0.02), u8(9)], instead={"channels_last": [1]}
    ),
    "ReduceLogSum": Case([abs(IMAGE)]),
    "ArgMax": Case([TIES]),
    "ArgMin": Case([TIES]),
    "CumSum": Case([SQUARE, i64(1)]),
    "Reshape": Case([SQUARE, i64([2, -1])]),
    "Squeeze": Case([CUBE[:1]], instead={"axes": [[1]]}),
    "Unsqueeze": Case([SQUARE], {"axes": [0]}),
    "Slice": Case(
        [SQUARE], {"starts": [1], "ends": [3]}, {"starts": [[2]], "ends": [[-2]], "axes": [[1]]}
    ),
    "Split": Case([SQUARE], {"num_outputs": 2}, {"split": [[1, 3]], "num_outputs": [2]}, outputs=2),
    "SplitToSequence": Case(
        [SQUARE], instead={"keepdims": [0, Variant(0, inputs=[SQUARE, i64(2)])]}
    ),
    "Concat": Case([SQUARE, floats(4, 4)], {"axis": 0}),
    "QLinearConcat": Case([*GRID, *quantized(2, 2), *quantized(2, 2)], {"axis": 0}),
    "Pad": Case(
        since(11, [SQUARE, i64([1, 0, 2, 3])], [SQUARE]),
        {"pads": [1, 1, 0, 2]},
        {"mode": ["reflect", "edge", "wrap"], "value": [2.0, Variant(2.0, {"mode": "edge"})]},
    ),
    "CenterCropPad": Case([SQUARE, i64([2, 7])], instead={"axes": [[1, 0]]}),
    "DepthToSpace": Case(
        [floats(1, 8, 2, 2)], {"blocksize": 2}, {"blocksize": [1], "mode": ["CRD"]}
    ),
    "SpaceToDepth": Case([IMAGE], {"blocksize": 2}, {"blocksize": [3], "mode": ["CRD"]}),
    "OneHot": Case([i64([[0, 2], [2, 1]]), i64(3), f32([-1, 2])]),
    "Resize": _resize(),
    "Upsample": Case(
        since(9, [IMAGE, f32([1, 1, 2, 1.5])], [IMAGE]),
        {"scales": [1.0, 1.0, 2.0, 1.5]},
        {"mode": ["linear"], "scales": [[1.0, 1.0, 1.7, 3.0]]},
    ),
    "Gather": Case([SQUARE, i64([3, 0, 1])]),
    "GatherElements": Case([SQUARE, i64([[3, 0], [1, 1]])]),
    "GatherND": Case([floats(2, 3, 2), i64([[1], [0]])], instead={"batch_dims": [1]}),
    "ScatterND": Case([SQUARE, i64([[2]]), floats(1, 4)], instead={"reduction": ["add"]}),
    "Cast": Case([SQUARE * 9], {"to": TensorProto.INT32}, {"to": [TensorProto.FLOAT16]}),
    "CastLike": Case([SQUARE * 9, i32(0)]),
    "QuantizeLinear": _quantization(
        SQUARE, output_dtype=[TensorProto.INT8], precision=[TensorProto.FLOAT, TensorProto.FLOAT16]
    ),
    "DequantizeLinear": _quantization(integers(u8, 4, 4), output_dtype=[TensorProto.FLOAT16]),
    "QLinearLeakyRelu": Case([*quantized(4, 4), f32(0.03), u8(100)]),
    "QLinearSoftmax": Case(
        [*quantized(2, 3, 2), f32(1 / 256), u8(0)],
        {"opset": 13},
        {"opset": [Variant(11, {"axis": 1})]},
    ),
    "GatherBlockQuantized": Case(
        [integers(u8, 3, 32), i64([2, 0]), floats(3, 2)],
        {"block_size": 32},
        {
            "bits": [Variant(8, {"block_size": 16})],
            "block_size": [Variant(16, inputs=[integers(u8, 3, 16), i64([1]), floats(3, 2)])],
            "gather_axis": [Variant(1, inputs=_SIGNED_NIBBLES)],
            "quantize_axis": [Variant(0, inputs=[*_SIGNED_NIBBLES[:2], floats(2, 64)])],
        },
    ),
    "MatMulNBits": Case(
        _NIBBLES,
        {"K": 32, "N": 3, "block_size": 16},
        {
            "K": [Variant(20, inputs=[floats(2, 20), *_NIBBLES[1:]])],
            "N": [Variant(2, inputs=[x[:2] for x in _NIBBLES])],
            "bits": [
                Variant(n, inputs=[_NIBBLES[0], integers(u8, 3, 2, 2 * n), _NIBBLES[2]])
                for n in (2, 8)
            ],
            "block_size": [Variant(32, inputs=[_NIBBLES[0], integers(u8, 3, 1, 16), floats(3, 1)])],
        },
    ),
    "Attention": Case(
        [floats(1, 3, 8), floats(1, 3, 8), floats(1, 3, 8)],
        _HEADS,
        {
            "q_num_heads": [Variant(4, {"kv_num_heads": 4})],
            "kv_num_heads": [
                Variant(1, inputs=[floats(1, 3, 8), floats(1, 3, 4), floats(1, 3, 4)])
            ],
            "qk_matmul_output_mode": [3],
        },
    ),
    "RotaryEmbedding": Case(
        [floats(1, 2, 3, 4), floats(1, 3, 2), floats(1, 3, 2)],
        instead={
            "num_heads": [Variant(2, inputs=[floats(1, 3, 8), floats(1, 3, 2), floats(1, 3, 2)])],
            "rotary_embedding_dim": [Variant(2, inputs=[floats(1, 2, 3, 4), *floats(2, 1, 3, 1)])],
        },
    ),
    "com.microsoft.Attention": Case(
        [*_PROJECTION, i32([[1, 0, 1]])], {"num_heads": 2}, {"qkv_hidden_sizes": [[2, 2, 8]]}
    ),
    "com.microsoft.RotaryEmbedding": Case(
        [floats(1, 3, 8), i64([[2, 0, 1]]), *floats(2, 4, 2)],
        instead={
            "is_packed_batching": [1],
            "num_heads": [2],
            "rotary_embedding_dim": [Variant(4, {"num_heads": 1})],
        },
    ),
    "GroupQueryAttention": Case(
        [*floats(3, 1, 3, 32), *floats(2, 1, 2, 1, 16), i32([3]), i32(4), *floats(2, 4, 8)],
        {"num_heads": 2, "kv_num_heads": 2, "do_rotary": 1},
        {
            **{name: [0] for name in ("causal", "do_rotary", "kv_cache_bit_width")},
            **{name: [1] for name in ("qk_output", "sliding_window_cache", "smooth_softmax")},
            **{f"{name}_norm_epsilon": [0.5] for name in ("q", "k", "qk")},
            **{f"{name}_quant_type": ["NONE", "PER_TENSOR"] for name in "kv"},
            **{name: [2] for name in ("local_window_size", "num_heads", "kv_num_heads")},
            "rotary_interleaved": [1],
        },
        outputs=3,
    ),
    "QAttention": Case(
        [integers(u8, 1, 3, 4), integers(u8, 4, 12), floats(12), f32(0.01), f32(0.01), i32([2])],
        {"num_heads": 2},
    ),
    "MultiHeadAttention": Case([*floats(3, 1, 3, 4), None, i32([[1, 0, 1]])], {"num_heads": 2}),
    "EmbedLayerNormalization": Case(
        [i32([[2, 0]]), None, SQUARE, floats(2, 4), None, *floats(2, 4)], outputs=2
    ),
}
CASES["RMSNormalization"] = CASES["SimplifiedLayerNormalization"] = CASES["LayerNormalization"]
CASES["SkipSimplifiedLayerNormalization"] = CASES["SkipLayerNormalization"]
# Any other operator takes one tensor of floats.
UNARY = Case([floats(2, 3, 4, 2)])
