"""Calls of PyTorch's operators, with random shapes and options. Import it inside a test."""

import math
import random

import torch
from torch.nn import functional as f


class Draw:
    """Draws a call. Its tensors become `inputs`; given those, the same seed repeats the call."""

    def __init__(self, seed, dtype, inputs=None):
        self._random, self._dtype = random.Random(seed), dtype
        self._generator = torch.Generator().manual_seed(self._random.getrandbits(32))
        self._given = None if inputs is None else iter(inputs)
        self.inputs = []
        self.shape = [self.number(2, 5) for _ in range(self.number(2, 4))]

    def number(self, low, high):
        return self._random.randint(low, high)

    def one_of(self, *options):
        return self._random.choice(options)

    def flag(self):
        return self.one_of(False, True)

    def axis(self):
        return self.number(-len(self.shape), len(self.shape) - 1)

    def axes(self):
        return self._random.sample(range(len(self.shape)), self.number(1, len(self.shape)))

    def order(self):
        return self._random.sample(range(len(self.shape)), len(self.shape))

    def constant(self, *shape):
        """With seven bits, so that no format of a matmul rounds it."""
        values = [self.number(1, 127) * self.one_of(-1, 1) / 32 for _ in range(math.prod(shape))]
        return torch.tensor(values, dtype=self._dtype).reshape(shape)

    def places(self, size, *shape):
        values = [self.number(0, size - 1) for _ in range(math.prod(shape))]
        return torch.tensor(values).reshape(shape)

    def x(self, *shape):
        return self._input(lambda: self._signed(shape) / 32, self._dtype)

    def other(self):
        """One that broadcasts to x."""
        return self.x(*[self.one_of(1, size) for size in self.shape[self.number(0, 1) :]])

    def weights(self, *shape):
        return self.constant(*shape) if self.flag() else self.x(*shape)

    def positive(self, *shape):
        return self._input(lambda: self._signed(shape).abs() / 32, self._dtype)

    def integers(self, *shape):
        return self._input(lambda: self._signed(shape), torch.int64)

    def indices(self, size, *shape):
        return self._input(lambda: self._signed(shape) % size, torch.int64)

    def truths(self, *shape):
        return self._input(lambda: self._signed(shape) > 0, torch.bool)

    def image(self, rank, channels=None):
        sizes = [self.number(5, 8) for _ in range(rank)]
        return self.x(self.number(1, 2), channels or self.number(1, 4), *sizes)

    def pair(self, rank, low, high):
        return [self.number(low, high) for _ in range(rank)]

    def _signed(self, shape):
        sizes = torch.randint(1, 128, shape or self.shape, generator=self._generator)
        return sizes * (2 * torch.randint(2, sizes.shape, generator=self._generator) - 1)

    def _input(self, make, dtype):
        self.inputs.append(make().to(dtype) if self._given is None else next(self._given))
        return self.inputs[-1]


def _conv(d, rank):
    groups, convolve = d.number(1, 2), getattr(f, f"conv{rank}d")
    x, weights = d.image(rank, 2 * groups), d.weights(3 * groups, 2, *d.pair(rank, 1, 3))
    bias, padding = d.one_of(None, d.weights(3 * groups)), d.one_of(d.pair(rank, 0, 2), "same")
    stride = 1 if padding == "same" else d.pair(rank, 1, 2)
    return convolve(d.one_of(x, x[0]), weights, bias, stride, padding, d.pair(rank, 1, 2), groups)


def _conv_transpose(d, rank):
    groups, convolve = d.number(1, 2), getattr(f, f"conv_transpose{rank}d")
    x, weights = d.image(rank, 2 * groups), d.weights(2 * groups, 3, *d.pair(rank, 1, 3))
    options = d.pair(rank, 2, 3), d.pair(rank, 0, 2), d.pair(rank, 0, 1), groups, d.number(1, 2)
    return convolve(x, weights, d.weights(3 * groups), *options)


def _pool(d, kind, rank):
    x, window = (
        d.image(rank),
        (d.pair(rank, 2, 3), d.one_of([], d.pair(rank, 1, 2)), d.number(0, 1)),
    )
    options = (d.number(1, 2), d.flag()) if kind == "max" else (d.flag(), d.flag())
    x = x.float() if rank == 3 else x
    return getattr(f, f"{kind}_pool{rank}d")(d.one_of(x, x[0]), *window, *options)


def _resized(d, mode, rank, **options):
    target = d.one_of({"size": d.pair(rank, 1, 12)}, {"scale_factor": d.one_of(0.5, 1.3, 2, 3)})
    return f.interpolate(d.image(rank).float(), mode=mode, **target, **options)


def _attention(d):
    queries, keys, groups = d.number(1, 5), d.number(2, 6), d.number(1, 2)
    q, k, v = d.x(2, 2 * groups, queries, 8) / 8, d.x(2, 2, keys, 8), d.x(2, 2, keys, 4)
    shown = d.truths(2, 1, queries, keys) | (torch.arange(keys) == 0)
    window = torch.ones(queries, keys, dtype=torch.bool).tril(1)
    mask = d.one_of(None, None, shown, window, d.x(queries, keys), d.constant(2, 1, 1, keys))
    options = {"scale": d.one_of(None, 0.05), "enable_gqa": groups > 1}
    return f.scaled_dot_product_attention(q, k, v, mask, 0, mask is None and d.flag(), **options)


def _batch_norm(d):
    x, spread = d.x(), d.constant(d.shape[1]).abs()
    gain, bias = (d.one_of(None, d.constant(d.shape[1])) for _ in range(2))
    return f.batch_norm(x, d.constant(d.shape[1]), spread, gain, bias, eps=1e-3)


def _layer_norm(d, norm, *vectors):
    shape = d.shape[-d.number(1, 2) :]
    return norm(d.x(), shape, *(d.one_of(None, d.weights(*shape)) for _ in vectors))


def _assigned(d, key, *shape):
    y = d.x(4, 5, 3).clone()
    y[key] = d.x(*shape) if shape else 1.5
    return y


def _in_place(d):
    y = d.x() * 2
    row = y[0]
    y.relu_()
    row += 1
    return y


def _unary(names, kind="x", module=torch):
    return {
        name: lambda d, n=name: getattr(module, n)(getattr(d, kind)()) for name in names.split()
    }


def _binary(names):
    return {name: lambda d, n=name: getattr(torch, n)(d.x(), d.other()) for name in names.split()}


def _reducing(names, over):
    return {
        name: lambda d, n=name: getattr(torch, n)(d.x(), over(d), keepdim=d.flag())
        for name in names.split()
    }


def _ranks(name, call, ranks=(1, 2, 3)):
    return {f"{name}{rank}d": lambda d, r=rank: call(d, r) for rank in ranks}


CALLS = {
    "arithmetic": {
        **_unary("neg abs sign floor ceil round trunc square reciprocal exp expm1 erf sin cos"),
        **_unary("tan sinh cosh exp2"),
        **_unary("sqrt rsqrt log log1p log2 log10", "positive"),
        **_binary("add sub mul div maximum minimum max min floor_divide remainder fmod"),
        "alpha": lambda d: d.one_of(torch.add, torch.sub)(d.x(), d.other(), alpha=2),
        "from a number": lambda d: 1.5 - d.x(),
        "by a number": lambda d: d.x() / d.one_of(3, -0.7),
        "power": lambda d: d.positive() ** d.one_of(2, 3, -1, 0.5, -0.5, 1.7, d.other()),
        "power of a number": lambda d: 2 ** d.x(),
        "clamp": lambda d: d.x().clamp(*d.one_of((-1, 1), (None, 0.5), (0.25, None), (1, -1))),
        "clamp by tensors": lambda d: d.x().clamp(d.other(), d.other()),
        "clamp_max": lambda d: d.x().clamp_min(-1).clamp_max(2),
        "mixed types": lambda d: d.x() * d.integers() + d.x().float(),
    },
    "activations": {
        **_unary("relu relu6 sigmoid tanh silu gelu hardsigmoid hardswish", module=f),
        "gelu tanh": lambda d: f.gelu(d.x(), approximate="tanh"),
        "hardtanh": lambda d: f.hardtanh(d.x(), -0.5, 2),
        "leaky_relu": lambda d: f.leaky_relu(d.x(), d.one_of(0.01, -0.5, 2)),
        "prelu": lambda d: f.prelu(d.x(), d.weights(d.one_of(1, d.shape[1]))),
        "elu": lambda d: f.elu(d.x(), d.one_of(1, 0.5)),
        "softplus": lambda d: f.softplus(d.x(), d.one_of(1, 2), d.one_of(20, 1)),
        "softmax": lambda d: f.softmax(d.x(), d.axis(), dtype=d.one_of(None, torch.float32)),
        "log_softmax": lambda d: f.log_softmax(d.x(), d.axis()),
        "dropout": lambda d: f.dropout(d.x(), training=False),
    },
    "integers and truth values": {
        **_binary("eq ne lt le gt ge logical_and logical_or logical_xor"),
        **_unary("logical_not bitwise_not", "truths"),
        "with a number": lambda d: d.x() / 10 >= d.one_of(0.1, 0.3, 0),
        "isnan": lambda d: torch.where(d.truths(), d.x(), math.nan).isnan(),
        "isinf": lambda d: d.x().masked_fill(d.truths(), -math.inf).isinf(),
        "operators": lambda d: (d.truths() & d.truths()) | (d.truths() ^ d.truths()),
        "sum of truths": lambda d: d.truths() + d.truths(),
        "count": lambda d: d.truths().sum(d.axis()),
        "where": lambda d: torch.where(d.truths(), d.one_of(d.other(), 0.5), d.x()),
        "integer arithmetic": lambda d: (d.integers() * 3 - d.integers()).clamp(min=-100) ** 2,
        "quotient": lambda d: d.integers() // d.one_of(7, -4, d.integers()),
        "cut quotient": lambda d: d.integers().div(d.integers(), rounding_mode="trunc"),
        "integer remainder": lambda d: d.integers() % d.one_of(7, -4, d.integers()),
        "true quotient": lambda d: d.integers() / 4,
        "to integers": lambda d: d.x().to(d.one_of(torch.int64, torch.int8, torch.bool)),
        "to floats": lambda d: d.one_of(d.integers(), d.truths()).type_as(d.x()),
        "any": lambda d: d.truths().any(d.axis(), d.flag()),
        "all": lambda d: (d.x() > -3.5).all(),
    },
    "reductions": {
        **_reducing("sum mean amax amin logsumexp", Draw.axes),
        **_reducing("argmax argmin", Draw.axis),
        "of all": lambda d: d.one_of(torch.sum, torch.mean, torch.max, torch.argmin)(d.x()),
        "max and its place": lambda d: d.one_of(torch.max, torch.min)(d.x(), d.axis(), d.flag()),
        "var": lambda d: d.x().var(d.axes(), correction=d.number(0, 1), keepdim=d.flag()),
        "norm": lambda d: torch.linalg.vector_norm(d.x(), d.one_of(0, 1, 2, 3, math.inf), d.axes()),
        "var_mean": lambda d: torch.var_mean(d.x(), d.axes(), keepdim=d.flag()),
        "cumsum": lambda d: d.one_of(d.x(), d.integers(), d.truths()).cumsum(d.axis()),
        "layer_norm": lambda d: _layer_norm(d, f.layer_norm, "weight", "bias"),
        "rms_norm": lambda d: _layer_norm(d, f.rms_norm, "weight"),
        "rms_norm near 0": lambda d: f.rms_norm(d.x(3, 4) / 4096, [4]),
        "group_norm": lambda d: f.group_norm(d.image(2, 6), 3, d.weights(6), d.weights(6)),
        "instance_norm": lambda d: f.instance_norm(d.image(2, 3), weight=d.constant(3)),
        "batch_norm": _batch_norm,
        "own statistics": lambda d: f.batch_norm(d.image(2), None, None, training=True),
    },
    "windows": {
        **_ranks("conv", _conv),
        **_ranks("conv_transpose", _conv_transpose, (1, 2)),
        **_ranks("max_pool", lambda d, rank: _pool(d, "max", rank)),
        **_ranks("avg_pool", lambda d, rank: _pool(d, "avg", rank)),
        "nearest": lambda d: _resized(d, d.one_of("nearest", "nearest-exact"), d.number(1, 3)),
        "linear": lambda d: _resized(d, "linear", 1, align_corners=d.flag()),
        "bilinear": lambda d: _resized(d, "bilinear", 2, align_corners=d.flag()),
        "bicubic": lambda d: _resized(d, "bicubic", 2, align_corners=d.flag()),
        "adaptive_avg_pool": lambda d: f.adaptive_avg_pool2d(d.image(2), d.pair(2, 1, 3)),
        "adaptive_max_pool": lambda d: f.adaptive_max_pool2d(d.image(2), d.pair(2, 1, 3)),
    },
    "matmuls": {
        "linear": lambda d: f.linear(d.x(), d.weights(3, d.shape[-1]), d.one_of(None, d.x(3))),
        "linear of a vector": lambda d: f.linear(d.x(5), d.weights(3, 5), d.weights(3)),
        "matmul": lambda d: d.x() @ d.weights(*d.one_of([d.shape[-1]], [1, d.shape[-1], 3])),
        "constant on the left": lambda d: torch.mm(d.constant(3, 4), d.x(4, 2)),
        "bmm": lambda d: torch.bmm(d.x(2, 3, 4), d.x(2, 5, 4).mT),
        "dot": lambda d: torch.dot(d.x(7), d.x(7)),
        "addmm": lambda d: torch.addmm(d.weights(5), d.x(3, 4), d.weights(4, 5)),
        "scaled addmm": lambda d: torch.addmm(d.x(3, 1), d.x(3, 4), d.x(4, 5), beta=2, alpha=0.5),
        "einsum": lambda d: torch.einsum("bhd,bkd->hbk", d.x(2, 3, 4), d.weights(2, 5, 4)),
        "attention": _attention,
    },
    "moves": {
        "reshape": lambda d: d.x().permute(d.order()).reshape(d.shape[-1], -1),
        "flatten": lambda d: d.x().flatten(-2).unsqueeze(d.number(0, 1)).squeeze().contiguous(),
        "transpose": lambda d: d.x().transpose(d.axis(), d.axis()),
        "t": lambda d: d.x(3, 4).t() + d.x(3, 4).T,
        "expand": lambda d: d.other().expand_as(d.x()),
        "slice": lambda d: d.x()[..., d.number(-2, 1) : d.one_of(None, 9) : d.number(1, 2)],
        "select": lambda d: d.x().select(d.axis(), d.number(-2, 1)),
        "narrow": lambda d: d.x().narrow(d.axis(), d.number(-2, 1), 1),
        "split": lambda d: d.x().split(d.number(1, 3), d.axis()),
        "chunk": lambda d: d.x().chunk(2, d.axis()),
        "unbind": lambda d: d.x().unbind(d.axis()),
        "flip": lambda d: d.x().flip(d.axes()),
        "cat": lambda d: torch.cat([d.x(), d.weights(*d.shape), torch.tensor([])], d.axis()),
        "stack": lambda d: torch.stack([d.x(), d.weights(*d.shape)], d.axis()),
        "repeat": lambda d: d.x(2, 3).repeat(d.pair(3, 1, 2)),
        "repeat_interleave": lambda d: d.x().repeat_interleave(2, d.one_of(None, d.axis())),
        "pad": lambda d: f.pad(d.x(), d.pair(4, 0, 2), value=d.one_of(None, 1.5)),
        "crop": lambda d: f.pad(d.x(), [-1, 2]),
        "border": lambda d: f.pad(
            d.image(2), d.pair(4, 0, 2), d.one_of("reflect", "replicate", "circular")
        ),
        "triangle": lambda d: d.one_of(torch.tril, torch.triu)(d.x(), d.number(-1, 1)),
        "like": lambda d: torch.full_like(d.x(), 2) + d.x().new_ones(1) * d.x(),
    },
    "look-ups": {
        "embedding": lambda d: f.embedding(d.indices(9), d.weights(9, 4)),
        "computed rows": lambda d: f.embedding(d.indices(8) + 1, d.weights(9, 4)),
        "index_select": lambda d: d.x().index_select(d.axis(), d.places(2, 3)),
        "gather": lambda d: d.x(3, 4).gather(1, d.one_of(d.places(4, 2, 5), d.indices(4, 3, 2))),
        "index": lambda d: d.x()[:, d.one_of(d.places(2, 2, 3) - 1, d.indices(2, 3))],
        "grid": lambda d: d.x(2, 4, 5)[:, d.places(4, 3, 1), d.places(5, 2)],
        "pairs": lambda d: d.x(2, 4, 5)[:, d.places(4, 3), d.places(5, 3)],
        "apart": lambda d: d.x(3, 4, 5, 2)[:, d.places(4, 2), :, d.indices(4, 2) - 2],
        "diagonal": lambda d: d.x().diagonal(d.number(-1, 1), -1, 0),
        "windows": lambda d: d.x().unfold(d.axis(), 2, d.number(1, 2)),
        "constant mask": lambda d: d.x(3, 4)[:, torch.arange(4) % 2 == 0],
    },
    "decomposed by PyTorch": {
        **_unary("mish selu softsign tanhshrink logsigmoid celu", module=f),
        "glu": lambda d: f.glu(d.x(3, 4)),
        "normalize": lambda d: f.normalize(d.x(), dim=d.axis()),
        "std": lambda d: d.x().std(d.axis()),
        "lerp": lambda d: torch.lerp(d.x(), d.other(), 0.25),
        "baddbmm": lambda d: torch.baddbmm(d.x(2, 1, 5), d.x(2, 3, 4), d.x(2, 4, 5), alpha=0.5),
        "outer": lambda d: torch.outer(d.x(3), d.x(4)),
        "roll": lambda d: d.x().roll(d.number(-2, 2), d.axis()),
        "movedim": lambda d: d.x().movedim(d.axis(), d.axis()),
        "pixel_shuffle": lambda d: f.pixel_shuffle(d.image(2, 4), 2),
        "unfold": lambda d: f.unfold(d.image(2), 3, padding=1, stride=2),
        "one_hot": lambda d: f.one_hot(d.indices(4), 4),
        "assigned slice": lambda d: _assigned(d, (..., slice(1, 4), slice(None)), 3, 1),
        "assigned steps": lambda d: _assigned(d, slice(0, None, 2), 2, 5, 3),
        "assigned row": lambda d: _assigned(d, (slice(None), -1)),
        "assigned places": lambda d: _assigned(d, (slice(None), torch.tensor([3, 0])), 4, 2, 3),
        "assigned mask": lambda d: _assigned(d, d.truths(4, 5)),
        "in place": _in_place,
    },
}


class Calls(torch.nn.Module):
    """All calls of one kind, each with inputs of its own. `expected` is what PyTorch gives."""

    def __init__(self, calls, seed, dtype):
        super().__init__()
        self.calls, self.seed, self.dtype = calls, seed, dtype
        draws = {name: Draw(f"{name} {seed}", dtype) for name in calls}
        self.expected = {name: call(draws[name]) for name, call in calls.items()}
        self.inputs = {"inputs": {name: draw.inputs for name, draw in draws.items()}}

    def forward(self, inputs):
        return {
            name: call(Draw(f"{name} {self.seed}", self.dtype, inputs[name]))
            for name, call in self.calls.items()
        }
