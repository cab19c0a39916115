"""A model of transformers as both sides of the check run it, and its capture on a GPU."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from weftcore.frontend.pretrained import load_eager
from weftcore.frontend.pytorch.exporting import explained
from weftcore.golden.spec.arrays import as_numpy
from weftcore.golden.spec.errors import Error
from weftcore.verification.gpu_check.eager import recorded
from weftcore.verification.gpu_check.gpu import NoGpu
from weftcore.verification.gpu_check.model_capture import (
    MODEL_TYPES,
    ModelCapture,
    OperatorResult,
    Prompt,
    digest,
    function_arguments,
)

# The rules that rest on the special-function unit, as PyTorch's users call them.
FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "exp": torch.exp,
    "rsqrt": torch.rsqrt,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "sigmoid": torch.sigmoid,
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
}
_DEVICE = "cuda"
_TOKENS = 8, 128


class Pretrained:
    """`name` is on the hub, or a folder. `dtype` is a key of `MODEL_TYPES`."""

    def __init__(self, name: str, dtype: str) -> None:
        self.name, self.dtype = name, dtype
        self.module = load_eager(name, MODEL_TYPES[dtype])
        if self.module.main_input_name != "input_ids":
            raise Error(f"{name} takes {self.module.main_input_name}, but the check feeds tokens")

    def weights(self) -> str:
        parameters = sorted(self.module.named_parameters(), key=lambda pair: pair[0])
        each = (digest(as_numpy(name, tensor.cpu())) for name, tensor in parameters)
        return hashlib.sha256("".join(each).encode()).hexdigest()

    def inputs(self, tokens: Sequence[int]) -> dict[str, Any]:
        vocabulary = self.module.get_input_embeddings().num_embeddings
        if not 0 < len(tokens) <= self._most_tokens:
            raise Error(f"{self.name} takes 1 to {self._most_tokens} tokens, not {len(tokens)}")
        if not 0 <= min(tokens) <= max(tokens) < vocabulary:
            raise Error(f"a prompt has tokens beyond the {vocabulary:,} of {self.name}")
        has_cache = "use_cache" in inspect.signature(self.module.forward).parameters
        ids = torch.tensor([tokens], device=self.module.device)
        return {"input_ids": ids} | ({"use_cache": False} if has_cache else {})

    def random_prompts(self, count: int, seed: int) -> list[list[int]]:
        random, (least, most) = np.random.default_rng(seed), np.minimum(_TOKENS, self._most_tokens)
        vocabulary = self.module.get_input_embeddings().num_embeddings
        lengths = random.integers(least, most, count, endpoint=True)
        return [random.integers(vocabulary, size=length).tolist() for length in lengths]

    @property
    def _most_tokens(self) -> int:
        return getattr(self.module.config, "max_position_embeddings", 2**31)


def gpu_name() -> str:
    """That of the first GPU that PyTorch shows."""
    if not torch.cuda.is_available():
        raise NoGpu(f"PyTorch {torch.__version__} finds no CUDA GPU")
    return torch.cuda.get_device_name()


def capture_on_gpu(model: Pretrained, prompts: Sequence[list[int]], seed: int) -> ModelCapture:
    software = (
        f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}, "
        f"transformers {transformers.__version__}"
    )
    capture = ModelCapture(gpu_name(), software, model.name, model.dtype, model.weights(), seed)
    with explained(f"PyTorch cannot run {model.name} on {capture.device}"):
        model.module.to(_DEVICE)
        capture.prompts = [_prompt(model, tokens) for tokens in prompts]
    for dtype in (MODEL_TYPES[model.dtype], "float32"):
        capture.functions += [_function(name, dtype) for name in FUNCTIONS]
    return capture


def _prompt(model: Pretrained, tokens: list[int]) -> Prompt:
    """The outputs are those of a plain call, which the recording cannot have disturbed."""
    run = partial(model.module, **model.inputs(tokens))
    with torch.no_grad():
        outputs = {name: x for name, x in run().items() if isinstance(x, torch.Tensor)}
    digests = {name: digest(as_numpy(name, x.cpu())) for name, x in outputs.items()}
    return Prompt(tokens, digests, recorded(run, model.module))


def _function(name: str, dtype: str) -> OperatorResult:
    arguments = function_arguments(dtype)
    patterns = torch.from_numpy(arguments.view(f"i{arguments.itemsize}"))
    x = patterns.view(getattr(torch, dtype)).to(_DEVICE)
    (result,) = recorded(lambda: FUNCTIONS[name](x))
    return result._replace(operator=name)
