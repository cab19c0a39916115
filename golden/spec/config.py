"""The parameters of one accelerator, and the sizes that follow from them."""

import dataclasses
import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.config_values import (
    array_formats,
    check_keys,
    in_lower_case,
    means_a_file,
    profile,
    read_table,
    suggestion,
    weight_formats,
)
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import ALL_FORMATS, EXPANDED_FORMATS, FORMATS, FP64, NVFP4, Mode
from weftcore.golden.spec.gpus import GPUS, SCALED_FAMILIES, Gpu
from weftcore.golden.spec.presets import PRESETS

CONFIG_VERSION = 1
MOST_CORES = 8
# Packed weight vectors in one read of the scratchpad.
PACKED_VECTORS_PER_READ = 4

_RANGES = {
    "rows": (2, 64),
    "cols": (2, 64),
    "bus_bits": (32, 512),
    "scratchpad_kib": (2, 8192),
    "accumulator_kib": (1, 8192),
    "lanes": (1, 64),
    "float_lanes": (1, 64),
    "cores": (1, MOST_CORES),
    "address_bits": (32, 64),
}
# With None, these follow from other keys.
_OPTIONAL_RANGES = {
    "array_rows": _RANGES["rows"],
    "array_cols": _RANGES["cols"],
    "depthwise_taps": (0, 32),
    "depthwise_outputs": (1, 2),
    "id_bits": (1, 32),
}
_PLAIN_FORMATS = ("int8",)
_MOST_ACCUMULATOR_ROWS = 1 << 15
# A 3×3 kernel a cycle, beside an array that is several times as large as its multipliers.
_DEPTHWISE_TAPS, _LEAST_DEPTHWISE_CELLS = 9, 256
# Beside four times that array, two outputs a lane keep it in proportion.
_LEAST_WIDE_DEPTHWISE_CELLS = 1024
# A step of a float convolution has a whole group of channels, for each column.
_LEAST_MMA_SCRATCHPAD_KIB, _MMA_KIB_PER_SIDE = 32, 2
# Its buffers grow with the square of this.
_MOST_TRANSPOSER_BYTES = 64


@dataclass(frozen=True, kw_only=True)
class Config:
    """One accelerator. The defaults are the `int8` preset; docs/configuration.md has each key.

    `formats` defaults to INT8 on the array, and to all that a `gpu` has. The `cores` share the
    bus; every other size is that of one core.
    """

    rows: int = 16
    cols: int = 16
    bus_bits: int = 128
    scratchpad_kib: int = 256
    accumulator_kib: int = 64
    lanes: int = 8
    float_lanes: int = 16
    formats: tuple[str, ...] = ()
    gpu: Gpu | str | None = None
    array: bool = False
    array_rows: int | None = None
    array_cols: int | None = None
    sparsity: bool = False
    ecc: bool = False
    cores: int = 1
    weight_formats: tuple[str, ...] = ()
    activation_unit: bool = True
    depthwise_taps: int | None = None
    depthwise_outputs: int | None = None
    address_bits: int = 32
    id_bits: int | None = None
    axi_sideband: bool = False

    def __post_init__(self) -> None:
        for key, (low, high) in _RANGES.items():
            object.__setattr__(self, key, whole_number(key, getattr(self, key), low, high))
        for key in ("bus_bits", "lanes", "float_lanes"):
            if getattr(self, key).bit_count() != 1:
                raise Error(f"{key} must be a power of two, not {getattr(self, key)}")
        for key in ("array", "sparsity", "ecc", "activation_unit", "axi_sideband"):
            if not isinstance(getattr(self, key), bool):
                raise Error(f"{key} must be true or false, not {getattr(self, key)!r}")
        for key, (low, high) in _OPTIONAL_RANGES.items():
            if (value := getattr(self, key)) is not None:
                object.__setattr__(self, key, whole_number(key, value, low, high))
        if self.gpu is None:
            self._check_array()
        else:
            self._check_mma(profile(self.gpu))
        self._check_array_size()
        self._check_weight_formats()
        self._check_memories()
        self._check_id_bits()

    def _check_array(self) -> None:
        formats = _PLAIN_FORMATS if self.formats == () else array_formats(self.formats)
        vars(self).update(formats=formats, array=False)
        if self.sparsity:
            raise Error("sparsity needs the MMA unit: set gpu, or take the preset 'hopper'")

    def _check_mma(self, gpu: Gpu) -> None:
        formats = gpu.cut_down(None if self.formats == () else self.formats, self.sparsity).formats
        vars(self).update(gpu=gpu.name if GPUS.get(gpu.name) == gpu else gpu, formats=formats)
        if self.rows % gpu.block:
            raise Error(f"rows = {self.rows} is no multiple of {gpu}'s block of {gpu.block}")
        if "fp64" in formats and (self.rows % 4 or self.cols % 2):
            raise Error("fp64 needs rows to be a multiple of 4, and cols of 2")
        if not self.plain_formats:
            raise Error("formats needs one without block scales too, such as 'e4m3' or 'bf16'")
        if self.sparsity and self.plain_formats == ("fp64",):
            raise Error("sparsity: fp64 has no sparse form")
        least_kib = max(_LEAST_MMA_SCRATCHPAD_KIB, _MMA_KIB_PER_SIDE * max(self.rows, self.cols))
        if self.scratchpad_kib < least_kib:
            raise Error(
                f"scratchpad_kib = {self.scratchpad_kib} is too small for a "
                f"{self.rows}×{self.cols} MMA unit: it needs at least {least_kib}"
            )

    def _check_array_size(self) -> None:
        for side in ("rows", "cols"):
            if getattr(self, f"array_{side}") is not None and not self.array:
                advice = "set array = true" if self.gpu else f"with no gpu, set {side}"
                raise Error(f"array_{side} is for an array beside an MMA unit: {advice}")

    def _check_weight_formats(self) -> None:
        vars(self).update(weight_formats=weight_formats(self.weight_formats))
        if not self.weight_formats:
            return
        if not any(format.name in self.formats for format in EXPANDED_FORMATS):
            raise Error(
                "weight_formats needs an MMA unit with fp16 or bf16: "
                "set gpu and formats, or take the preset 'llm'"
            )
        if self.rows % 2 or self.cols % PACKED_VECTORS_PER_READ:
            raise Error(
                "weight_formats needs rows to be a multiple of 2, "
                f"and cols of {PACKED_VECTORS_PER_READ}"
            )

    def _check_memories(self) -> None:
        least_kib = -(-least_scratchpad_bytes(self) // 1024)
        if self.scratchpad_kib < least_kib:
            raise Error(
                f"scratchpad_kib = {self.scratchpad_kib} is too small for a "
                f"{self.pe_rows}×{self.pe_cols} array: it needs at least {least_kib}"
            )
        if self.accumulator_rows > _MOST_ACCUMULATOR_ROWS:
            cols = self.accumulator_cols
            raise Error(
                f"accumulator_kib = {self.accumulator_kib} is too large for {cols} columns: "
                f"commands address at most {_MOST_ACCUMULATOR_ROWS * cols * 4 // 1024} KiB"
            )

    def _check_id_bits(self) -> None:
        if self.id_bits is not None and self.id_bits < self.used_id_bits:
            raise Error(
                f"id_bits = {self.id_bits} is too few for {self.cores} cores: "
                f"they need at least {self.used_id_bits}"
            )

    @classmethod
    def preset(cls, name: str) -> Self:
        """The configuration with this name, such as `tiny`, `int8` or `hopper`."""
        if not isinstance(name, str) or name.lower() not in PRESETS:
            raise Error(f"unknown preset {name!r}{suggestion(str(name), PRESETS)}")
        return cls(**PRESETS[name.lower()])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file of keys. `preset` names the configuration that they change."""
        try:
            return cls.from_dict(read_table(path))
        except Error as error:
            raise Error(f"{path}: {error}") from error

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Self:
        """The configuration that the keys of a TOML file, or of `to_dict`, describe."""
        keys = in_lower_case(table)
        version = keys.pop("version", CONFIG_VERSION)
        if version != CONFIG_VERSION:
            raise Error(f"version = {version!r}: this weftcore reads version {CONFIG_VERSION}")
        check_keys(keys, [*_keys(), "preset", "version"])
        base = keys["gpu"] if str(keys.get("gpu")).lower() in GPUS else "int8"
        return cls.preset(keys.pop("preset", base)).replace(**keys)

    @classmethod
    def resolve(cls, config: "Config | str | os.PathLike[str]") -> "Config":
        """Take a configuration, a preset's name or the path of a TOML file."""
        if isinstance(config, Config):
            return config
        if not isinstance(config, str | os.PathLike):
            raise Error(f"expected a Config, a preset's name or a TOML file, not {config!r}")
        return cls.load(config) if means_a_file(config, PRESETS) else cls.preset(str(config))

    def replace(self, **changes: Any) -> Self:
        """A copy with some keys changed. Another `gpu` brings its own formats and sparsity."""
        check_keys(changes, _keys())
        if "gpu" in changes:
            old, new = (None if gpu is None else profile(gpu) for gpu in (self.gpu, changes["gpu"]))
            if new != old:
                changes = {"formats": (), "sparsity": new is not None and new.sparsity} | changes
        return dataclasses.replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """Every key, with the version of the format."""
        return {"version": CONFIG_VERSION, **dataclasses.asdict(self)}

    def __str__(self) -> str:
        """The nearest preset, and what differs from it."""

        def changes(name: str) -> list[str]:
            preset = self.preset(name)
            differing = [key for key in _keys() if getattr(self, key) != getattr(preset, key)]
            return [f"{key}={_spell(getattr(self, key))}" for key in differing]

        same_engines = [
            name
            for name, keys in PRESETS.items()
            if (keys.get("gpu"), keys.get("array", False)) == (self.gpu, self.array)
        ]
        name = min(same_engines or PRESETS, key=lambda name: len(changes(name)))
        return " with ".join(filter(None, [name, ", ".join(changes(name))]))

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """In a notebook: the name, and one key on each line."""
        lines = (f"  {key:<16} {_spell(getattr(self, key))}" for key in _keys())
        printer.text("\n".join([f"Config: {self}", *lines]))

    def _changes(self) -> dict[str, Any]:
        keys, plain = dataclasses.asdict(self), Config()
        return {key: value for key, value in keys.items() if value != getattr(plain, key)}

    @property
    def identity(self) -> int:
        """The IDENTITY register. Keys at their default are left out, so new keys keep it."""
        return zlib.crc32(json.dumps(self._changes(), sort_keys=True).encode())

    @cached_property
    def mma(self) -> Gpu | None:
        """The arithmetic of the MMA unit, with only the formats that are configured."""
        if self.gpu is None:
            return None
        return Gpu.resolve(self.gpu).cut_down(self.formats, self.sparsity)

    @property
    def has_array(self) -> bool:
        """Whether there is a systolic array, alone or beside an MMA unit."""
        return self.gpu is None or self.array

    @property
    def pe_rows(self) -> int:
        """Of the systolic array."""
        return self.array_rows or self.rows

    @property
    def pe_cols(self) -> int:
        """Of the systolic array."""
        return self.array_cols or self.cols

    def engine_cols(self, on_mma: bool) -> int:
        """The 32-bit accumulators that the MMA unit, or else the array, writes in a cycle."""
        return self.cols if on_mma else self.pe_cols

    @property
    def array_formats(self) -> tuple[str, ...]:
        """Beside an MMA unit, the array has INT8 alone."""
        return self.formats if self.gpu is None else ("int8",) * self.array

    @property
    def plain_formats(self) -> tuple[str, ...]:
        """The `formats` without block scales."""
        return tuple(name for name in self.formats if name not in SCALED_FAMILIES)

    @property
    def has_floats(self) -> bool:
        """Whether the vector unit has float lanes. They do not take FP64."""
        return any(ALL_FORMATS[name].is_float and name != FP64.name for name in self.formats)

    @property
    def mma_line_bytes(self) -> int:
        """Of a dense activation vector, and of a weight vector: `rows` counts 16-bit elements."""
        return 2 * self.rows

    @cached_property
    def scaled_modes(self) -> tuple[Mode, ...]:
        """The pairs of block-scaled formats that the MMA unit multiplies."""
        return () if self.mma is None else self.mma.scaled_modes

    @property
    def has_scales(self) -> bool:
        """Whether it takes the command `Scales`: for packed weights, or block-scaled formats."""
        return bool(self.weight_formats or self.scaled_modes)

    @property
    def scaled_vector_bytes(self) -> int:
        """The most that a vector takes with its block scales, or 0 where there are none."""
        return NVFP4.packed_bytes(2 * self.mma_line_bytes) * bool(self.scaled_modes)

    @property
    def bus_bytes(self) -> int:
        """The bytes of one beat."""
        return self.bus_bits // 8

    @property
    def used_id_bits(self) -> int:
        """Of an AXI ID: one tells commands from data, and those above it are the core."""
        return 1 + (self.cores - 1).bit_length()

    @cached_property
    def word_bytes(self) -> int:
        """The most that one scratchpad port moves in a cycle."""
        widths = [self.pe_rows, self.pe_cols, self.bus_bytes, self.scaled_vector_bytes]
        if self.gpu is not None:
            widths += [self.mma_line_bytes << self.sparsity, 4 * self.cols]
        widths += [
            PACKED_VECTORS_PER_READ * FORMATS[name].packed_bytes(self.rows)
            for name in self.weight_formats
        ]
        return _next_power_of_two(max(widths))

    @property
    def beats_per_store_read(self) -> int:
        """Where a word of the scratchpad holds two beats, a store reads both at once."""
        return min(self.word_bytes // self.bus_bytes, 2)

    @property
    def transposer_bytes(self) -> int:
        """An MMA unit has sparse matmuls transposed, at a rate beyond the bus's."""
        return self.bus_bytes if self.gpu is None else min(self.word_bytes, _MOST_TRANSPOSER_BYTES)

    @property
    def scratchpad_bytes(self) -> int:
        """The size of one core's scratchpad."""
        return self.scratchpad_kib * 1024

    @property
    def scratchpad_banks(self) -> int:
        """The banks of the scratchpad, which work at once."""
        # Beside a small array, the crossbar of eight would be several times its size.
        return 4 if self.gpu is None and max(self.rows, self.cols) <= 8 else 8

    @property
    def accumulator_cols(self) -> int:
        """The 32-bit accumulators in a row. The narrower of two engines uses only the first."""
        return max(self.cols, self.pe_cols)

    @property
    def accumulator_rows(self) -> int:
        """In two equal halves."""
        return self.accumulator_kib * 1024 // (8 * self.accumulator_cols) * 2

    @property
    def byte_lanes(self) -> int:
        """Elements per cycle in the vector unit: lanes beyond an accumulator row would idle."""
        return min(self.lanes, _next_power_of_two(self.accumulator_cols))

    @property
    def int32_lanes(self) -> int:
        """Elements per cycle when the vector unit has 32-bit values in the scratchpad."""
        return min(self.byte_lanes, self.word_bytes // 4)

    @property
    def taps_per_cycle(self) -> int:
        """Of the depthwise unit, for each of its outputs. It is 0 where there is no such unit."""
        if self.depthwise_taps is not None:
            return self.depthwise_taps
        is_large = self.has_array and self.pe_rows * self.pe_cols >= _LEAST_DEPTHWISE_CELLS
        return _DEPTHWISE_TAPS * is_large

    @property
    def depthwise_lanes(self) -> int:
        """The outputs on which the depthwise unit works at once. It has requantizers of its own for
        those beyond the integer lanes.
        """
        is_large = self.has_array and self.pe_rows * self.pe_cols >= _LEAST_WIDE_DEPTHWISE_CELLS
        each = self.depthwise_outputs or 1 + is_large
        return min(each * self.byte_lanes, self.word_bytes) if self.taps_per_cycle else 0

    @property
    def fp32_lanes(self) -> int:
        """Elements per cycle in a float command."""
        return min(self.float_lanes, self.word_bytes // 4) * self.has_floats

    def peak_macs(self, format: str = "int8", *, on_mma: bool = False, sparse: bool = False) -> int:
        """Multiply-accumulates per cycle of all cores, on the array where that has the format."""
        bits, cells = ALL_FORMATS[format].lane_bits, self.cores * self.rows * self.cols
        if ALL_FORMATS[format].family in self.array_formats and not (on_mma or sparse):
            return self.cores * self.pe_rows * self.pe_cols * 8 // bits
        return self.cores if format == FP64.name else cells * 16 // bits << sparse


def _keys() -> list[str]:
    return [field.name for field in dataclasses.fields(Config)]


def _spell(value: Any) -> str:
    return "+".join(value) or "none" if isinstance(value, tuple) else str(value)


def _next_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def least_scratchpad_bytes(config: Config) -> int:
    """Two tiles of weights, and rows and results to go with them."""
    return max(1024 * _RANGES["scratchpad_kib"][0], 8 * max(config.pe_rows, config.pe_cols) ** 2)
