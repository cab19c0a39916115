"""How far each layer's result is from the float baseline's."""

from dataclasses import replace

from weftcore.compiler.ir import Array, GraphTensor
from weftcore.compiler.ops.move import Permute, Reshape
from weftcore.frontend.onnx.importer import declared_inputs
from weftcore.frontend.onnx.model_file import load
from weftcore.frontend.values import Scaled, stored
from weftcore.golden.spec.errors import Error
from weftcore.reports.errors import LayerErrors, relative_error
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.split_model import SplitModel
from weftcore.studies.data_set.baseline import Baseline, counterpart, why_no_baseline
from weftcore.studies.data_set.stack import Arrays

# The baseline's value for the result of such a layer is that for its input.
_SAME_VALUES = ("cast", "round_to_tf32", "reshape")


class FloatTensors:
    """The baseline's value for each layer's result that has one, or why there are none.

    `path` is a float model. Without one, the baseline is the model itself with no activation
    rounded, and a failure is no error.
    """

    def __init__(self, model: CompiledModel | SplitModel, inputs: Arrays, path: str | None) -> None:
        if isinstance(model, SplitModel):
            file, given = model.path, model.part_inputs(inputs)
            self._parts = [_Part(*pair) for pair in zip(model.parts, given, strict=True)]
        else:
            file, self._parts = model.imported.path, [_Part(model, inputs)]
        try:
            self._note = self._run(file, inputs, path)
        except Error as error:
            self._note = f"There is no float baseline: {why_no_baseline(path, error)}."

    def errors(self, on_device: Arrays) -> LayerErrors:
        """What is not `on_device` comes from the golden operators, on the device's values."""
        errors, recomputed, first = {}, set[int](), 0
        for part in self._parts:
            for number, error in part.errors(on_device).items():
                errors[first + number] = error
                if part.tensors[number] not in on_device:
                    recomputed.add(first + number)
            first += len(part.tensors)
        return LayerErrors(self._note, errors, frozenset(recomputed))

    def _run(self, file: str, inputs: Arrays, path: str | None) -> str:
        baseline, rounded = Baseline(path or file), {}
        if path is not None:
            declared = list(declared_inputs(path))
            inputs = {counterpart(name, declared): x for name, x in inputs.items()}
            rounded = _rounded_forms(file)
        floats = {*baseline.tensor_names, *inputs}
        candidates = [part.candidates(floats, rounded) for part in self._parts]
        names = [name for part in candidates for own in part.values() for name in own]
        found = next(baseline.tensors(names, [inputs])) if names else {}
        for part, of_part in zip(self._parts, candidates, strict=True):
            for tensor, own in of_part.items():
                for name, held in own.items():
                    if found[name].shape == held.shape:
                        part.pairs.setdefault(tensor, (held, found[name]))
        if not any(part.pairs for part in self._parts):
            raise Error("no layer's result is one of its float tensors, by name and shape")
        return f"The baseline is {baseline.describe(path)}."


class _Part:
    """One run of the device. `pairs` matches the `tensors` of its layers with the baseline's."""

    def __init__(self, model: CompiledModel, inputs: Arrays) -> None:
        self._model, self._inputs, self.tensors = model.imported, inputs, _layer_results(model)
        self._gpu = model.program.config.gpu
        self.pairs: dict[str, tuple[GraphTensor | Scaled, Array]] = {}

    def errors(self, on_device: Arrays) -> dict[int, float]:
        graph = self._model.graph
        makers = {layer.output: layer for layer in graph.layers}
        # Another part may have a tensor of an input's name.
        values = {**on_device, **graph.constants, **self._model.prepare(self._inputs)}

        def value(name: str) -> Array:
            if name not in values:
                layer = makers[name]
                operands = [value(operand) for operand in layer.inputs]
                values[name] = layer.evaluate(operands, graph.types[name], self._gpu)
            return values[name]

        errors = {}
        for number, tensor in enumerate(self.tensors):
            if tensor in self.pairs:
                held, baseline = self.pairs[tensor]
                found = value(_name(held)).reshape(held.shape)
                floats = held.floats(found) if isinstance(held, Scaled) else found
                errors[number] = relative_error(floats, baseline)
        return errors

    def candidates(
        self, names: set[str], rounded: dict[str, str]
    ) -> dict[str, dict[str, GraphTensor | Scaled]]:
        """For each layer's result, those of the baseline's `names` that may stand for it."""
        model = self._model
        floats = model.floats | {
            x: model.floats[y] for y, x in rounded.items() if y in model.floats
        }
        known: dict[str, dict[str, GraphTensor | Scaled]] = {}
        for name in filter(names.__contains__, floats):
            known.setdefault(_name(floats[name]), {})[name] = floats[name]
        for layer in model.graph.layers:
            if layer.kind in _SAME_VALUES and layer.output not in known:
                known[layer.output] = {
                    name: replace(held, name=layer.output)
                    for name, held in known.get(layer.inputs[0], {}).items()
                    if isinstance(held, GraphTensor)
                }
        return {
            tensor: next((known[view] for view in self._views(tensor) if known.get(view)), {})
            for tensor in self.tensors
        }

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


def _name(value: GraphTensor | Scaled) -> str:
    tensor = stored(value)
    assert isinstance(tensor, GraphTensor)
    return tensor.name


def _rounded_forms(file: str) -> dict[str, str]:
    """The float model's name for each dequantized tensor: that of the one that was rounded."""
    return {
        str(user.outputs[0].name): str(source.name)
        for node in load(file).graph
        if node.op_type == "QuantizeLinear" and (source := node.inputs[0]) is not None
        for user in node.outputs[0].consumers()
        if user.op_type == "DequantizeLinear"
    }
