"""What eager PyTorch gave on an H100: the full files in WEFTCORE_VECTORS, or the committed cut."""

import json
from functools import cache
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import weftcore as wc
from support.silicon import CUT, FULL
from weftcore.golden import eager
from weftcore.golden.spec.arrays import as_numpy
from weftcore.golden.spec.eager.rules import RULES


class Case(NamedTuple):
    rule: str
    x: np.ndarray
    y: np.ndarray


@cache
def capture(name):
    return dict(np.load((FULL or CUT) / "h100_networks" / f"{name}.npz"))


@cache
def operator_cases():
    """By their names in the file. The cut has `silu` for every fourth pattern."""
    arrays, cases = capture("operators"), {}
    for name in (key.removesuffix("_x") for key in arrays if key.endswith("_x")):
        x, y = (arrays[f"{name}_{side}"] for side in "xy")
        x, y = x.view(bfloat16 if x.itemsize == 2 else np.float32), y.view(np.float32)
        cases[name] = Case(name.partition("_")[0], x, y.reshape(*x.shape[:-1], -1))
    for name, dtype in ("silu_bf16", bfloat16), ("silu_fp16", np.float16):
        x = np.arange(0, 2**16, 2**16 // len(arrays[name])).astype(np.uint16)
        cases[name] = Case("silu", x.view(dtype), arrays[name].view(dtype))
    return cases


def differing(y, expected):
    """How many elements differ in any bit."""
    assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
    return int((y.view(f"u{y.itemsize}") != expected.view(f"u{y.itemsize}")).sum())


def small_llama():
    import torch
    import transformers

    arrays = capture("llama_bf16")
    config = transformers.LlamaConfig(**json.loads(str(arrays["config"])))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    weights = {name: arrays[name].view(np.int16) for name in model.state_dict()}
    model.load_state_dict({k: torch.from_numpy(x).view(torch.bfloat16) for k, x in weights.items()})
    return model.eval()


def hidden_states(results):
    return np.concatenate([y for name, y in results.items() if name.startswith("hidden_states")])


def module_of(forward):
    import torch

    return type("Custom", (torch.nn.Module,), {"forward": forward})()


def by_the_rules():
    """A mode in which PyTorch's own eager run takes each float result from the golden rules.

    It shares nothing with the import, which sees other operators, folds constants and fuses.
    """
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    from weftcore.frontend.pytorch.tensors import as_torch, dtype_of

    def result(name, dtype, x, /, *rest, **keywords):
        def rule(name, *operands, **constants):
            return eager.apply(name, *operands, dtype=dtype, **constants)

        match name:
            case "mm" | "bmm" if dtype == np.float32:
                return rule("outer", x, *rest)
            case "mm" | "bmm":
                return wc.golden.matmul(x, *rest, out_dtype=dtype, gpu="hopper")
            case "addmm":
                return wc.golden.linear(rest[0], rest[1].T, x, out_dtype=dtype, gpu="hopper")
            case "div" if isinstance(rest[0], int | float):
                return rule("div_by_number", x, divisor=rest[0])
            case "add" | "sub" | "mul" | "div":
                return rule(name, *(np.float32(y) for y in (x, *rest)))
            case "pow":
                return rule(f"pow_{rest[0]:g}", x)
            case "gelu" if keywords:
                return rule("gelu_tanh", x)
            case "native_layer_norm":
                return rule("layer_norm", x, *rest[1:3], epsilon=rest[3])
        return rule(name, x) if name in RULES else None

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            own = operator(*arguments, **(keywords or {}))
            y = own[0] if isinstance(own, tuple) else own
            if isinstance(y, torch.Tensor) and y.is_floating_point() and y.numel():
                arrays = [as_numpy("x", x) if torch.is_tensor(x) else x for x in arguments]
                name = operator.overloadpacket.__name__.lstrip("_")
                if (z := result(name, dtype_of(y), *arrays, **keywords or {})) is not None:
                    y.copy_(as_torch(np.asarray(z)).reshape(y.shape))
            return own

    return Mode()
