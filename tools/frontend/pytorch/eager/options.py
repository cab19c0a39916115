"""What `match_gpu` cannot be combined with."""

from typing import Any

from weftcore.compiler.passes.weights import WeightQuantizer
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.eager.rules import MEASURED, no_rule

USE_EAGER = 'load the model with attn_implementation="eager"'


def check(config: Config | None, quantizer: WeightQuantizer | None) -> None:
    if config is not None and config.gpu != MEASURED.profile:
        what = (
            f"the profile {str(config.gpu)!r}" if config.gpu else f"{config}, which has no MMA unit"
        )
        raise no_rule(what, f"its rules are those of {MEASURED}, so take the preset 'llm'")
    if quantizer is not None:
        raise no_rule("quantized weights", "leave out --weights (weights= in Python)")


def check_precision(asked: str | None, used: str) -> None:
    if asked is not None and asked.lower() != used:
        raise no_rule(f"the precision {asked}", f"the model's own matmuls are in {used}")


def check_decoder(config: Any, context: int) -> None:
    """For a configuration of transformers."""
    if (attention := config._attn_implementation) != "eager":
        raise no_rule(f"the attention {attention!r}", USE_EAGER)
    window, kinds = getattr(config, "sliding_window", None), getattr(config, "layer_types", None)
    if window and window < context and (kinds is None or "sliding_attention" in kinds):
        raise no_rule(
            f"a context of {context:,} with a sliding window of {window:,}",
            f"PyTorch's cache then moves its keys, so take a context of at most {window:,}",
        )
