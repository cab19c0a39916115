"""Every attribute in the schema of every operator is obeyed or refused."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_core

import weftcore as wc
from support.onnx_checks import MICROSOFT, TOLERANCE, all_outputs, given
from support.onnx_models import Net
from support.onnx_nodes import CASES, OTHER_VALUES, UNARY, Variant
from support.onnx_oracle import run_onnxruntime
from weftcore.compiler.ir.reference import evaluate
from weftcore.frontend.onnx.importer import import_model
from weftcore.frontend.onnx.operators.golden_operators import GOLDEN_OPERATORS
from weftcore.frontend.onnx.operators.table import EXPANDED, OPERATORS
from weftcore.testbench import assert_equal

f32 = np.float32
# All other attributes must be obeyed.
MAY_BE_REFUSED = {
    *("training_mode", "stash_type", "precision", "reduction", "round_mode", "weight_prepacked"),
    *("coordinate_transformation_mode", "extrapolation_value", "softmax_precision"),
    *("do_rotary", "rotary_embedding_dim", "past_present_share_buffer"),
    *("causal", "qk_output", "sliding_window_cache", "smooth_softmax", "is_packed_batching"),
    *("k_quant_type", "v_quant_type", "com.microsoft.RotaryEmbedding scale"),
}
OLDEST_OPSET = 7
# ONNX Runtime's own operators, in a model of this opset.
CONTRIB_OPSET = 17


def schemas():
    """The attributes by operator and opset: the oldest opset, and each that changes them."""
    found = {}
    standard = onnx.defs.get_all_schemas_with_history()
    for schema in sorted(standard, key=lambda schema: schema.since_version):
        if not schema.domain:
            versions = found.setdefault(schema.name, {})
            defaults = {name: str(a.default_value) for name, a in schema.attributes.items()}
            if defaults != next(reversed(versions.values()), None):
                versions[max(schema.since_version, OLDEST_OPSET)] = defaults
    for schema in onnxruntime_core.get_all_operator_schema():
        name = f"{schema.domain}.{schema.name}".lstrip(".")
        found.setdefault(name, {CONTRIB_OPSET: schema.attributes})
    return {
        (operator, opset): sorted(attributes)
        for operator in (*OPERATORS, *EXPANDED)
        for opset, attributes in found[operator].items()
        if attributes
    }


SCHEMAS = schemas()


def one_node(operator, opset, case, variant, is_constant):
    """With the first operand as the model's input, or with constants alone for the host to fold."""
    net, (domain, _, name) = Net(opset), operator.rpartition(".")
    inputs = variant.inputs or case.inputs
    inputs = ["" if x is None else x for x in (inputs(opset) if callable(inputs) else inputs)]
    data = {"QLinearConcat": 2, "GatherBlockQuantized": 1}.get(name, 0)
    if not is_constant:
        inputs[data] = given(net, "x", inputs[data])
    needed = {
        key: value for key, value in case.attributes.items() if key in SCHEMAS[operator, opset]
    }
    getattr(net, name)(*inputs, name="tried", domain=domain, **needed | variant.attributes)
    outputs = all_outputs(net, case.outputs)
    if name == "SplitToSequence":
        outputs = [net.SequenceAt(*outputs, np.int64(1))]
    # So that there is always something to run.
    return net.model(*outputs, net.Neg(net.input(1, name="other"))), net.inputs


def right_outputs(model, inputs):
    """ONNX Runtime's, or those of ONNX's reference for what it does not take."""
    try:
        return list(run_onnxruntime(model, inputs).values())
    except (onnxruntime_core.Fail, onnxruntime_core.RuntimeException):
        return ReferenceEvaluator(model).run(None, inputs)


def variants(operator, opset, case):
    """For each attribute in turn, with its name. The first has the defaults."""
    yield None, Variant(None)
    for name in SCHEMAS[operator, opset]:
        for other in case.instead.get(name) or OTHER_VALUES[name]:
            variant = other if isinstance(other, Variant) else Variant(other)
            yield name, replace(variant, attributes={**variant.attributes, name: variant.value})


def outputs_or_refusal(model, inputs):
    try:
        imported = import_model(model, inputs)
    except wc.Error as error:
        return str(error)
    return list(imported.finish(evaluate(imported.graph, imported.prepare(inputs))).values())


@pytest.mark.parametrize(("operator", "opset"), SCHEMAS)
def test_each_is_obeyed_or_refused(operator, opset):
    case = CASES.get(operator) or CASES.get(operator.rpartition(".")[2], UNARY)
    for name, variant in variants(operator, opset, case):
        for is_constant in (False, True):
            model, inputs = one_node(operator, opset, case, variant, is_constant)
            found = outputs_or_refusal(model, inputs)
            if isinstance(found, str):
                assert f"node 'tried' ({operator})" in found
                assert {name, f"{operator} {name}"} & MAY_BE_REFUSED, found
                continue
            for ours, theirs in zip(found, right_outputs(model, inputs), strict=True):
                what = f"{variant.attributes}, {is_constant=}"
                # ONNX Runtime's quantized kernels round ties in their own way.
                steps = 1 if "QLinear" in operator else TOLERANCE * abs(theirs).max()
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), what
                assert abs(ours.astype(float) - theirs).max() <= steps, what


@pytest.mark.parametrize("operator", GOLDEN_OPERATORS)
def test_a_golden_operator_its_method_and_its_node_agree(operator, tmp_path):
    (golden,), case = GOLDEN_OPERATORS[operator].args, CASES.get(operator, UNARY)
    opset = max((since for name, since in SCHEMAS if name == operator), default=None)
    device = wc.Device("full", "golden")
    for _, variant in variants(operator, opset, case) if opset else [(None, Variant(None))]:
        x, *others = variant.inputs or case.inputs
        attributes, net = case.attributes | variant.attributes, Net()
        net.save(tmp_path, getattr(net, operator)(given(net, "x", x), *others, **attributes))
        keywords = {
            k: attributes[name] for k, name in golden.attributes.items() if name in attributes
        }
        expected = golden(x, *others, **keywords)
        assert_equal(getattr(device, golden.__name__)(x, *others, **keywords), expected)
        assert_equal(*device.run(tmp_path / "model.onnx", net.inputs).values(), expected)


def refusal(net, *outputs):
    with pytest.raises(wc.Error) as caught:
        import_model(net.model(*outputs), net.inputs)
    return str(caught.value)


def test_an_attribute_that_an_importer_forgets_refuses_the_node(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Elu", OPERATORS["Relu"])
    net = Net()
    default, other = (net.Elu(net.input(3, name=f"x{a}"), alpha=a, name=f"{a}") for a in (1.0, 0.5))
    message = refusal(net, default, other)
    assert "node '0.5' (Elu): its attribute alpha = 0.5 is not supported" in message
    assert "'1.0'" not in message


def test_an_attribute_that_onnx_runtime_may_add_later_is_refused():
    net = Net()
    y = net.FastGelu(net.input(3), novel=[1, 2], **MICROSOFT)
    assert "its attribute novel = (1, 2) is not supported" in refusal(net, y)


@pytest.mark.parametrize(
    ("operator", "attribute"),
    [("Gelu", "approximate"), ("DepthToSpace", "mode"), ("ConvTranspose", "auto_pad")],
)
def test_a_mode_that_does_not_exist_is_refused(operator, attribute):
    variant = Variant(None, {attribute: "other"})
    model = one_node(
        operator,
        *[v for o, v in SCHEMAS if o == operator][-1:],
        CASES.get(operator, UNARY),
        variant,
        False,
    )
    assert f"its {attribute} must be one of" in outputs_or_refusal(*model)


def test_prepacked_weights_are_refused():
    variant = Variant(None, {"weight_prepacked": 1})
    model = one_node("com.microsoft.MatMulNBits", 17, CASES["MatMulNBits"], variant, False)
    assert "weight_prepacked = 1 is not supported" in outputs_or_refusal(*model)


def test_a_crop_to_the_same_size_is_refused():
    net, mode = Net(), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    y = net.Resize(net.input(4), f32([0.2, 0.6]), "", np.int64([4]), mode="linear", **mode)
    assert "not 'tf_crop_and_resize'" in refusal(net, y)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("MaxPool", {"kernel_shape": [2], "dilations": [2]}),
        ("AveragePool", {"kernel_shape": [1], "strides": [3]}),
        ("ConvTranspose", {"strides": [2]}),
    ],
)
def test_padding_on_which_onnx_and_onnx_runtime_disagree_is_refused(operator, attributes):
    net = Net(opset=22)
    operands = [net.input(1, 1, 6), net.floats(1, 1, 1)][: 1 + (operator == "ConvTranspose")]
    y = getattr(net, operator)(*operands, auto_pad="SAME_UPPER", **attributes)
    assert "state its pads" in refusal(net, y)


def test_batch_normalization_with_five_outputs_is_training():
    net = Net(opset=13)
    net.BatchNormalization(net.input(2, 3), *abs(net.floats(4, 3)))
    assert "training mode is not supported" in refusal(net, all_outputs(net, 5)[0])


@pytest.mark.parametrize(("pads", "right"), [([-4, 3], [7, 7]), ([2, -4], [7]), ([-2, 1], [3, 7])])
def test_a_crop_may_reach_into_the_padding(pads, right):
    net = Net()
    y = net.Pad(given(net, "x", f32([1, 2, 3])), np.int64(pads), f32(7))
    padded, _ = outputs_or_refusal(net.model(y, net.Neg("x")), net.inputs)
    assert padded.tolist() == right


def test_celu_with_a_negative_alpha():
    net, x = Net(), f32([-30, -2, -1e-6, 0, 0.5, 400])
    (y,) = outputs_or_refusal(net.model(net.Celu(given(net, "x", x), alpha=-2.0)), net.inputs)
    right = np.maximum(x, 0) + np.minimum(-2 * np.expm1(x / -2), 0)
    np.testing.assert_allclose(y, right, rtol=2**-18)


def test_quantize_linear_divides_in_its_precision():
    """In float16, 2,049 is 2,048, and the quotient a tie that rounds down."""

    def quantized(**attributes):
        net = Net(opset=23)
        y = net.QuantizeLinear(given(net, "x", f32([2049])), np.float16(4096), **attributes)
        return outputs_or_refusal(net.model(y), net.inputs)

    assert quantized() == [0]
    assert quantized(precision=onnx.TensorProto.FLOAT) == [1]
    assert "its precision is bfloat16" in quantized(precision=onnx.TensorProto.BFLOAT16)
