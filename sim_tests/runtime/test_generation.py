"""`Device.generate`, on a decoder that needs no PyTorch."""

import numpy as np
import pytest

import weftcore as wc
from support.decoders import VOCABULARY, ToyDecoder
from weftcore.frontend.decoder import Settings
from weftcore.reports.errors import relative_error
from weftcore.reports.generation import TextPrinter
from weftcore.runtime.generation import step_inputs
from weftcore.runtime.model_device import ModelDevice

LLM = wc.Config.preset("llm")


def placed(device, tokens, context=40, **options):
    decoder = ToyDecoder()
    settings = Settings.of(decoder, device.config, context, **options)
    return device.place_decoder(decoder, settings, tokens, has_steps=True)


@pytest.mark.parametrize("seed", range(6))
def test_the_cache_gives_the_logits_of_the_whole_text(seed):
    rng = np.random.default_rng(seed)
    decoder, count = ToyDecoder(window=[None, 3, 20][seed % 3]), int(rng.integers(2, 6))
    prompt = rng.integers(VOCABULARY, size=rng.choice([1, 2, 15, 16, 31, 62]))
    context = len(prompt) + count - 1 + rng.choice([0, 1, 30])
    device = wc.Device(LLM.replace(cores=1 + seed % 2), "golden")
    text = device.generate(decoder, prompt, count, context)

    whole = [*prompt, *text.tokens[:-1]]
    assert relative_error(text.logits, decoder.logits(whole)[-count:]) < 8 * np.finfo("f2").eps
    assert text.tokens == text.logits.argmax(-1).tolist()
    # The same operators, with the text as one prompt.
    at_once = device.generate(decoder, whole, 1, context)
    np.testing.assert_array_equal(text.logits[-1], at_once.logits[0])


def test_one_unchanged_program_serves_every_step():
    device = wc.Device(LLM, "golden")
    prompt, *steps = device.generate(ToyDecoder(), [3, 1, 4], 4).runs
    assert len(steps) == 3
    assert steps[-1] is device.last_run
    assert (
        {run.program.words for run in steps} == {steps[0].program.words} != {prompt.program.words}
    )
    assert "cleared the cache before the prompt" in prompt.host_work
    assert "chose the greatest logit" in steps[0].host_work


def test_the_programs_share_their_weights_and_give_their_memory_back():
    device = ModelDevice(LLM, "golden")

    def used(tokens):
        compiled = placed(device, tokens)
        return device._memory.allocator.used_bytes, compiled

    alone, both = used(0)[0], used(1)[0]
    assert both - alone < ToyDecoder().layers.nbytes / 2
    assert device._memory.allocator.used_bytes == 0


def test_what_the_memory_held_before_does_not_count():
    expected = wc.Device(LLM, "golden").generate(ToyDecoder(), [7, 8], 3).logits
    device = wc.Device(LLM, "golden", wc.MemoryModel(size=1 << 22))
    device._memory.contents[:] = 0xFF
    np.testing.assert_array_equal(device.generate(ToyDecoder(), [7, 8], 3).logits, expected)


def test_a_store_to_another_place_of_the_cache_is_a_difference():
    class Faulty(ModelDevice):
        def _simulate(self, *job):
            outcome = super()._simulate(*job)
            compiled.cache["cache v1"][0, 1, 30, 2] += 1
            return outcome

    device = Faulty(LLM, "golden")
    compiled = placed(device, 0)
    _, comparison = device.run_checked(compiled.step, step_inputs(5, 3) | compiled.cache)
    assert comparison.difference.startswith("cache v1 updated[0, 1, 30, 2] is 1.0 on the device")


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "the prompt is empty"),
        ("Hello", {}, "the prompt must be token ids"),
        ([1.0], {}, "the prompt must be token ids"),
        ([[1], [2, 3]], {}, "the prompt must be token ids"),
        ([[1], [2]], {}, r"one row of token ids, not of shape \[2, 1\]"),
        ([1, 50], {}, "holds the id 50, and the model's ids go from 0 to 49"),
        ([-1], {}, "holds the id -1"),
        ([1] * 9, {"context": 8}, "a prompt of 9 tokens is beyond the context of 8"),
        ([1] * 97, {}, "beyond the model's own context of 96"),
        ([1] * 6, {"context": 8, "max_new_tokens": 4}, "4 new ones, which needs 9 positions"),
        ([1], {"max_new_tokens": 0}, "max_new_tokens must be at least 1"),
        ([1], {"context": 0}, "context must be from 1"),
        ([1], {"weights": "int3"}, "weights must be int4 or int8"),
        ([1], {"precision": "tf32"}, "precision must be fp16 or bf16, not tf32"),
    ],
)
def test_a_bad_request_is_refused(prompt, options, message):
    with pytest.raises(wc.Error, match=message):
        wc.Device(LLM, "golden").generate(ToyDecoder(), prompt, **options)


def test_other_models_and_devices_are_refused():
    with pytest.raises(wc.Error, match="int is no decoder"):
        wc.Device(LLM, "golden").generate(3, [1])
    with pytest.raises(wc.Error, match="take the preset 'llm'"):
        wc.Device("int8", "golden").generate(ToyDecoder(), [1])


def test_text_is_printed_in_whole_and_harmless_characters(capsys):
    printer, printed = TextPrinter(), []
    for text in ("a\ufffd", "aé", "aé\x1b[2J\r\n\t\ufffd"):
        printer.show(text)
        printed.append(capsys.readouterr().out)
    printer.finish()
    assert [*printed, capsys.readouterr().out] == ["a", "é", "\\x1b[2J\\r\n\t", "\ufffd\n"]
