"""A model compiled for a host with no Python: its commands, its weights and their manifest."""

import dataclasses
import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from weftcore.compiler.backend.compiled import CompiledGraph
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.move import Copy
from weftcore.compiler.passes.guards import FP16_LEAST_NORMAL, FP16_ROUNDS_FINITE, Fp16Guard, Guard
from weftcore.export.ip.layout import Layout
from weftcore.frontend.boundary import Feed, ImportedModel
from weftcore.frontend.values import Scaled, stored
from weftcore.golden.spec.commands import COMMAND_BYTES, COMMAND_SET_VERSION, MEMORY_ADDRESS_BITS
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.registers import MOST_RING_SLOTS, WINDOW_PAGE_BYTES
from weftcore.golden.spec.timing import MemoryTiming
from weftcore.verilog.folders import MARK

MANIFEST_VERSION = 1
COMMANDS_FILE, WEIGHTS_FILE = "commands.bin", "weights.bin"


class ModelImage(NamedTuple):
    manifest: dict[str, Any]
    commands: bytes
    weights: bytes


def package(
    model: ImportedModel,
    config: Config,
    memory: MemoryTiming = MemoryTiming(),  # noqa: B008 (it is frozen)
) -> ModelImage:
    """Offsets count from a base register. The ring holds the whole program, if any ring can.

    The tiles are planned for `memory`.
    """
    outputs = _outputs(model)
    layout, compiled, views, guarded = _compile(model, config, memory)
    used_slots = min(max(len(compiled.program), 1), MOST_RING_SLOTS)
    ring = layout.allocate(used_slots * COMMAND_BYTES)
    memory_bytes = -(-layout.end // WINDOW_PAGE_BYTES) * WINDOW_PAGE_BYTES
    if memory_bytes >= 1 << MEMORY_ADDRESS_BITS:
        raise Error(
            f"{model.path} needs {memory_bytes:,} bytes, and offsets in commands have 32 bits"
        )
    words, commands = compiled.program.words, bytes(compiled.program)
    weights = b"".join(array.tobytes() for _, array in compiled.constants)
    manifest = {
        "comment": MARK,
        "format_version": MANIFEST_VERSION,
        "command_set_version": COMMAND_SET_VERSION,
        "identity": config.identity,
        "config": config.to_dict(),
        "memory_bytes": memory_bytes,
        "ring": {"offset": ring, "slots": 1 << (used_slots - 1).bit_length()},
        "commands": {
            "file": COMMANDS_FILE,
            "start": commands.rindex(words) if words else 0,
            "count": len(compiled.program),
            "crc32": zlib.crc32(words),
        },
        "weights": {
            "file": WEIGHTS_FILE,
            "bytes": len(weights),
            "crc32": zlib.crc32(weights),
            "segments": [{"offset": at, "bytes": array.nbytes} for at, array in compiled.constants],
        },
        "inputs": [_input(feed, compiled.views[name]) for name, feed in model.feeds.items()],
        "outputs": [
            _tensor(name, views[tensor]) | _output_scale(model.results[name].value)
            for name, tensor in outputs.items()
        ],
        "lookups": sorted(_lookups(compiled), key=lambda lookup: lookup["position"]),
        "guards": [_guard(guard, guarded[_read_for(guard)]) for guard in model.guards],
    }
    return ModelImage(manifest, commands, weights)


def _outputs(model: ImportedModel) -> dict[str, str]:
    """The graph's tensor for each output."""
    outputs: dict[str, str] = {}
    for name, result in model.results.items():
        if isinstance(value := stored(result.value), np.ndarray):
            raise Error(f"{model.path}: the output {name!r} is a constant; take it from the model")
        outputs[name] = value.name
    return outputs


def _compile(
    model: ImportedModel, config: Config, memory: MemoryTiming
) -> tuple[Layout, CompiledGraph, dict[str, View], dict[str, View]]:
    """With the views of the outputs and of the guarded tensors, or of copies that the driver can
    read: outputs in C order, and the others dense and with no 16-bit floats.
    """
    watched = list(dict.fromkeys(map(_read_for, model.guards)))
    graph, layout = dataclasses.replace(model.graph, watched=watched), Layout(memory=memory)
    compiled = layout.compile(graph, config)
    build = Builder(graph.copy())

    def readable(name: str, is_output: bool) -> str:
        view, x = compiled.views[name], build.tensor(name)
        copying = build.named(f"{name} ({'in C order' if is_output else 'guarded'})")
        if not is_output and view.dtype.itemsize == 2:
            return apply_formula(copying, "cast", [x]).name
        is_dense = (view if is_output else view.transpose(*view.order)).is_contiguous()
        return name if is_dense else copying.emit(Copy, [x]).name

    outputs = {name: readable(name, is_output=True) for name in graph.outputs}
    guarded = {name: readable(name, is_output=False) for name in watched}
    if build.makers:
        build.graph.outputs, build.graph.watched = list(outputs.values()), list(guarded.values())
        layout = Layout(memory=memory)
        compiled = layout.compile(build.graph, config)
    views = [{name: compiled.views[own] for name, own in x.items()} for x in (outputs, guarded)]
    return layout, compiled, views[0], views[1]


def _read_for(guard: Guard) -> str:
    """The driver has no golden model to ask for the values before their rounding to FP16."""
    return guard.wide if isinstance(guard, Fp16Guard) else guard.tensor


def _guard(guard: Guard, view: View) -> dict[str, Any]:
    is_fp16 = isinstance(guard, Fp16Guard)
    allowed = FP16_ROUNDS_FINITE if isinstance(guard, Fp16Guard) else guard.allowed
    return {
        "node": guard.node,
        "dtype": view.dtype.name,
        "offset": view.address,
        "elements": view.size,
        "low": allowed.low,
        "high": allowed.high,
        "least_peak": FP16_LEAST_NORMAL if is_fp16 else 0,
        "any_not_finite": allowed.may_be_nan,
    }


def _tensor(name: str, view: View) -> dict[str, Any]:
    place = {"offset": view.address, "bytes": view.nbytes}
    return {"name": name, "dtype": view.dtype.name, "shape": list(view.shape), **place}


def _input(feed: Feed, view: View) -> dict[str, Any]:
    tensor, qparams = _tensor(feed.source, view), feed.qparams
    if qparams is not None:
        tensor |= {"scales": [float(qparams.scale)], "zero_points": [int(qparams.zero)]}
        tensor |= {"channel_stride": 1, "low": int(qparams.low), "high": int(qparams.high)}
    if feed.picks is not None:
        tensor["picks"] = feed.picks.ravel().tolist()
    return tensor


def _output_scale(value: object) -> dict[str, Any]:
    if not isinstance(value, Scaled):
        return {}
    axis = value.axis if value.scale.size > 1 else len(value.shape)
    return {
        "scales": value.scale.astype(np.float64).ravel().tolist(),
        "zero_points": value.zero.ravel().tolist(),
        "channel_stride": math.prod(value.shape[axis + 1 :]),
    }


def _lookups(compiled: CompiledGraph) -> list[dict[str, Any]]:
    lookups = []
    for lookup in compiled.lookups:
        view = compiled.views[lookup.index.name]
        for position, place in zip(lookup.positions, lookup.places, strict=True):
            offset = view.address + int(np.dot(np.unravel_index(place, view.shape), view.strides))
            index = {"position": position, "offset": offset, "dtype": view.dtype.name}
            lookups.append(index | {"entries": lookup.index.entries, "stride": lookup.index.stride})
    return lookups
