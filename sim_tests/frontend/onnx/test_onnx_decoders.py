"""ONNX decoders with past and present, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest

import weftcore as wc
from support.decoders import small_model
from support.onnx_checks import (
    MICROSOFT,
    all_outputs,
    assert_close,
    assert_matches_onnxruntime,
    given,
)
from support.onnx_decoders import (
    DEPTH,
    POSITIONS,
    VOCABULARY,
    Grouped,
    GroupedAfterRotary,
    MultiHead,
    Opset23,
    Plain,
    RepeatedMultiHead,
    export_with_past,
    feeds,
    ints,
    merged,
    onnxruntime_logits,
)
from support.onnx_models import Net
from support.onnx_oracle import run_onnxruntime
from weftcore.compiler.ops.attention import Attention
from weftcore.frontend.decoder import Settings, caches_of, weight_and_cache_bytes
from weftcore.frontend.onnx.decoder import positions
from weftcore.frontend.pretrained import decoder_of

PROMPT, CONTEXT = [17, 4, 99, 200, 31], 24
LOCAL = {"local_window_size": 3, "softcap": 2.0, "rotary_interleaved": 1, "scale": 0.4}


def alibi(net, scores):
    places = net.Cast(net.CumSum("attention_mask", np.int64(1)), to=onnx.TensorProto.FLOAT)
    return net.Add(scores, net.Mul(places, net.floats(4, 1, 1)))


def soft_cap(net, scores):
    return net.Mul(net.Tanh(net.Div(scores, np.float32(2))), np.float32(2))


def form(kind, **options):
    return lambda: kind(**options).decoder()


FORMS = {
    "grouped": form(Grouped, layers=2, depth="kv_cache_dim"),
    "grouped, local": form(Grouped, has_one_projection=True, attributes=LOCAL),
    "grouped, q4f16": form(GroupedAfterRotary, opset=21, is_packed=True, dtype=np.float16),
    "multi-head": form(MultiHead, turned=8, interleaved=1),
    "multi-head, repeated": form(RepeatedMultiHead),
    "plain, fp16, local": form(Plain, dtype=np.float16, window=3),
    "plain, filled": form(Plain, fills=True, window=4, scores=soft_cap),
    "plain, alibi": form(Plain, scores=alibi),
    "merged": merged,
    "opset 23": form(Opset23, window=3),
    "opset 23, causal": form(Opset23, is_causal=True),
}


def generate(model, count=3, backend="golden", **options):
    with wc.Device("llm", backend) as device:
        return device.generate(model, PROMPT, count, **{"context": CONTEXT} | options)


def graphs(model, **options):
    decoder = decoder_of(model)
    settings = Settings.of(decoder, wc.Config.preset("llm"), CONTEXT, **options)
    return decoder.import_prompt(5, settings).graph, decoder.import_step(settings).graph


def thorough_but(*quick):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.thorough) for x in FORMS]


@pytest.mark.parametrize("name", thorough_but("grouped, local", "multi-head, repeated", "merged"))
def test_it_generates_as_onnx_runtime_does(name, monkeypatch):
    # As in a long context, most masks are not kept.
    monkeypatch.setattr(positions, "_MOST_KEPT", 8)
    text = generate(model := FORMS[name]())
    assert_close([text.logits], [onnxruntime_logits(model, PROMPT, text.tokens)])


@pytest.mark.parametrize("name", FORMS)
def test_attention_reads_the_cache_in_place_and_only_the_keys_that_exist(name):
    prompt, step = graphs(FORMS[name]())
    assert {kind.dtype.name for kind in caches_of(step).values()} == {"float16"}
    layers = [layer for layer in step.layers if isinstance(layer, Attention)]
    assert len(layers) == len(caches_of(step)) // 2
    assert all(layer.has_position for layer in layers)
    # Nothing else has as many elements for each key.
    large = {name for name, kind in step.types.items() if {CONTEXT, DEPTH} <= {*kind.shape}}
    for layer in (x for x in step.layers if x.output in large):
        assert layer.operator in ("cache_update", "reshape", "permute")
    assert (1, 5, VOCABULARY) not in [kind.shape for kind in prompt.types.values()]


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name for name in FORMS if name != "merged"])
def test_a_plain_run_takes_the_past_as_inputs(name, tmp_path):
    model = FORMS[name]()
    onnx.save(model, path := tmp_path / "model.onnx")
    prompt = feeds(model, PROMPT)
    for inputs in (prompt, feeds(model, [7], run_onnxruntime(model, prompt))):
        assert_matches_onnxruntime((path, inputs), config="llm")


@pytest.mark.thorough
@pytest.mark.parametrize("context", [2, 4, DEPTH])
@pytest.mark.parametrize("name", ["grouped, local", "multi-head, repeated", "plain, filled"])
def test_a_context_as_long_as_another_axis(name, context):
    model = FORMS[name]()
    text = wc.Device("llm", "golden").generate(model, [9], 2, context)
    assert_close([text.logits], [onnxruntime_logits(model, [9], text.tokens)])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "attention", "opset"),
    [("gpt2", "eager", 17), ("mistral", "sdpa", 17), ("llama", "sdpa", 18), ("llama", "sdpa", 23)],
)
def test_what_torch_onnx_exports(kind, attention, opset, tmp_path):
    model = small_model(kind, "float32", num_hidden_layers=1, sliding_window=4)
    model.set_attn_implementation(attention)
    text = generate(path := export_with_past(model, tmp_path / "model.onnx", opset))
    assert_close([text.logits], [onnxruntime_logits(onnx.load(path), PROMPT, text.tokens)])
    assert [x.has_position for x in graphs(path)[1].layers if isinstance(x, Attention)] == [True]


def test_the_last_place_of_the_model_s_own_context():
    model, prompt = Grouped().decoder(), list(range(POSITIONS - 1))
    text = wc.Device("llm", "golden").generate(model, prompt, 2)
    assert_close([text.logits], [onnxruntime_logits(model, prompt, text.tokens)])
    with pytest.raises(wc.Error, match=f"beyond the model's own context of {POSITIONS}"):
        wc.Device("llm", "golden").generate(model, prompt, 3)


@pytest.mark.parametrize(("is_packed", "weights", "bits"), [(True, None, 5), (False, "int4", 4.5)])
def test_weights_are_packed(is_packed, weights, bits):
    _, step = graphs(Grouped(opset=21, is_packed=is_packed).decoder(), weights=weights)
    assert weight_and_cache_bytes(step, None) == 64 * (128 + 64 + VOCABULARY) * bits / 8
    assert not step.widened


def test_packed_weights_are_not_quantized_again():
    model = Grouped(opset=21, is_packed=True).decoder()
    with pytest.raises(wc.Error, match=r"--weights int8 .* quantizes float weights, and"):
        wc.Device("llm", "golden").generate(model, [5], 1, context=8, weights="int8")


def test_a_folder_as_it_is_downloaded(tmp_path):
    (tmp_path / "onnx").mkdir()
    path, model = tmp_path / "onnx/model_q4.onnx", Grouped().decoder()
    expected = generate(model, 1).logits
    onnx.save(model, path, save_as_external_data=True, location="model_q4.onnx_data")
    settings = {"eos_token_id": 2, "max_position_embeddings": 30}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [3, 4]}')
    assert np.array_equal(generate(tmp_path, 1).logits, expected)
    decoder = decoder_of(str(path))
    assert (decoder.end_ids, decoder.most_positions) == ({3, 4}, 30)

    (tmp_path / "onnx/model_fp16.onnx").write_text("")
    with pytest.raises(wc.Error, match=r"several .* model_fp16.onnx, model_q4.onnx"):
        decoder_of(tmp_path)
    (tmp_path / "config.json").write_text('{"max_position_embeddings": "many"}')
    with pytest.raises(wc.Error, match="its max_position_embeddings must be a whole number"):
        decoder_of(path)
    with pytest.raises(wc.Error, match="neither an ONNX file nor a folder"):
        decoder_of(tmp_path / "none")


def every_other_key(net, scores):
    ages = net.ages("past_key_values.0.key")
    return net.Where(net.Equal(net.Mod(ages, np.int64(2)), np.int64(0)), scores, np.float32(-1e9))


def with_input(name, *shape):
    net = Plain()
    net.declare(name, np.float32, *shape)
    return net.decoder()


def with_fixed_size(place, axis):
    model = Plain().decoder()
    model.graph.input[place].type.tensor_type.shape.dim[axis].dim_value = 1
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (form(Plain, keys=lambda net, k: net.Sub(k, net.ReduceMean(k, axes=[2]))), r"\(ReduceMean"),
        (form(Plain, keys=lambda net, k: net.Relu(k)), r"\(Relu\): it uses the cache in another"),
        (form(Plain, weights=lambda net, w: net.Add(w, np.float32(1))), r"\(MatMul\): it uses"),
        (form(Plain, scores=lambda net, x: net.Softmax(x, axis=1)), r"\(Softmax\): it uses"),
        (form(Plain, scores=every_other_key), "not as a sliding window does"),
        (form(Plain, present=lambda net, k: net.Mul(k, np.float32(2))), "'present.0.key' is not"),
        (form(Plain, present=lambda net, k: net.Slice(k, ints(-4), ints(99), ints(2))), r"\(Slice"),
        (form(Grouped, less=2), "its seqlens_k must be the position"),
        (form(Grouped, attributes={"smooth_softmax": 1}), "smooth_softmax = 1 is not supported"),
        (form(Grouped, attributes={"causal": 0}), "causal = 0 is not supported"),
        (lambda: with_input("encoder_hidden_states", 1, 3, 64), "input 'encoder_hidden_states'"),
        (lambda: with_input("past_conv.0", 1, 3, 64), "'past_conv.0' must be floats of four axes"),
        (lambda: with_fixed_size(0, 1), "take the merged model"),
        (lambda: with_fixed_size(3, 2), "export it with dynamic axes"),
        (lambda: (net := Net()).model(net.Relu(net.input(2))), "it is no decoder with a cache"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(model, message):
    with pytest.raises(wc.Error, match=message) as raised:
        graphs(model())
    assert "on-host" not in str(raised.value)


def test_match_gpu_is_refused():
    with pytest.raises(wc.Error, match="no rule for an ONNX model"):
        generate(Grouped().decoder(), match_gpu=True)


def attention_node(folder, tokens, held, lengths, total, known="", extra="", **attributes):
    """`known` names the lengths that are constants, and `extra` the optional inputs."""
    net, batch = Net(), len(lengths)
    q, k, v = (
        net.input(batch, tokens, n * DEPTH, name=x) for x, n in zip("qkv", (4, 2, 2), strict=True)
    )
    past = [net.input(batch, 2, held, DEPTH, name=x) if held else "" for x in ("pk", "pv")]
    counts = {"lengths": np.array(lengths, np.int32) - 1, "total": np.int32(total)}
    counts = [x if name in known else given(net, name, x) for name, x in counts.items()]
    ids = given(net, "ids", net.random.integers(0, 9, (batch, tokens))) if "ids" in extra else ""
    bias = net.input(batch, 1, tokens, total, name="bias") if "bias" in extra else ""
    sink = [net.floats(4)] * ("sink" in extra)
    operands = q, k, v, *past, *counts, *Grouped().tables(), ids, bias, *sink
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, **MICROSOFT}
    net.GroupQueryAttention(*operands, **attributes)
    return net.save(folder, *all_outputs(net, 1 if "no present" in extra else 3))


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((4, 0, [4, 4], 4), {"known": "total", "extra": "bias ids", **LOCAL}),
        ((4, 0, [4], 4), {}),
        ((1, 5, [6, 3], 6), {"known": "total", **LOCAL}),
        ((1, 5, [6, 3], 6), {"known": "lengths total"}),
        ((1, 5, [6, 6], 6), {"extra": "bias ids"}),
        ((3, 4, [7], 7), {"known": "total", "local_window_size": 2}),
        ((3, 4, [7], 7), {"known": "lengths total", "local_window_size": 2}),
        ((1, 8, [4], 4), {"known": "total"}),
    ],
)
def test_group_query_attention(tmp_path, sizes, options):
    assert_matches_onnxruntime(attention_node(tmp_path, *sizes, **options))


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((1, 5, [7], 6), {"known": "total"}, "would be wrong"),
        ((1, 5, [0], 6), {"known": "total"}, "would be wrong"),
        ((1, 8, [4], 4), {}, "would be wrong"),
        ((1, 5, [7], 6), {"known": "lengths total"}, "seqlens_k must be from 0 to 5, not 6"),
        ((1, 5, [7], 7), {"known": "total"}, "make no total_sequence_length of 7"),
        ((1, 5, [6], 6), {"extra": "no present"}, "it needs the outputs present_key"),
        ((1, 5, [6], 6), {"extra": "sink"}, "its input head_sink is not supported"),
    ],
)
def test_group_query_attention_refuses(tmp_path, sizes, options, message):
    with pytest.raises(wc.Error, match=message):
        wc.Device("full", "golden").run(*attention_node(tmp_path, *sizes, **options))


@pytest.mark.parametrize(
    ("shape", "ids", "attributes"),
    [
        ((2, 3, 32), [[0, 1, 2], [9, 4, 4]], {}),
        ((2, 3, 32), [5], {"interleaved": 1}),
        ((2, 5, 3, 16), [[0, 1, 2], [9, 4, 4]], {"interleaved": 1}),
        ((1, 3, 48), [[3, 4, 5]], {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(tmp_path, shape, ids, attributes):
    net = Net()
    operands = net.input(*shape), given(net, "ids", ids), *Grouped().tables()
    y = net.RotaryEmbedding(*operands, **attributes, **MICROSOFT)
    assert_matches_onnxruntime(net.save(tmp_path, y), tolerance=1e-6)
