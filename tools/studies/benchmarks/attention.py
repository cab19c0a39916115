"""One head of attention whose keys and values are larger than the scratchpad."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np

from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder
from weftcore.compiler.network import compile_graph
from weftcore.compiler.ops.attention import Attention
from weftcore.golden.spec.config import Config
from weftcore.studies.benchmarks.figure import Figure
from weftcore.studies.benchmarks.operators import utilization
from weftcore.studies.benchmarks.workloads import best_time, cycles_of, random, run_operator

_TOKENS, _DEPTH, _TYPE = 1500, 64, ml_dtypes.bfloat16
_LLM = Config.preset("llm")


def long_head() -> Iterator[Figure]:
    operands = random((3, _TOKENS, _DEPTH), np.float32).astype(_TYPE)
    whole, causal = (run_operator(_LLM, "attention", *operands, causal=x) for x in (False, True))
    yield utilization("Attention, 1,500 × 1,500 × 64, BF16", whole, 0.75)
    yield Figure("Bytes read, over those of q, k and v", whole.bytes_read / operands.nbytes, "×")
    yield Figure("With a causal mask: share of the cycles", cycles_of(causal) / cycles_of(whole))
    ratio = _seconds_to_compile(4 * _TOKENS) / _seconds_to_compile(_TOKENS)
    # Linear, with a tenth more for the clock's noise.
    yield Figure("Four times the queries: time to compile", ratio, "×", target=4.4, is_limit=True)


def _seconds_to_compile(queries: int) -> float:
    build, shapes = Builder(), {"q": (queries, _DEPTH)} | dict.fromkeys("kv", (_TOKENS, _DEPTH))
    y = build.emit(Attention, [build.input(name, shape, _TYPE) for name, shape in shapes.items()])
    build.graph.outputs.append(y.name)
    views = {x: View.dense(place << 24, shapes[x], _TYPE) for place, x in enumerate(shapes)}

    def compile() -> bytes:
        return compile_graph(build.graph, _LLM, views, lambda _: len(views) << 24).program.words

    return best_time(compile)[0]
