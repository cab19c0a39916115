"""A GEMM of 8-bit operands, whose requantization is not known yet."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, GraphTensor, Shape
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.matmul import MatMul
from weftcore.frontend.node import Node
from weftcore.frontend.operands import along
from weftcore.frontend.operators.quantization import plus_constant, rounded
from weftcore.frontend.values import QuantParams, Scaled, Unrounded

_INT32 = np.iinfo(np.int32)
# A bias is accumulated if that moves it by less than this part of the output's step, or of itself.
_NEGLIGIBLE_STEP, _NEGLIGIBLE_PART = 2.0**-6, 2.0**-20
# Quantizers cut the bias of a channel with tiny weights at the limit of int32, and so may we.
_SATURATED_STEP = 0.5


@dataclass(frozen=True)
class GemmLayer:
    """A convolution or a matmul without its operands: its class, result's shape and fields."""

    kind: type[Conv] | type[MatMul]
    shape: Shape
    fields: dict[str, Any] = field(default_factory=dict)

    @property
    def channel_axis(self) -> int:
        return 1 if self.kind is Conv else len(self.shape) - 1

    @property
    def weight_axis(self) -> int:
        return 0 if self.kind is Conv else -1


@dataclass(frozen=True)
class QuantizedGemm:
    """A layer that lacks only its requantization. `bias` is in floats."""

    node: Node
    layer: GemmLayer
    x: Scaled
    w: Scaled
    bias: Array | None

    def value(self) -> Unrounded:
        plus = self.plus if self.layer.kind is MatMul else None
        return Unrounded(self.layer.shape, self._rounded, self._exact, plus)

    def plus(self, bias: Array) -> Unrounded:
        return replace(self, bias=bias if self.bias is None else self.bias + bias).value()

    @property
    def _step(self) -> Array:
        """What 1 in an accumulator stands for: one scale, or one per output channel."""
        return np.asarray(self.w.scale.squeeze().astype(np.float64) * float(self.x.scale))

    def _per_channel(self, values: Array) -> Array:
        axis, rank = self.layer.channel_axis, len(self.layer.shape)
        return along(values, axis, rank) if values.ndim == 1 else values

    def _exact(self) -> Scaled:
        if self.bias is not None and not self._is_accumulated(self.bias, None):
            return self._with_bias_after(self.bias, None)
        step = self._per_channel(self._step)
        return Scaled(self._emit(None), step, np.zeros(step.shape, np.int64))

    def _rounded(self, qparams: QuantParams) -> GraphTensor:
        if self.bias is not None and not self._is_accumulated(self.bias, qparams):
            return rounded(self.node, self._with_bias_after(self.bias, qparams), qparams)
        return self._emit(qparams)

    def _with_bias_after(self, bias: Array, qparams: QuantParams | None) -> Scaled:
        """For a bias that lies between the steps of the accumulators, or beyond their range."""
        unbiased, peak = replace(self, bias=None)._exact(), int(self._accumulator_peaks().max())
        return plus_constant(self.node, unbiased, self._per_channel(bias), peak, qparams)

    def _emit(self, qparams: QuantParams | None) -> GraphTensor:
        inputs = [self.x.integers, self.w.integers]
        if self.bias is not None:
            inputs.append(self._integer_bias(self.bias))
        zero = self.w.zero.squeeze() if np.ptp(self.w.zero) else self.w.zero.flat[0]
        return self.node.emit(
            self.layer.kind,
            inputs,
            qparams.dtype if qparams else np.int32,
            input_zero=int(self.x.zero),
            weight_zero=np.array(zero, np.int64),
            requantization=qparams.requantization(self._step) if qparams else None,
            **self.layer.fields,
        )

    def _integer_bias(self, bias: Array) -> Array:
        """In steps of the accumulators, whatever its own scale was."""
        fitted = np.rint(bias / self._step)
        if abs(fitted).max() > _INT32.max // 2:
            # Accumulators would wrap where the model's floats do not, so the bias leaves them room.
            room = np.maximum(_INT32.max - self._accumulator_peaks(), 0)
            fitted = np.clip(fitted, -room, room)
        return np.asarray(fitted, np.int32)

    def _is_accumulated(self, bias: Array, qparams: QuantParams | None) -> bool:
        error = abs(self._integer_bias(bias) * self._step - bias)
        share = np.where(error > self._step, _SATURATED_STEP, _NEGLIGIBLE_STEP)
        allowed = share * float(qparams.scale) if qparams else 0
        return bool((error <= np.maximum(allowed, _NEGLIGIBLE_PART * abs(bias))).all())

    def _accumulator_peaks(self) -> Array:
        w = self.w.integers
        sizes = abs(w - self.w.zero) if isinstance(w, np.ndarray) else np.full(w.shape, 255)
        by_channel = np.moveaxis(sizes, self.layer.weight_axis, 0)
        return 255 * by_channel.reshape(len(by_channel), -1).sum(axis=1)
