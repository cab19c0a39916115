"""FP4 with one scale for a whole matrix, and with one for each block, beside a few large values."""

import ml_dtypes
import numpy as np

import weftcore as wc

x = np.random.default_rng(0).standard_normal((64, 256))
is_large = np.zeros(x.shape, bool)
is_large[:, 0] = True
x[is_large] *= 20


def show(name: str, rounded: np.ndarray, nbytes: int) -> None:
    others, error = x[~is_large], (rounded - x)[~is_large]
    print(
        f"{name:10}{8 * nbytes / x.size:.2f} bits a value; of the small values, "
        f"{(rounded[~is_large] == 0).mean():6.1%} become 0, "
        f"and the error is {np.linalg.norm(error) / np.linalg.norm(others):.0%}"
    )


scale = abs(x).max() / 6
show("one scale", (x / scale).astype(ml_dtypes.float4_e2m1fn).astype(float) * scale, x.size // 2)
for name in ("mxfp4", "nvfp4", "mxfp8"):
    blocks = wc.BlockScaled.quantize(x, name)
    show(name, blocks.dequantize(), blocks.nbytes)
