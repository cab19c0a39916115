"""How far each layer's result is from the float baseline's."""

from dataclasses import replace

from weftcore.data_set.baseline import Baseline, counterpart, why_no_baseline
from weftcore.data_set.stack import Arrays
from weftcore.golden.spec.errors import Error
from weftcore.graph.layers import Permute, Reshape
from weftcore.graph.reference import evaluate_layer
from weftcore.onnx_import.importer import ImportedModel, declared_inputs
from weftcore.onnx_import.model_file import load
from weftcore.onnx_import.values import Array, Scaled, Tensor
from weftcore.reports.errors import LayerErrors, relative_error
from weftcore.runtime.model import CompiledModel

# The baseline's value for the result of such a layer is that for its input.
_SAME_VALUES = ("cast", "round_to_tf32", "reshape")


class FloatTensors:
    """The baseline's value for each layer's result that has one, or why there are none.

    `path` is a float model. Without one, the baseline is the model itself with no activation
    rounded, and a failure is no error.
    """

    def __init__(self, model: CompiledModel, inputs: Arrays, path: str | None) -> None:
        self._model, self._inputs, self._tensors = model.imported, inputs, _layer_results(model)
        self._gpu = model.program.config.gpu
        self._twins: dict[str, tuple[Tensor | Scaled, Array]] = {}
        try:
            self._note = self._run(path)
        except Error as error:
            self._note = f"There is no float baseline: {why_no_baseline(path, error)}."

    def errors(self, on_device: Arrays) -> LayerErrors:
        """What is not `on_device` comes from the golden operators, on the device's values."""
        if not self._twins:
            return LayerErrors(self._note)
        graph = self._model.graph
        makers = {layer.output: layer for layer in graph.layers}
        values = {**graph.constants, **self._model.prepare(self._inputs), **on_device}

        def value(name: str) -> Array:
            if name not in values:
                layer = makers[name]
                operands = [value(operand) for operand in layer.inputs]
                values[name] = evaluate_layer(layer, operands, graph.types[name], self._gpu)
            return values[name]

        errors = {}
        for number, tensor in enumerate(self._tensors):
            if tensor in self._twins:
                held, baseline = self._twins[tensor]
                found = value(_name(held)).reshape(held.shape)
                floats = held.floats(found) if isinstance(held, Scaled) else found
                errors[number] = relative_error(floats, baseline)
        recomputed = frozenset(n for n in errors if self._tensors[n] not in on_device)
        return LayerErrors(self._note, errors, recomputed)

    def _run(self, path: str | None) -> str:
        model, baseline = self._model, Baseline(path or self._model.path)
        inputs, floats = self._inputs, model.floats
        if path is not None:
            declared = list(declared_inputs(path))
            inputs = {counterpart(name, declared): x for name, x in inputs.items()}
            floats = floats | _before_rounding(model)
        known: dict[str, dict[str, Tensor | Scaled]] = {}
        for name in filter({*baseline.tensor_names, *inputs}.__contains__, floats):
            known.setdefault(_name(floats[name]), {})[name] = floats[name]
        for layer in model.graph.layers:
            if layer.kind in _SAME_VALUES and layer.output not in known:
                known[layer.output] = {
                    name: replace(held, name=layer.output)
                    for name, held in known.get(layer.inputs[0], {}).items()
                    if isinstance(held, Tensor)
                }
        candidates = {
            tensor: next((known[view] for view in self._views(tensor) if known.get(view)), {})
            for tensor in self._tensors
        }
        names = [name for own in candidates.values() for name in own]
        found = baseline.tensors(names, inputs) if names else {}
        for tensor, own in candidates.items():
            for name, held in own.items():
                if found[name].shape == held.shape:
                    self._twins.setdefault(tensor, (held, found[name]))
        if not self._twins:
            raise Error("no layer's result is one of its float tensors, by name and shape")
        return f"The baseline is {baseline.describe(path)}."

    def _views(self, tensor: str) -> list[str]:
        """It and its reshaped forms: the model may know a layer's result only as one of those."""
        views = [tensor]
        for layer in self._model.graph.layers:
            if isinstance(layer, Reshape | Permute) and layer.inputs[0] in views:
                views.append(layer.output)
        return views


def _layer_results(model: CompiledModel) -> list[str]:
    """By their names in the graph. Of a tensor that the compiler made up, the graph has a view."""
    compiled, types = model.compiled, model.imported.graph.types
    places = {name: (x.address, x.size, x.dtype) for name, x in compiled.views.items()}
    known = {place: name for name, place in places.items() if name in types}
    names = (layer.output for layer in compiled.layers)
    return [x if x in types or x not in places else known.get(places[x], x) for x in names]


def _name(value: Tensor | Scaled) -> str:
    tensor = value.integers if isinstance(value, Scaled) else value
    assert isinstance(tensor, Tensor)
    return tensor.name


def _before_rounding(model: ImportedModel) -> dict[str, Tensor | Scaled]:
    """A quantizer leaves the float model's name on the tensor that it rounds."""
    found = {}
    for node in load(model.path).graph:
        if node.op_type == "QuantizeLinear" and (source := node.inputs[0]) is not None:
            for user in node.outputs[0].consumers():
                if user.op_type == "DequantizeLinear" and user.outputs[0].name in model.floats:
                    found[str(source.name)] = model.floats[str(user.outputs[0].name)]
    return found
