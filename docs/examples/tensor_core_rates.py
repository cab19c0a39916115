"""The rate of each format of a preset, by the RTL's cycle counter on a square product."""

import argparse

import numpy as np

import weftcore as wc
from weftcore.golden.spec.formats import FORMATS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", nargs="?", default="hopper", help="a preset or a TOML file")
parser.add_argument("formats", nargs="*", help="such as fp16 or sparse_int8 (default: all)")
parser.add_argument("--side", type=int, default=512, help="M, K and N (default: 512)")
arguments = parser.parse_args()

config, side = wc.Config.resolve(arguments.config), arguments.side
dense = [name for name in config.plain_formats if name != "fp64"]
names = arguments.formats or dense + [f"sparse_{name}" for name in dense if config.sparsity]
device, random = wc.Device(config), np.random.default_rng(0)

print(f"{'format':12} {'cycles':>10} {'MACs/clock':>10} {'utilization':>11}")
for name in names:
    dtype = FORMATS[name.removeprefix("sparse_")].dtype
    a, b = (2 * random.standard_normal((2, side, side))).clip(-7, 7).astype(dtype)
    a = wc.Sparse24.prune(a) if name.startswith("sparse_") else a
    d, run = device.matmul(a, b), device.last_run
    assert d.tobytes() == wc.golden.matmul(a, b, gpu=config.gpu).tobytes()
    assert run is not None
    assert run.cycles is not None
    rate = run.macs / run.cycles
    print(f"{name:12} {run.cycles:10,} {rate:10.1f} {run.utilization:11.1%}", flush=True)
