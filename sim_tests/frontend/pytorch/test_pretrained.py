"""Pretrained encoders, whole, against PyTorch in float32. `-s` prints the errors."""

import numpy as np
import pytest

import weftcore as wc

pytestmark = pytest.mark.long


def errors(model, inputs, output):
    """Both outputs, and the norm of their difference as a share of PyTorch's."""
    import torch

    found = wc.Device("hopper", "golden").run(model, inputs)[output]
    with torch.no_grad():
        right = model(**inputs)[output].numpy()
    error = np.linalg.norm(found - right) / np.linalg.norm(right)
    print(f"\n{type(model).__name__}: error {error:.2e}, at most {abs(found - right).max():.2e}")
    return found, right, error


def test_whisper_tinys_encoder():
    import transformers

    name, rate = "openai/whisper-tiny", 16_000
    seconds = np.arange(30 * rate) / rate
    # A tone that rises and swells, in noise.
    sound = np.sin(2 * np.pi * (100 + 40 * seconds) * seconds) * np.sin(3 * seconds) ** 2
    sound += np.random.default_rng(0).normal(0, 0.02, sound.shape)
    features = transformers.WhisperFeatureExtractor.from_pretrained(name)
    inputs = features(0.3 * sound, sampling_rate=rate, return_tensors="pt")
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    found, _, error = errors(encoder, inputs, "last_hidden_state")
    assert found.shape == (1, 1500, 384)
    assert error < 5e-3


def test_vit_b16():
    import skimage
    import torch
    import transformers

    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    cat = 2 * skimage.transform.resize(skimage.data.chelsea(), (224, 224)) - 1
    pixels = torch.tensor(cat, dtype=torch.float32).permute(2, 0, 1)[None]
    found, right, error = errors(model, {"pixel_values": pixels}, "logits")
    assert error < 5e-3
    assert (found.argsort()[0, -5:] == right.argsort()[0, -5:]).all()
    assert "cat" in model.config.id2label[int(found.argmax())]
