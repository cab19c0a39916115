"""The layers of a decoder like Llama's, made with the builder, with random weights."""

import ml_dtypes
import numpy as np

from weftcore.compiler.ir import Builder
from weftcore.compiler.ops.attention import Attention
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Concat
from weftcore.compiler.ops.move.building import reshape, take_slices, transpose

BF16 = ml_dtypes.bfloat16


def decoder_layers(count, tokens=1, past=128, hidden=576, inner=1536, heads=9, groups=3):
    """A graph and its inputs. The defaults are a step of SmolLM2-135M."""
    build, random, depth = Builder(), np.random.default_rng(0), hidden // heads

    def normal(*shape):
        return (random.standard_normal(shape, np.float32) * shape[-1] ** -0.5).astype(BF16)

    def given(name, *shape):
        return build.input(name, shape, BF16, normal(*shape))

    def lanes(formula, *operands, **constants):
        return apply_formula(build, formula, operands, BF16, **constants)

    def linear(name, x, outputs):
        weights = build.constant(name, normal(outputs, x.shape[-1]).T)
        return build.named(name).emit(MatMul, [x, weights])

    def norm(x):
        return lanes("rms_norm", x, build.constant("gain", normal(hidden) + 1), count=hidden)

    def in_heads(x):
        return transpose(
            build,
            reshape(build, x, (tokens, groups, x.shape[-1] // groups // depth, depth)),
            (1, 2, 0, 3),
        )

    def rotated(x):
        low, high = (
            take_slices(build, x, {3: slice(*ends)})
            for ends in ((depth // 2,), (depth // 2, depth))
        )
        turned = build.emit(Concat, [lanes("negate", high), low], axis=3)
        return lanes("add", lanes("multiply", x, cos), lanes("multiply", turned, sin))

    x, cos, sin = (
        given("x", tokens, hidden),
        given("cos", tokens, depth),
        given("sin", tokens, depth),
    )
    for _ in range(count):
        h = norm(x)
        q, k, v = (
            in_heads(linear(name, h, n * depth))
            for name, n in zip("qkv", (heads, groups, groups), strict=True)
        )
        q, k = rotated(q), rotated(k)
        if past:
            build.graph.outputs += [k.name, v.name]
            k, v = (given(name, groups, past, depth) for name in ("keys", "values"))
            q = reshape(build, q, (groups, heads // groups * tokens, depth))
        y = build.emit(Attention, [q, k, v], scale=depth**-0.5, causal=not past)
        y = transpose(build, reshape(build, y, (heads, tokens, depth)), (1, 0, 2))
        x = lanes("add", x, linear("o", reshape(build, y, (tokens, hidden)), hidden))
        h = norm(x)
        gate = lanes("multiply", lanes("silu", linear("gate", h, inner)), linear("up", h, inner))
        x = lanes("add", x, linear("down", gate, hidden))
    build.graph.outputs.append(x.name)
    return build.graph, build.feeds
