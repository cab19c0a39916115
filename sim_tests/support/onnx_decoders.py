"""Small random ONNX decoders, in the forms that exporters write, and ONNX Runtime's logits."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from support.onnx_checks import MICROSOFT, all_outputs
from support.onnx_models import Net
from support.onnx_oracle import run_onnxruntime

HEADS, DEPTH, WIDTH, VOCABULARY, POSITIONS = 4, 16, 64, 256, 40
LOWEST = np.finfo(np.float32).min


def ints(*values):
    return np.array(values, np.int64)


class Llama(Net):
    """Layers of a norm and attention, of which each subclass has its own `attend`."""

    kv_heads, has_position_ids = 2, True

    def __init__(self, opset=17, dtype=np.float32, layers=1, is_packed=False, **options):
        super().__init__(opset)
        self.dtype, self.is_packed, self.options = np.dtype(dtype), is_packed, options
        self.layers, self.presents = layers, []
        self.declare("input_ids", np.int64, "batch", "tokens")
        self.declare("attention_mask", np.int64, "batch", "total")
        if self.has_position_ids:
            self.declare("position_ids", np.int64, "batch", "tokens")

    def declare(self, name, dtype, *shape):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.declared.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def decoder(self):
        x = self.embedded()
        scale, total = self.random.uniform(0.5, 1.5, WIDTH).astype(self.dtype), x
        x = self.SimplifiedLayerNormalization(x, scale, epsilon=1e-5)
        for layer in range(self.layers):
            shape = "batch", self.kv_heads, "past", self.options.get("depth", DEPTH)
            names = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
            y, *present = self.attend(x, *(self.declare(n, self.dtype, *shape) for n in names))
            for name, own in zip(names, present, strict=True):
                output = name.replace("past_key_values", "present")
                self.presents.append(self.Identity(own, output=output))
            y = self.project(y, WIDTH)
            self.SkipSimplifiedLayerNormalization(y, total, scale, epsilon=1e-5, **MICROSOFT)
            x, _, _, total = all_outputs(self, 4)
            self.nodes[-1].output[1:3] = "", ""
        logits = self.Mul(self.project(x, VOCABULARY), self.dtype.type(2), output="logits")
        return self.model(logits, *self.presents)

    def embedded(self):
        if not self.is_packed:
            table = self.random.normal(0, 1, (VOCABULARY, WIDTH)).astype(self.dtype)
            return self.Gather(table, "input_ids")
        values, scales = self.integers(np.uint8, VOCABULARY, WIDTH // 2), self.scales(VOCABULARY)
        return self.GatherBlockQuantized(values, "input_ids", scales, block_size=32, **MICROSOFT)

    def scales(self, rows):
        return self.random.uniform(0.02, 0.04, (rows, WIDTH // 32)).astype(self.dtype)

    def project(self, x, columns):
        if not self.is_packed:
            return self.MatMul(x, self.random.normal(0, 0.15, (WIDTH, columns)).astype(self.dtype))
        values, sizes = self.integers(np.uint8, columns, 2, 16), {"K": WIDTH, "N": columns}
        return self.MatMulNBits(
            x, values, self.scales(columns), block_size=32, **sizes, **MICROSOFT
        )

    def qkv(self, x):
        return [self.project(x, n * DEPTH) for n in (HEADS, self.kv_heads, self.kv_heads)]

    def tables(self):
        pairs = self.options.get("turned", DEPTH) // 2
        angles = np.arange(POSITIONS)[:, None] * 100 ** (-np.arange(pairs) / pairs)
        return [function(angles).astype(self.dtype) for function in (np.cos, np.sin)]

    def rotary(self, x, heads):
        attributes = {"interleaved": self.options.get("interleaved", 0)}
        if "turned" in self.options:
            attributes |= {"num_heads": heads, "rotary_embedding_dim": self.options["turned"]}
        return self.RotaryEmbedding(x, "position_ids", *self.tables(), **attributes, **MICROSOFT)

    def size(self, x, axis):
        return self.Gather(self.Shape(x), np.int64(axis))

    def shape(self, *sizes):
        parts = (self.Unsqueeze(n, ints(0)) if isinstance(n, str) else ints(n) for n in sizes)
        return self.Concat(*parts, axis=0)

    def in_heads(self, x):
        by_head = self.Reshape(x, self.shape(self.size(x, 0), self.size(x, 1), -1, DEPTH))
        return self.Transpose(by_head, perm=[0, 2, 1, 3])

    def side_by_side(self, x):
        return self.Reshape(self.Transpose(x, perm=[0, 2, 1, 3]), ints(0, 0, WIDTH))

    def repeated(self, x):
        batch, keys, group = self.size(x, 0), self.size(x, 2), HEADS // self.kv_heads
        shape = self.shape(batch, self.kv_heads, group, keys, DEPTH)
        copies = self.Expand(self.Unsqueeze(x, ints(2)), shape)
        return self.Reshape(copies, self.shape(batch, HEADS, keys, DEPTH))

    def ages(self, past):
        """For each query and key, how much earlier the key is."""
        first, one = self.size(past, 2), np.int64(1)
        total = self.Add(first, self.size("input_ids", 1))
        queries = self.Unsqueeze(self.Range(first, total, one), ints(1))
        return self.Sub(queries, self.Range(np.int64(0), total, one))

    def seen(self, past):
        ages, window = self.ages(past), np.int64(self.options.get("window", POSITIONS))
        is_near = self.And(self.GreaterOrEqual(ages, np.int64(0)), self.Less(ages, window))
        is_word = self.Cast(self.Unsqueeze("attention_mask", ints(1, 2)), to=TensorProto.BOOL)
        return self.And(is_near, is_word)

    def mask(self, past):
        return self.Where(self.seen(past), self.dtype.type(0), np.finfo(self.dtype).min)


class Grouped(Llama):
    """As ONNX Runtime GenAI's builder writes it."""

    has_position_ids = False

    def attend(self, x, past_key, past_value):
        attributes = {"num_heads": HEADS, "kv_num_heads": self.kv_heads}
        attributes |= self.options.get("attributes", {})
        if self.options.get("has_one_projection"):
            qkv = [self.project(x, (HEADS + 2 * self.kv_heads) * DEPTH), "", ""]
        else:
            qkv = self.qkv(x)
        if self.has_position_ids:
            qkv[:2], tables = map(self.rotary, qkv[:2], (HEADS, self.kv_heads)), []
        else:
            attributes["do_rotary"], tables = 1, self.tables()
        last = self.Sub(
            self.ReduceSum("attention_mask", ints(1)), ints(self.options.get("less", 1))
        )
        lengths = [
            self.Cast(n, to=TensorProto.INT32) for n in (last, self.size("attention_mask", 1))
        ]
        operands = *qkv, past_key, past_value, *lengths, *tables
        self.GroupQueryAttention(*operands, **attributes, **MICROSOFT)
        return all_outputs(self, 3)


class GroupedAfterRotary(Grouped):
    has_position_ids = True


class MultiHead(Llama):
    kv_heads = HEADS

    def attend(self, x, past_key, past_value):
        q, k, v = self.qkv(x)
        mask = self.Cast("attention_mask", to=TensorProto.INT32)
        operands = self.rotary(q, HEADS), self.rotary(k, HEADS), v, self.floats(3 * WIDTH), mask
        attributes = {"num_heads": HEADS, "unidirectional": 1, **MICROSOFT}
        self.MultiHeadAttention(*operands, "", past_key, past_value, **attributes)
        return all_outputs(self, 3)


class RepeatedMultiHead(Llama):
    """The builder's form for grouped heads where `GroupQueryAttention` had no kernel."""

    def attend(self, x, past_key, past_value):
        q, k, v = self.qkv(x)
        pairs = (past_key, self.rotary(k, self.kv_heads)), (past_value, v)
        present = [self.Concat(past, self.in_heads(new), axis=2) for past, new in pairs]
        k, v = (self.side_by_side(self.repeated(own)) for own in present)
        mask = self.Tile(self.mask(past_key), ints(1, HEADS, 1, 1))
        q = self.rotary(q, HEADS)
        return self.MultiHeadAttention(
            q, k, v, "", "", mask, num_heads=HEADS, **MICROSOFT
        ), *present


class Plain(Llama):
    """As Optimum and torch.onnx write it. `change` alters the keys or the scores on their way."""

    def turned(self, x):
        places = self.Cast(self.Unsqueeze("position_ids", ints(1, 3)), to=TensorProto.FLOAT)
        angles = self.Mul(places, (100 ** (-np.arange(8) / 8)).astype(np.float32))
        angles = self.Concat(angles, angles, axis=-1)
        cos, sin = (self.CastLike(y, x) for y in (self.Cos(angles), self.Sin(angles)))
        lower, upper = (self.Slice(x, ints(n), ints(n + 8), ints(3)) for n in (0, 8))
        partners = self.Concat(self.Neg(upper), lower, axis=-1)
        return self.Add(self.Mul(x, cos), self.Mul(partners, sin))

    def joined(self, past, new):
        return self.Concat(past, new, axis=-2)

    def change(self, role, x):
        return self.options[role](self, x) if role in self.options else x

    def attend(self, x, past_key, past_value):
        q, k, v = map(self.in_heads, self.qkv(x))
        present = self.joined(past_key, self.turned(k)), self.joined(past_value, v)
        k, v = map(self.repeated, present)
        # PyTorch's scaled_dot_product_attention scales both sides.
        root = self.dtype.type(DEPTH**-0.25)
        k = self.Mul(self.Transpose(self.change("keys", k), perm=[0, 1, 3, 2]), root)
        scores = self.change("scores", self.MatMul(self.Mul(self.turned(q), root), k))
        if self.options.get("fills"):
            scores = self.Where(self.Not(self.seen(past_key)), LOWEST, scores)
        else:
            scores = self.Add(scores, self.mask(past_key))
        weights = self.change("weights", self.Softmax(scores, axis=-1))
        y = self.side_by_side(self.MatMul(weights, v))
        return y, self.change("present", present[0]), present[1]


class Uncached(Plain):
    def joined(self, past, new):
        return new


class Opset23(Llama):
    def __init__(self, **options):
        super().__init__(23, **options)

    def attend(self, x, past_key, past_value):
        q, k, v = map(self.in_heads, self.qkv(x))
        q, k = (self.RotaryEmbedding(y, *self.tables(), "position_ids") for y in (q, k))
        mask = "" if self.options.get("is_causal") else self.seen(past_key)
        self.Attention(q, k, v, mask, past_key, past_value, is_causal=int(not mask))
        y, *present = all_outputs(self, 3)
        return self.side_by_side(y), *present


def merged():
    """Optimum's: one branch for the prompt, and one with the past."""
    model, branches = Plain().decoder(), {}
    names = [output.name for output in model.graph.output]
    for branch, kind in (("then_branch", Plain), ("else_branch", Uncached)):
        own = kind().decoder().graph
        own.ClearField("input")
        branches[branch] = onnx.compose.add_prefix_graph(own, branch, rename_inputs=False)
        for node in branches[branch].node:
            node.input[:] = [
                bare if (bare := x.removeprefix(branch)) in input_names(model) else x
                for x in node.input
            ]
    model.graph.ClearField("node")
    model.graph.ClearField("initializer")
    model.graph.node.append(helper.make_node("If", ["use_cache_branch"], names, **branches))
    model.graph.input.append(
        helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1])
    )
    return model


def export_with_past(model, path, opset):
    """A model of transformers with one layer. Opset 17 is traced, and later ones are exported."""
    import torch
    from transformers import DynamicCache

    class WithPast(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, mask, positions, keys, values):
            cache = DynamicCache()
            cache.update(keys[:, :, :0], values[:, :, :0], 0)
            (layer,) = cache.layers
            layer.keys, layer.values = keys, values
            options = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
            return self.model(ids, **options).logits, layer.keys, layer.values

    heads = getattr(model.config, "num_key_value_heads", HEADS)
    inputs = [torch.ones(1, n, dtype=torch.int64) for n in (3, 8)] + [torch.arange(5, 8)[None]]
    inputs += [torch.randn(1, heads, 5, DEPTH) for _ in range(2)]
    axes = {"input_ids": 1, "attention_mask": 1, "position_ids": 1}
    axes |= {"past_key_values.0.key": 2, "past_key_values.0.value": 2}
    if opset == 17:
        options = {"dynamo": False, "dynamic_axes": {name: [n] for name, n in axes.items()}}
    else:
        options = {"dynamic_shapes": [{n: torch.export.Dim.DYNAMIC} for n in axes.values()]}
    names = {"input_names": [*axes], "output_names": ["logits", "present.0.key", "present.0.value"]}
    torch.onnx.export(WithPast().eval(), (*inputs,), path, opset_version=opset, **names, **options)
    return path


def input_names(model):
    return [x.name for x in model.graph.input]


def feeds(model, ids, presents=None):
    """For a row of ids after the `presents` of an earlier run."""
    past = 0 if presents is None else presents["present.0.key"].shape[2]
    arrays = {
        "input_ids": ints(*ids)[None],
        "attention_mask": np.ones((1, past + len(ids)), np.int64),
        "position_ids": past + np.arange(len(ids))[None],
        "use_cache_branch": np.array([past > 0]),
    }
    for x in (x for x in model.graph.input if x.name.startswith("past")):
        kind, name = x.type.tensor_type, x.name.replace("past_key_values", "present")
        shape = 1, kind.shape.dim[1].dim_value, 0, DEPTH
        empty = np.zeros(shape, helper.tensor_dtype_to_np_dtype(kind.elem_type))
        arrays[x.name] = presents[name] if presents else empty
    return {name: arrays[name] for name in input_names(model)}


def onnxruntime_logits(model, prompt, tokens):
    """Those for each of the `tokens`, with each run's present as the next one's past."""
    outputs, logits = None, []
    for ids in (prompt, *([token] for token in tokens[:-1])):
        outputs = run_onnxruntime(model, feeds(model, ids, outputs))
        logits.append(outputs["logits"][0, -1])
    return np.stack(logits)
