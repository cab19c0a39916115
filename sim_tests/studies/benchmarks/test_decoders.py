"""The benchmarks of a language model, with a small one in SmolLM2's place."""

import numpy as np
import pytest

from support.decoders import save_llama
from weftcore.studies.benchmarks import decoders


@pytest.mark.long
def test_the_figures_of_a_small_model(tmp_path, monkeypatch):
    save_llama(tmp_path, max_position_embeddings=2048)
    monkeypatch.setattr(decoders, "_MODEL", str(tmp_path))
    (int4, _, excess), (bf16, _) = decoders.token_int4(), decoders.token_bf16()
    cache = 129 * 128
    assert int4.details["weight_and_cache_bytes"] == 47104 * 4.5 / 8 + cache
    assert bf16.details["weight_and_cache_bytes"] == 47104 * 2 + cache
    shares = [int4, bf16, *decoders.late_token(), *decoders.prompt()]
    assert all(0.1 < figure.value < 1 for figure in shares)
    assert excess.value > 1
    distance, perplexity = decoders.accuracy()
    assert 0.1 < distance.value < 1
    assert perplexity.details["bf16"] == pytest.approx(perplexity.details["fp32"], rel=0.01)
    assert perplexity.value != 1
    table = np.reshape([figure.value for figure in decoders.formats()], (6, 3))
    assert len(set(table[:, 0])) == 6
    assert table[0, 1] > table[1:, 1].max()
