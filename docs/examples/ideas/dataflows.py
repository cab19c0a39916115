"""The same matmuls on two 4×4 arrays. The cells of one keep the weights; the other's, the sums."""

import numpy as np

from weftcore.hdl import SystolicArray
from weftcore.testbench import measure_multiply

SHAPES = [(64, 4, 4), (4, 64, 4), (16, 16, 16), (1, 32, 32), (32, 1, 16)]

arrays = [SystolicArray(4, 4, dataflow=dataflow) for dataflow in ("weight", "output")]
random = np.random.default_rng(0)

print(f"{'':12}{'weights stay':>18}{'sums stay':>18}")
print(f"{'M × K × N':12}" + f"{'cycles':>10}{'bytes':>8}" * 2)
for m, k, n in SHAPES:
    a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((m, k), (k, n)))
    products = [measure_multiply(array, a, b) for array in arrays]
    assert all(np.array_equal(product.d, a.astype(int) @ b) for product in products)
    figures = "".join(f"{product.cycles:10,}{product.bytes_moved:8,}" for product in products)
    print(f"{f'{m} × {k} × {n}':12}{figures}")
