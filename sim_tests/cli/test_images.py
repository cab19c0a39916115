"""A PNG or JPEG file reaches a model as the tensor that it declares."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.command_line import runner
from support.onnx_models import Net
from weftcore.cli.images import ImageOptions, read_image
from weftcore.frontend.boundary import Expected

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY, CHW = np.asarray(Image.fromarray(RGB).convert("L")), RGB.transpose(2, 0, 1)
RGBA = np.dstack([RGB, np.full((6, 8), 255, np.uint8)])


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch, capsys):
    run = runner(tmp_path, monkeypatch, capsys)
    Image.fromarray(RGB).save("a.png")
    return run


def read(path, *shape, dtype=np.uint8, **options):
    return read_image(path, Expected(np.dtype(dtype), shape or None), ImageOptions(**options))


def relu(*shape, dtype=np.float32):
    net = Net()
    x = net.input(*shape, dtype=dtype)
    return net.save(Path(), net.Relu(x) if dtype == np.float32 else net.Identity(x))[0]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 3, 6, 8), CHW[None]),
        ((1, 6, 8, 3), RGB[None]),
        (("n", 3, "h", "w"), CHW[None]),
        (("n", "h", "w", 3), RGB[None]),
        (("n", "c", "h", "w"), CHW[None]),
        (("n", "h", "w", "channels"), RGB[None]),
        ((), CHW[None]),
        (("n", 1, 6, 8), GREY[None, None]),
        ((1, 6, 8, 1), GREY[None, ..., None]),
        ((1, 6, 8, 4), RGBA[None]),
        ((3, 6, 8), CHW),
        ((6, 8, 3), RGB),
        (("n", 6, 8), GREY[None]),
        ((6, 8), GREY),
        (("n", 48), GREY.reshape(1, -1)),
        ((1, 48), GREY.reshape(1, -1)),
    ],
)
def test_the_layout_and_the_type_are_the_models(shape, expected):
    np.testing.assert_array_equal(read("a.png", *shape), expected, strict=True)
    floats = read("a.png", *shape, dtype=np.float32)
    np.testing.assert_array_equal(floats, expected / np.float32(255), strict=True)


@pytest.mark.parametrize("name", ["b.png", "b.JPG"])
def test_a_photo_stands_upright(name):
    upright = np.kron(np.uint8([[0, 80, 160], [240, 40, 120]]), np.ones((8, 8), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(name, exif=exif, quality=100)
    np.testing.assert_allclose(read(name, "h", "w").astype(int), upright, atol=1)


def test_what_is_transparent_is_white_unless_the_model_takes_alpha():
    pixels = np.uint8([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 0, 0, 51]]] * 2)
    Image.fromarray(pixels).save("b.png")
    assert read("b.png", "h", "w", 3)[0].tolist() == [[10, 20, 30], [255] * 3, [204] * 3]
    assert read("b.png", "h", "w", 4).tolist() == pixels.tolist()


def test_a_palette_gives_its_colours():
    image = Image.fromarray(np.uint8([[0, 1, 2]] * 2))
    image.putpalette([9, 8, 7, 200, 100, 50, 1, 2, 3])
    image.save("b.png", transparency=2)
    assert read("b.png", "h", "w", 3)[0].tolist() == [[9, 8, 7], [200, 100, 50], [255] * 3]


def test_16_bits_keep_their_range_and_their_precision():
    levels = np.uint16([[0, 1, 257 * 100, 65535]] * 2)
    Image.fromarray(levels).save("b.png")
    assert read("b.png", "h", "w", 3)[0].tolist() == [[n] * 3 for n in (0, 0, 100, 255)]
    assert np.allclose(read("b.png", 2, 4, dtype=np.float32), levels / 65535, atol=0)
    Image.fromarray(np.full((8, 8), 257 * 100, np.uint16)).save("b.png")
    assert read("b.png", 2, 2).tolist() == [[100] * 2] * 2


def test_another_size_is_scaled_and_cropped_or_stretched(capsys):
    stripes = np.kron(np.uint8([[0, 100, 100, 200]]), np.ones((20, 20), np.uint8))
    Image.fromarray(stripes).save("b.png")
    assert read("b.png", 5, 5).tolist() == [[100] * 5] * 5
    assert "80×20 pixels to the model's 5×5, and cropped" in capsys.readouterr().err
    assert read("b.png", 8, 8, resize="stretch")[0, [0, 3, 7]].tolist() == [0, 100, 200]


@pytest.mark.parametrize(
    "options",
    [
        "--mean 0.2,0.4,0.6 --std 0.2",
        "--mean '[0.2, 0.4, 0.6]' --deviation 0.2,0.2,0.2",
        "--mean 51,102,153 --std 51 --pixel-max 255",
    ],
)
def test_mean_and_deviation_reach_the_model(cli, options):
    line = f"run {relu(1, 3, 6, 8)} --input a.png --backend golden -o y.npy {options}"
    assert cli(line)[::2] == (0, "")
    expected = (CHW / 255 - np.reshape([0.2, 0.4, 0.6], (3, 1, 1))) / 0.2
    np.testing.assert_allclose(np.load("y.npy")[0], expected.clip(0), atol=1e-5)


@pytest.mark.parametrize(
    "line",
    [
        "run {} --check-only --input x=a.png",
        "run {} --estimate --input a.png --mean 0.5",
        "compile {} --input a.png -o folder",
        "sweep {} --input a.png --std 0.5 --vary latency=9 --estimate --jobs 1",
        "quantize {} --calibration . --mean 0.5 -o small.onnx",
    ],
)
def test_every_command_with_inputs_takes_an_image(cli, line):
    net = Net()
    path, _ = net.save(Path(), net.conv(net.input(1, 3, "h", "w"), 4, 3, 3, 3))
    status, _, error = cli(line.format(path))
    assert status == 0, error


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "words"),
    [
        ((1, 3, 6, 8), np.float32, "a.png --mean 123.7", "--pixel-max 255"),
        ((1, 3, 6, 8), np.float32, "a.png --std 255", "--pixel-max 255"),
        ((1, 3, 6, 8), np.float32, "a.png --std 1,0,1", "above 0"),
        ((1, 3, 6, 8), np.float32, "a.png --mean nan", "expected numbers"),
        ((1, 1, 6, 8), np.float32, "a.png --mean 0,0,0", "3 values, and the model takes 1"),
        ((1, 3, 6, 8), np.float32, "a.npy --mean 0", "--mean is for a PNG or JPEG file"),
        ((1, 3, 6, 8), np.uint8, "a.png --mean 0", "--mean is for floats"),
        ((1, 3, 6, 8), np.int8, "a.png", "int8, which cannot hold pixels"),
        ((1, 5, 6, 8), np.float32, "a.png", "not one image"),
        ((1, 100), np.float32, "a.png", "nor a row of these 8×6 pixels"),
        ((1, 3, 6, 8), np.float32, "cut.png", "cut.png: not an intact PNG or JPEG"),
        ((1, 3, 6, 8), np.float32, "text.jpg", "text.jpg: not an intact PNG or JPEG"),
        ((1, 3, 6, 8), np.float32, "none.png", "none.png: No such file"),
        ((1, 3, 6, 8), np.float32, "large.png", "at most 100 pixels"),
    ],
)
def test_a_refusal_names_its_cause(cli, monkeypatch, shape, dtype, options, words):
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:100])
    Path("text.jpg").write_text("<html>")
    Image.new("L", (11, 11)).save("large.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    status, _, error = cli(f"run {relu(*shape, dtype=dtype)} --backend golden --input {options}")
    assert (status, words in error) == (2, True), error
