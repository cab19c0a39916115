"""Matmuls on packed weights, beside the same weights widened by numpy."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import weftcore as wc

INT4, UINT4, BF16 = ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.bfloat16


@dataclass(frozen=True)
class PackedCase:
    dtype: type = INT4
    scale_dtype: type = np.float16
    zero_point: int | None = 0
    rows_dtype: type = BF16
    block: int = 32
    shape: tuple[int, int, int] = (1, 96, 48)

    def __str__(self):
        types = (np.dtype(each).name for each in (self.dtype, self.scale_dtype, self.rows_dtype))
        return "-".join([*types, "x".join(map(str, self.shape))])

    def layout(self, config):
        return wc.PackedLayout(config, self.dtype, self.block, self.scale_dtype, self.zero_point)

    def check(self, device):
        (m, k, n), random = self.shape, np.random.default_rng(0)
        layout, limits = self.layout(device.config), ml_dtypes.iinfo(self.dtype)
        values, zeros = (
            random.integers(limits.min, limits.max + 1, (n, size)).astype(self.dtype)
            for size in (k, -(-k // self.block))
        )
        scales = random.normal(size=zeros.shape).astype(self.scale_dtype)
        x = random.normal(size=(m, k)).astype(self.rows_dtype)
        if self.zero_point is not None:
            zeros[...] = self.zero_point
        records = layout.pack(values, scales, zeros if self.zero_point is None else None)

        program, out = wc.Program(device.config), device.tensor(np.zeros((m, n), np.float32))
        rows, local, y = (program.scratchpad(each.shape, each.dtype) for each in (x, records, out))
        program.load(rows, device.tensor(x))
        program.load(local, device.tensor(records))
        program.floats(y, program.matrix(rows, layout.weights(local, n)))
        program.store(out, y)
        device.launch(program)

        zero, scale = (each.astype("f4").repeat(self.block, 1)[:, :k] for each in (zeros, scales))
        widened = ((values.astype("f4") - zero) * scale).astype(self.rows_dtype)
        expected = wc.golden.matmul(x, widened.T, gpu=device.config.gpu)
        assert out.numpy().tobytes() == expected.tobytes()


CASES = [
    PackedCase(),
    PackedCase(INT4, BF16, -3, np.float16, 64, (3, 75, 17)),
    PackedCase(UINT4, np.float32, None, BF16, 32, (9, 70, 35)),
    PackedCase(UINT4, np.float16, 8, np.float16, 32, (2, 7, 1)),
    PackedCase(np.int8, np.float32, None, np.float16, 128, (20, 256, 20)),
    PackedCase(np.uint8, BF16, 200, BF16, 48, (1, 100, 32)),
]
