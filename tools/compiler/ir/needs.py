"""Which formats and hardware a graph needs, and the smallest preset that has it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from weftcore.compiler.ir.graph import FLOAT32, Graph
from weftcore.compiler.ir.layer import Layer
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.golden.spec.commands import float_elements
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import (
    BF16,
    E4M3,
    E5M2,
    FORMATS,
    FP16,
    FP32,
    FP64,
    MXFP4,
    MXFP8,
    NVFP4,
    SCALED_FORMATS,
    TF32,
    Format,
    operand_format,
)
from weftcore.golden.spec.formulas.terms import element_for

_CONVERTED = {f.dtype: f.name for f in FORMATS.values() if f.is_float and f.bits < FP32.bits}
_FORMATS = {format.name: format for format in (FP16, BF16, TF32)}
LOW_PRECISIONS = {format.name: format for format in (E4M3, MXFP8, MXFP4, NVFP4)}
PRECISIONS = _FORMATS | LOW_PRECISIONS
_SCALED_FAMILIES = {format.family for format in SCALED_FORMATS}
# The first is a GPU's. FP16 comes before BF16: it keeps three more bits, and its range is checked.
_CHOICES = {
    "float32": (TF32, FP16, BF16),
    "float16": (FP16, TF32),
    "bfloat16": (BF16, TF32, FP16),
}


@dataclass(frozen=True)
class Precision:
    """The format that the user `asked` for, or else the best `available` for each float type.

    A `low` format, of 8 bits or fewer, is for products with weights. The others then have 16 bits.
    """

    asked: Format | None
    available: Collection[str]
    # None if it is yet to be chosen.
    config: Config | None = None
    low: Format | None = None

    @classmethod
    def of(cls, name: str | None, config: Config | None) -> Self:
        if name is not None and (not isinstance(name, str) or name.lower() not in PRECISIONS):
            raise Error(f"precision must be one of {', '.join(PRECISIONS)}, not {name!r}")
        asked = PRECISIONS[name.lower()] if name else None
        available = config.formats if config else _FORMATS
        if asked is None or asked.name in _FORMATS:
            return cls(asked, available, config)
        if config and asked.name not in config.formats:
            raise Error(
                f"the precision is {asked}, and {config} has no such format: "
                f"take the preset {preset_for([asked.name])!r}"
            )
        return cls(None, available, config, asked)

    def for_quantized_weights(self) -> Self:
        """They stay packed only in a matmul of 16 bits."""
        if self.config and not self.config.weight_formats:
            return self
        return replace(self, available=[name for name in self.available if name != TF32.name])

    def format_for(self, declared: np.dtype[Any]) -> Format:
        choices = _CHOICES.get(declared.name, _CHOICES["float32"])
        if self.low:
            choices = (FP16, BF16, TF32) if declared == np.float16 else (BF16, FP16, TF32)
        return self.asked or next((x for x in choices if x.name in self.available), choices[0])

    def loses_range(self, declared: np.dtype[Any]) -> bool:
        return self.format_for(declared) == FP16 and declared != np.float16

    def name_in(self, graph: Graph) -> str:
        """As "tf32", or as "bf16+tf32" for a model with GEMMs of two types."""
        used = {name for layer in graph.layers for name in Needs.of(graph, layer).multiplied}
        if self.low and self.low.name in used:
            return self.low.name
        used &= {*PRECISIONS, E5M2.name}
        return "+".join(sorted(map(str, used))) or self.format_for(FLOAT32).name


@dataclass(frozen=True)
class Needs:
    """The formats that a layer multiplies in, and those that its float lanes convert."""

    multiplied: tuple[str, ...]
    lanes: bool
    converted: frozenset[str]
    activation_unit: bool

    @classmethod
    def of(cls, graph: Graph, layer: Layer) -> "Needs":
        types = [graph.dtype(name) for name in (*layer.inputs, layer.output)]
        lanes = layer.uses_float_lanes(graph)
        converted = frozenset(_CONVERTED[t] for t in types if lanes and t in _CONVERTED)
        converted |= {kind.format.name for kind in layer.roundings if kind.format in (E4M3, E5M2)}
        factors = layer.scaled_formats() or [operand_format(t, "x") for t in types[: layer.factors]]
        multiplied = tuple(dict.fromkeys(format.family for format in factors))
        return cls(multiplied, lanes, converted, layer.uses_activation_unit)

    def unmet(self, config: Config) -> str | None:
        for name in self.multiplied:
            if name not in (*config.formats, *config.array_formats):
                return f"it multiplies in {name}"
        if self.lanes and not config.has_floats:
            return "it needs the float lanes"
        if self.activation_unit and not config.activation_unit:
            return "it needs the activation unit"
        if missing := sorted(self.converted - set(config.formats)):
            return f"it converts {' and '.join(missing)}"
        return None


def check_lanes(config: Config, graph: Graph, layer: Layer) -> None:
    """Refuse a layer for which the configuration has no float lanes, or not its formats."""
    if not layer.uses_float_lanes(graph):
        return
    types = [graph.dtype(name) for name in (*layer.inputs, layer.output)]
    preset = "'full'" if layer.factors and types[0].kind in "iu" else "'hopper', or 'full'"
    if not config.has_floats:
        raise Error(f"it needs float lanes, and {config} has none: take the preset {preset}")
    for element in (*map(element_for, types), *layer.roundings):
        if element not in float_elements(config):
            raise Error(f"{config} has no format {element.format}: take the preset {preset}")


def unmet_need(graph: Graph, config: Config) -> tuple[Layer, str] | None:
    """The first layer that the configuration cannot run, and why."""
    reasons = ((layer, Needs.of(graph, layer).unmet(config)) for layer in graph.layers)
    return next(((layer, reason) for layer, reason in reasons if reason), None)


def fitting_config(graph: Graph) -> Config:
    needs = [Needs.of(graph, layer) for layer in graph.layers]
    formats = {name for need in needs for name in (*need.multiplied, *need.converted)}
    if any(need.lanes for need in needs) and formats <= {"int8", FP64.name}:
        # The float lanes come with a float format.
        formats.add(FP16.name)
    if quantized_formats(graph) and formats & (narrow := {FP16.name, BF16.name}):
        llm = Config.preset("llm")
        return (
            llm
            if formats <= narrow
            else replace(smallest_config(formats), weight_formats=llm.weight_formats)
        )
    return smallest_config(formats)


def quantized_formats(graph: Graph) -> list[str]:
    """That of each constant that is `QuantizedWeights`."""
    return [x.format.name for x in graph.constants.values() if isinstance(x, QuantizedWeights)]


def preset_for(formats: Collection[str]) -> str:
    """The first preset whose MMA unit has these formats."""
    return "hopper" if _SCALED_FAMILIES.isdisjoint(formats) else "blackwell_mx"


def smallest_config(formats: Collection[str]) -> Config:
    """The first of `int8`, `hopper`, `full` and `blackwell_mx` with these formats and no others."""
    floats = [name for name in formats if name != "int8"]
    if not floats:
        return Config.preset("int8")
    if (name := preset_for(floats)) != "hopper":
        keys = {"array": "int8" in formats, "weight_formats": ()}
        return Config.preset(name).replace(formats=[*floats, BF16.name], sparsity=False, **keys)
    preset = Config.preset("full" if "int8" in formats else "hopper")
    return preset.replace(formats=floats, sparsity=False)
