"""Greedy generation: a run for the prompt, and then one run of one program for each token."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.optimisations import Optimisation
from weftcore.frontend.boundary import ImportedModel
from weftcore.frontend.decoder import CLEARING, IDS, LOGITS, POSITION, caches_of
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.runtime.joined_runs import joined_run
from weftcore.runtime.memory import DeviceMemory
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.resident_memory import ResidentMemory
from weftcore.runtime.run import Run

_Arrays = dict[str, NDArray[Any]]
# Runs a model on these inputs, and gives its outputs and its record.
Runner = Callable[[CompiledModel, _Arrays], tuple[_Arrays, Run]]


@dataclass(frozen=True)
class Generation:
    """What `Device.generate` gives: the new `tokens`, and the `logits` that each was chosen from.

    The logits are [tokens, vocabulary]. Each token has one of the `runs`, and the first is the
    prompt's.
    """

    tokens: list[int]
    logits: NDArray[Any] = field(repr=False)
    runs: list[Run] = field(repr=False)


class CompiledDecoder:
    """Two programs with one copy of the weights, and one cache. Either may be left out."""

    def __init__(
        self,
        prompt: ImportedModel | None,
        step: ImportedModel | None,
        config: Config,
        memory: DeviceMemory,
        optimisations: frozenset[Optimisation],
    ) -> None:
        caches = [caches_of(imported.graph) for imported in (step, prompt) if imported]
        if caches[0] != caches[-1]:
            raise Error("the model stores other keys and values for a prompt than for one token")
        self._resident = resident = ResidentMemory(memory, caches[0])
        # The step first: a long prompt's results can share what memory is left.
        self.step, self.prompt = (
            imported and CompiledModel(imported, config, memory, optimisations, resident=resident)
            for imported in (step, prompt)
        )

    @property
    def cache(self) -> _Arrays:
        """In place, in device memory."""
        return self._resident.arrays()

    def generate(
        self, ids: NDArray[Any], count: int, run: Runner
    ) -> Iterator[tuple[int, NDArray[Any], Run]]:
        """Each new token with its logits and its run."""
        # A hidden place has a weight of 0, which would not hide an earlier NaN.
        for array in self.cache.values():
            array[...] = 0
        outputs, record = self._run_prompt(ids, run)
        for position in range(len(ids), len(ids) + count):
            logits = outputs[LOGITS].ravel()
            token = _greatest(logits, position)
            yield token, logits, record
            if position + 1 < len(ids) + count:
                outputs, record = self._run_step(token, position, run)

    def _run_prompt(self, ids: NDArray[Any], run: Runner) -> tuple[_Arrays, Run]:
        if self.prompt is not None:
            return run(self.prompt, {IDS: ids[None]} | self.cache)
        before = [self._run_step(token, place, run)[1] for place, token in enumerate(ids[:-1])]
        outputs, last = self._run_step(ids[-1], len(ids) - 1, run)
        return outputs, replace(joined_run([*before, last]), host_work=[*last.host_work, CLEARING])

    def _run_step(self, token: int, position: int, run: Runner) -> tuple[_Arrays, Run]:
        assert self.step is not None
        return run(self.step, step_inputs(token, position) | self.cache)


def step_inputs(token: int, position: int) -> _Arrays:
    return {IDS: np.array([[token]], np.int64), POSITION: np.array(position, np.int32)}


def _greatest(logits: NDArray[Any], position: int) -> int:
    """The first of equal ones."""
    scores = logits.astype(np.float32)
    if not np.isfinite(scores.max()):
        raise Error(
            f"the logits for position {position} hold {scores.max()}, so no token is the "
            "likeliest: if the model overflows fp16, use the precision bf16"
        )
    return int(scores.argmax())
