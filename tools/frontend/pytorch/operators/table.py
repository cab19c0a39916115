"""The ATen operators that have handlers. `python -m` on this module prints the manual's table."""

from weftcore.frontend.pytorch.operators import (
    elementwise,
    gemms,
    look_ups,
    moves,
    normalization,
    reductions,
    resizing,
)
from weftcore.frontend.pytorch.operators.elementwise import Handler, bitwise, formula, predicate
from weftcore.frontend.pytorch.operators.normalization import native

_RANKS = (1, 2, 3)


def _all(handler: Handler, names: str) -> dict[str, Handler]:
    return dict.fromkeys(names.split(), handler)


def _in_aten(*rows: dict[str, Handler]) -> dict[str, Handler]:
    return {f"aten.{name}": handler for row in rows for name, handler in row.items()}


_VIEWS = {
    **_all(moves.reshape, "view reshape flatten unflatten squeeze unsqueeze view_as reshape_as"),
    "_unsafe_view": moves.reshape,
    **_all(moves.expand, "expand expand_as broadcast_to"),
    "permute": moves.permute,
    **_all(moves.transpose, "transpose swapaxes t mT"),
    "numpy_T": moves.reverse_axes,
    "slice": moves.slice_,
    "narrow": moves.narrow,
    "select": moves.select,
    **_all(moves.split, "split split_with_sizes chunk"),
    "unbind": moves.unbind,
    "flip": moves.flip,
}
_NO_LAYER = {
    **_all(moves.identity, "alias clone contiguous detach detach_"),
    **_all(moves.dropout, "dropout dropout_ feature_dropout feature_dropout_ alpha_dropout"),
    "native_dropout": moves.native_dropout,
}
_COPIES = {
    **_all(moves.concatenate, "cat concat"),
    "stack": moves.stack,
    "repeat": moves.repeat,
    "repeat_interleave.self_int": moves.repeat_each,
    "pad": moves.pad,
    "constant_pad_nd": moves.constant_pad,
    **_all(moves.copy, "copy fill"),
    "slice_scatter": moves.slice_scatter,
    "select_scatter": moves.select_scatter,
    "tril": moves.triangle(upper=False),
    "triu": moves.triangle(upper=True),
}
_LOOK_UPS = {
    "embedding": look_ups.embedding,
    "index_select": look_ups.index_select,
    "gather": look_ups.gather,
    **_all(look_ups.index, "index _unsafe_index"),
    "index_put": look_ups.index_put,
    **_all(look_ups.rearranged, "diagonal unfold"),
}

# The rows of the manual's table.
_KINDS: dict[str, dict[str, Handler]] = {
    "Matmuls": {
        "linear": gemms.linear,
        **_all(gemms.matmul, "matmul mm bmm mv dot"),
        "addmm": gemms.add_matmul,
        "einsum": gemms.einsum,
        "scaled_dot_product_attention": gemms.attention,
    },
    "Convolutions": {
        **{f"conv{rank}d": gemms.conv for rank in _RANKS},
        **{f"conv_transpose{rank}d": gemms.conv_transpose for rank in _RANKS},
        "convolution": gemms.convolution,
    },
    "Pooling, with no indices": {
        **{f"max_pool{n}d": reductions.max_pool(n) for n in _RANKS},
        **{f"max_pool{n}d_with_indices": reductions.max_pool(n, True) for n in _RANKS},
        **{f"avg_pool{n}d": reductions.average_pool(n) for n in _RANKS},
        **{f"adaptive_avg_pool{n}d": reductions.adaptive_pool("reduce_mean") for n in _RANKS},
        **{f"adaptive_max_pool{n}d": reductions.adaptive_pool("reduce_max") for n in _RANKS},
        **{f"_adaptive_avg_pool{n}d": reductions.adaptive_pool("reduce_mean") for n in (2, 3)},
    },
    "Resizing": {
        **{f"upsample_nearest{n}d.vec": resizing.nearest(0) for n in _RANKS},
        **{f"_upsample_nearest_exact{n}d.vec": resizing.nearest(0.5) for n in _RANKS},
        **_all(resizing.blended("linear"), "upsample_linear1d.vec upsample_bilinear2d.vec"),
        "upsample_trilinear3d.vec": resizing.blended("linear"),
        "upsample_bicubic2d.vec": resizing.blended("cubic"),
    },
    "Normalisations": {
        "layer_norm": normalization.layer_norm,
        "rms_norm": normalization.rms_norm,
        "group_norm": normalization.group_norm,
        "batch_norm": normalization.batch_norm,
        "instance_norm": normalization.instance_norm,
        "native_layer_norm": native(normalization.layer_norm),
        "native_group_norm": native(normalization.native_group_norm),
        "_native_batch_norm_legit_no_training": native(normalization.running_batch_norm),
        "_native_batch_norm_legit.no_stats": native(normalization.own_batch_norm),
    },
    "Arithmetic": {
        "add": elementwise.add,
        "sub": elementwise.subtract,
        "rsub": elementwise.subtract_from,
        "mul": formula("multiply"),
        **_all(elementwise.divide, "div true_divide"),
        "floor_divide": elementwise.floor_divide,
        "remainder": elementwise.remainder("floor"),
        "fmod": elementwise.remainder("trunc"),
        "pow": elementwise.power,
        "square": elementwise.square,
        "neg": formula("negate"),
        "abs": formula("absolute"),
        **_all(formula("maximum"), "maximum max.other"),
        **_all(formula("minimum"), "minimum min.other"),
        **_all(elementwise.clamp, "clamp clip clamp_min"),
        "clamp_max": elementwise.clamp_max,
        **{name: formula(name) for name in ("sign", "floor", "ceil")},
        "round.default": formula("round"),
        "trunc": formula("truncate"),
    },
    "Functions": {
        **{name: formula(name) for name in ("sqrt", "reciprocal", "exp", "expm1", "log", "log1p")},
        **{name: formula(name) for name in ("erf", "sin", "cos")},
        "rsqrt": formula("inverse_root"),
        "tan": elementwise.tangent,
        "sinh": elementwise.hyperbolic("subtract"),
        "cosh": elementwise.hyperbolic("add"),
        "exp2": lambda node, x: elementwise.power(node, 2.0, x),
        "log2": elementwise.logarithm(2),
        "log10": elementwise.logarithm(10),
    },
    "Activations": {
        **{name: formula(name) for name in ("relu", "sigmoid", "tanh", "silu")},
        "gelu": elementwise.gelu,
        "relu6": elementwise.relu6,
        "hardtanh": elementwise.clamp,
        "hardsigmoid": elementwise.hard_sigmoid,
        "hardswish": formula("hard_swish"),
        "leaky_relu": formula("leaky_relu", "slope"),
        "prelu": elementwise.prelu,
        "elu": elementwise.elu,
        "softplus": elementwise.softplus,
        **_all(reductions.softmax("softmax"), "softmax _softmax _safe_softmax"),
        **_all(reductions.softmax("log_softmax"), "log_softmax _log_softmax"),
    },
    "Comparisons and truth values": {
        "eq": predicate("equal"),
        "ne": elementwise.not_equal,
        "lt": predicate("less"),
        "le": predicate("less_equal"),
        "gt": predicate("greater"),
        "ge": predicate("greater_equal"),
        "isnan": predicate("is_nan"),
        "isinf": elementwise.is_infinite,
        **{f"logical_{x}": predicate(f"logical_{x}") for x in ("and", "or", "xor", "not")},
        **{f"bitwise_{x}": bitwise(f"logical_{x}") for x in ("and", "or", "xor", "not")},
        **{f"__{x}__": bitwise(f"logical_{x}") for x in ("and", "or", "xor")},
        **_all(elementwise.where, "where.self where.Scalar where.ScalarSelf where.ScalarOther"),
        "masked_fill": elementwise.masked_fill,
    },
    "Reductions": {
        "sum": reductions.reduction("reduce_sum"),
        "mean": reductions.reduction("reduce_mean"),
        "var.correction": reductions.variance,
        "var_mean.correction": reductions.variance_and_mean,
        "linalg_vector_norm": reductions.vector_norm,
        "logsumexp": reductions.reduction("log_sum_exp"),
        **_all(reductions.reduction("reduce_max"), "amax max.default"),
        **_all(reductions.reduction("reduce_min"), "amin min.default"),
        "max.dim": reductions.extreme_and_place(largest=True),
        "min.dim": reductions.extreme_and_place(largest=False),
        "argmax": reductions.arg_extreme(largest=True),
        "argmin": reductions.arg_extreme(largest=False),
        "any": reductions.of_truth("reduce_max"),
        "all": reductions.of_truth("reduce_min"),
        "cumsum": reductions.cumulative_sum,
    },
    "Conversions": _all(elementwise.convert, "to _to_copy type_as"),
    "Views, where the strides allow": _VIEWS,
    "Copies": _COPIES,
    "Look-ups": _LOOK_UPS,
    "No layer": _NO_LAYER,
}

HANDLERS = _in_aten(*_KINDS.values())
# These round nothing, so they are the same on every machine.
MOVES = _in_aten(_VIEWS, _COPIES, _LOOK_UPS, _NO_LAYER)


def markdown() -> str:
    def listed(row: dict[str, Handler]) -> str:
        names = dict.fromkeys(name.partition(".")[0] for name in row)
        return ", ".join(f"`{name}`" for name in names if not name.startswith(("_", "native_")))

    rows = (f"| {kind} | {listed(row)} |" for kind, row in _KINDS.items())
    return "\n".join(["| Kind | ATen operators |", "|---|---|", *rows])


if __name__ == "__main__":
    print(markdown())
