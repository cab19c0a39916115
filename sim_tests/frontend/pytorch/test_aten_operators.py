"""Random calls of PyTorch's operators against PyTorch."""

import numpy as np
import pytest

import weftcore as wc
from weftcore.frontend.pytorch.arguments import named_outputs
from weftcore.golden.spec.arrays import as_numpy

KINDS = [
    "arithmetic",
    "activations",
    "integers and truth values",
    "reductions",
    "windows",
    "matmuls",
    "moves",
    "look-ups",
    "decomposed by PyTorch",
]
# As shares of a result and of the largest one. The 16-bit types may be off by a rounding or two.
TOLERANCES = {"float32": (2e-5, 2e-6), "bfloat16": (2**-7, 2**-8), "float16": (2**-10, 2**-11)}
# Attention rounds its weights to the format of its second matmul.
TF32_WEIGHTS = (0, 2**-10)


def check(kind, seed, dtype, is_core=False):
    import torch

    from support.torch_operators import CALLS, Calls

    assert list(CALLS) == KINDS
    module = Calls(CALLS[kind], seed, getattr(torch, dtype))
    source = (
        torch.export.export(module, (), module.inputs).run_decompositions() if is_core else module
    )
    device = wc.Device("hopper", "golden")
    model = device.compile(source, module.inputs)
    found, wrong = device.run(model, module.inputs), {}
    expected = {name: as_numpy(name, x) for name, x in named_outputs(module.expected).items()}
    assert list(found) == list(expected)
    for name, right in expected.items():
        assert (found[name].shape, found[name].dtype) == (right.shape, right.dtype), name
        own, of_peak = TOLERANCES[dtype] if "float" in right.dtype.name else (0, 0)
        if (name, dtype) == ("attention", "float32"):
            own, of_peak = TF32_WEIGHTS
        ours, right = found[name].astype(float), right.astype(float)
        if not np.allclose(ours, right, own, of_peak * abs(right).max()):
            wrong[name] = float(abs(ours - right).max())
    assert not wrong
    assert model.compare_with_golden().matches


@pytest.mark.thorough
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seed", "dtype"), [(0, "float32"), (1, "bfloat16")])
def test_calls_agree_with_pytorch(kind, seed, dtype):
    check(kind, seed, dtype)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(2, 14))
def test_more_calls_and_core_aten(kind, seed):
    check(kind, seed, list(TOLERANCES)[seed % 3], is_core=seed % 2 == 0)
