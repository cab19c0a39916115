"""Quantizes a model, and measures what that costs against the float one."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType, TensorsData
from onnxruntime.quantization.quant_utils import add_dequant_output_suffix, add_infer_metadata

from weftcore.frontend.host.sessions import Batch, onnx_runtime, tensors_of
from weftcore.frontend.onnx.importer import expected_inputs
from weftcore.frontend.onnx.model_file import opened
from weftcore.frontend.quantizer.calibration import calibrate
from weftcore.frontend.quantizer.float_model import prepared, with_interface_of
from weftcore.frontend.quantizer.samples import batches_of
from weftcore.frontend.quantizer.selection import Selection, activations
from weftcore.golden.spec.errors import Error

_WEIGHT_TYPES = {"int8": QuantType.QInt8, "int4": QuantType.QInt4}
_TOO_SENSITIVE = "it is too sensitive for --max-error"


@dataclass(frozen=True)
class Recipe:
    method: str
    percentile: float
    weights: str
    max_error: float | None


def quantize(
    path: str, data: Sequence[Batch], recipe: Recipe, progress: Callable[[str], object]
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The model, and the keys of its report. Each item of `data` holds samples for all inputs.

    Each error is the norm of the difference from the float model over the norm of its value. A
    layer's `error` is that of its result in the finished model. Its `sensitivity` is that of the
    model's outputs when it alone is quantized, and is measured only for `max_error`.
    """
    with opened(path) as (model, _):
        expected = expected_inputs(model)
        batches = [batch for arrays in data for batch in batches_of(arrays, expected)]
        progress("Calibrating")
        trials = _Trials(prepared(model, recipe.weights == "int4"), batches, recipe)
        layers, sensitivity = trials.choose(progress)
        progress("Measuring each layer's error")
        quantized, rows, errors = trials.finished(layers, sensitivity)
        outputs = (str(value.name) for value in model.graph.outputs)
        return with_interface_of(model, quantized), {
            "method": recipe.method,
            "layers": rows,
            "outputs": [{"name": x, "error": errors.get(x, 0.0)} for x in dict.fromkeys(outputs)],
            "float_operators": dict(trials.selection.float_operators(layers)),
        }


class _Trials:
    """One calibration serves every choice of layers."""

    def __init__(self, model: onnx.ModelProto, batches: Sequence[Batch], recipe: Recipe) -> None:
        self.selection = selection = Selection(ir.serde.deserialize_model(model).graph)
        if not selection.all_layers:
            raise Error("it has no Conv, Gemm or MatMul, nor any other layer that multiplies")
        self._model, self._batches, self._recipe = model, batches, recipe
        self._outputs = [output.name for output in model.graph.output]
        self._baseline = list(tensors_of(model, self._outputs, batches))
        nodes = selection.nodes(selection.layers)
        names = [str(value.name) for node in nodes for value in activations(node)]
        names += selection.table_inputs(selection.layers)
        self._ranges = calibrate(model, names, batches, recipe.method, recipe.percentile)

    def choose(self, progress: Callable[[str], object]) -> tuple[list[str], dict[str, float]]:
        """As many as can be quantized together within `max_error`, and their sensitivities."""
        layers, most = list(self.selection.layers), self._recipe.max_error
        sensitivity: dict[str, float] = {}
        if not layers or most is None or self._output_error(layers) <= most:
            return layers, sensitivity
        for name in layers:
            progress(f"Quantizing one layer at a time: {len(sensitivity) + 1} of {len(layers)}")
            sensitivity[name] = self._output_error([name])
        layers.sort(key=sensitivity.__getitem__)
        if (least := sensitivity[layers[0]]) > most:
            raise Error(
                f"no layer can be quantized within an error of {most:.3%}: "
                f"the least sensitive, {layers[0]!r}, gives {least:.3%}"
            )
        layers.pop()
        while self._output_error(layers) > most:
            progress(f"Keeping {len(sensitivity) - len(layers) + 1} layers in float")
            layers.pop()
        return layers, sensitivity

    def _output_error(self, layers: Collection[str]) -> float:
        found = tensors_of(self._quantized(layers), self._outputs, self._batches)
        errors = _errors({name: name for name in self._outputs}, self._baseline, found)
        return max(errors.values())

    def finished(
        self, layers: Collection[str], sensitivity: Mapping[str, float]
    ) -> tuple[Any, ...]:
        """The model, a row of the report for each layer, and the errors by tensor."""
        model, selection = self._quantized(layers), self.selection
        made = {name for node in model.graph.node for name in node.output}
        counterparts = {name: name for name in self._outputs}
        results = {name: selection.result(name) for name in selection.all_layers}
        for name in filter(None, results.values()):
            rounded = add_dequant_output_suffix(name)
            counterparts[name] = rounded if rounded in made else name
        errors = _errors(
            counterparts,
            tensors_of(self._model, counterparts, self._batches),
            tensors_of(model, counterparts.values(), self._batches),
        )
        rows = [
            {
                "name": name,
                "operator": node.op_type,
                "weights": self._recipe.weights if name in layers else "float",
                "error": errors.get(results[name] or ""),
                "sensitivity": sensitivity.get(name),
                "reason": None if name in layers else selection.reasons.get(name, _TOO_SENSITIVE),
            }
            for name, node in selection.all_layers.items()
        ]
        return model, rows, errors

    def _quantized(self, layers: Collection[str]) -> onnx.ModelProto:
        nodes, table_inputs = self.selection.nodes(layers), self.selection.table_inputs(layers)
        model = copy.deepcopy(self._model)
        if not nodes:
            return model
        add_infer_metadata(model)
        # The quantizer passes over a tensor of unknown type, as after ONNX Runtime's operators.
        graph = model.graph
        typed = {x.name for x in (*graph.input, *graph.output, *graph.value_info)}
        graph.value_info.extend(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            for name in self._ranges
            if name not in typed
        )
        scaling = {
            name: [{"symmetric": True} | ({} if axis is None else {"axis": axis})]
            for name, axis in map(self.selection.weights, layers)
        }
        with onnx_runtime("quantize the model"):
            quantizer = QDQQuantizer(
                model,
                per_channel=True,
                reduce_range=False,
                weight_qType=_WEIGHT_TYPES[self._recipe.weights],
                activation_qType=QuantType.QInt8,
                tensors_range=TensorsData(CalibrationMethod.MinMax, dict(self._ranges)),
                nodes_to_quantize=[str(node.name) for node in nodes],
                nodes_to_exclude=[],
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                # A matmul's accumulators are rounded only if what follows needs integers.
                extra_options={
                    "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"],
                    "ForceQuantizeNoInputCheck": True,
                    "TensorQuantOverrides": scaling,
                },
            )
            for name in table_inputs:
                quantizer.quantize_activation_tensor(name)
            model = quantizer.quantize_model()
        _spare_float_nodes(model, self._model, {str(node.name) for node in nodes}, table_inputs)
        ordered = ir.serde.deserialize_model(model)
        ordered.graph.sort()
        return ir.serde.serialize_model(ordered)


def _spare_float_nodes(
    model: onnx.ModelProto, floats: onnx.ModelProto, chosen: set[str], rounded: Collection[str]
) -> None:
    """ONNX Runtime gives a layer's rounded input to all its readers, such as a residual sum."""
    kept = [node for node in floats.graph.node if node.name not in chosen]
    made = {name for node in kept for name in node.output}
    made.update(value.name for value in floats.graph.input)
    unrounded = {add_dequant_output_suffix(name): name for name in made.difference(rounded)}
    names = {node.name for node in kept}
    for node in model.graph.node:
        if node.name in names:
            node.input[:] = [unrounded.get(name, name) for name in node.input]


def _errors(
    counterparts: Mapping[str, str], baseline: Iterable[Batch], found: Iterable[Batch]
) -> dict[str, float]:
    """By the float model's name for a tensor. `counterparts` gives the quantized model's."""
    noise, signal = dict.fromkeys(counterparts, 0.0), dict.fromkeys(counterparts, 0.0)
    for right, approximate in zip(baseline, found, strict=True):
        for name, counterpart in counterparts.items():
            x, y = right[name].astype(np.float64), approximate[counterpart]
            if x.shape != y.shape:
                raise Error(f"the shape of {name!r} depends on the data, so it has no error")
            signal[name] += float(np.square(x[np.isfinite(x)]).sum())
            differs = (x != y) & ~(np.isnan(x) & np.isnan(y))
            noise[name] += float(np.square(x[differs] - y[differs]).sum())
    for name in counterparts:
        if not math.isfinite(noise[name]):
            raise Error(f"on the calibration data, the tensor {name!r} is not finite")
    # A tensor of zeros that becomes anything else is wholly wrong.
    return {
        name: math.sqrt(noise[name] / (signal[name] or noise[name] or 1)) for name in counterparts
    }
