"""Runs eager PyTorch, and records each operator's result and the GPU kernels behind it."""

import contextlib
import os
import warnings
from collections.abc import Callable, Generator, Mapping
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from weftcore.golden.spec.arrays import as_numpy
from weftcore.verification.gpu_check.model_capture import OperatorResult

_LABEL = "weftcore operator "


def profiling(*more: ProfilerActivity) -> profile:
    """A profiler of the GPU's kernels that prints nothing, as it otherwise does for each run."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    activities = {ProfilerActivity.CUDA, *more} & torch.profiler.supported_activities()
    warnings.filterwarnings("ignore", ".*Profiler clears events")
    return profile(activities=activities)


def recorded(
    run: Callable[[], object], model: torch.nn.Module | None = None
) -> list[OperatorResult]:
    """The float results of the operators that `run` calls, each with its module in `model`.

    Inference mode shows an operator such as `linear` whole, as PyTorch's export does.
    """
    recorder = _Recorder()
    with profiling(ProfilerActivity.CPU) as profiler, torch.inference_mode():
        with recorder.following(model), recorder:
            run()
    kernels = {
        int(event.name.removeprefix(_LABEL)): _kernels(event)
        for event in profiler.events() or ()
        if event.name.startswith(_LABEL) and event.device_type.name == "CPU"
    }
    return [result._replace(kernels=kernels[call]) for call, result in recorder.results.items()]


def _kernels(event: Any) -> tuple[str, ...]:
    own = (kernel.name for kernel in event.kernels if not kernel.name.startswith(_LABEL))
    return (*own, *(name for child in event.cpu_children for name in _kernels(child)))


class _Recorder(TorchDispatchMode):
    """`results` by the number of the call. A view computes nothing, and has none."""

    def __init__(self) -> None:
        super().__init__()
        self.results: dict[int, OperatorResult] = {}
        self._calls, self._paths = 0, [""]

    @contextlib.contextmanager
    def following(self, model: torch.nn.Module | None) -> Generator[None]:
        def leave(*_: object) -> None:
            self._paths.pop()

        with contextlib.ExitStack() as hooks:
            for path, module in model.named_modules() if model is not None else ():
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda *_, path=path: self._paths.append(path))
                )
                hooks.enter_context(module.register_forward_hook(leave))
            yield

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        self._calls += 1
        with record_function(f"{_LABEL}{self._calls}"):
            result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            operands = (x for x in tree_leaves(args) if isinstance(x, torch.Tensor))
            if func._schema.is_mutable or _storage(result) not in map(_storage, operands):
                operator = str(func.overloadpacket)
                array = as_numpy(operator, result.cpu())
                self.results[self._calls] = OperatorResult.of(self._paths[-1], operator, array)
        return result


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
