"""A PNG or JPEG file as the tensor that a model declares."""

import argparse
import sys
import warnings
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps

from weftcore.cli.options import flag
from weftcore.compiler.ir import Array
from weftcore.errors import naming
from weftcore.frontend.boundary import Expected
from weftcore.golden.spec.errors import Error
from weftcore.text import printable

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")

# Pillow's mode for each number of channels, the likeliest first.
_MODES = {3: "RGB", 1: "L", 4: "RGBA"}
# The meanings that a tensor's axes may have, by its rank. P runs over all pixels of a grey image.
_AXES = {4: ("NCHW", "NHWC"), 3: ("NHW", "CHW", "HWC"), 2: ("HW", "NP")}
_WHITE, _WHITE_OF_16_BITS = 255, 65535
# Beyond this many times the pixels' range, a deviation was meant for another range.
_MOST_DEVIATION = 10


@dataclass(frozen=True)
class ImageOptions:
    """The options of `add_image_options`. None stands for one that was not given."""

    mean: list[float] | None = None
    std: list[float] | None = None
    pixel_max: float | None = None
    resize: str | None = None

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> Self:
        return cls(**{field.name: getattr(arguments, field.name) for field in fields(cls)})

    @property
    def given(self) -> list[str]:
        return [flag(name) for name, value in vars(self).items() if value is not None]

    def normalised(self, levels: Array) -> Array:
        """`levels` go from 0 to 1, with the channels last."""
        white, mean, std = self.pixel_max or 1, self.mean or [0], self.std or [1]
        for option, values, most in (("--mean", mean, 1), ("--std", std, _MOST_DEVIATION)):
            if len(values) not in (1, channels := levels.shape[-1]):
                raise Error(f"{option} has {len(values)} values, and the model takes {channels}")
            if self.pixel_max is None and max(values) > most:
                raise Error(
                    f"{option} {max(values):g} is too large for pixels from 0 to 1: "
                    "--pixel-max 255 counts them from 0 to 255"
                )
        return (levels * np.float32(white) - np.array(mean, np.float32)) / np.array(std, np.float32)


class _Layout(NamedTuple):
    axes: str
    channels: int
    size: tuple[int, int]  # As in Pillow, the width comes first.


def is_image(path: str | Path) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def read_image(path: str, kind: Expected, options: ImageOptions) -> Array:
    with naming(path):
        image = _decoded(path)
        layout = _layout(kind, image.size)
        if image.has_transparency_data and layout.channels < 4:
            image = _on_white(image)
        if not _has_16_bits(image):
            image = image.convert(_MODES[layout.channels])
        if image.size != layout.size:
            image = _resized(image, layout.size, options.resize or "crop", path)
        return _laid_out(_values(image, layout.channels, kind.dtype, options), layout.axes)


def _decoded(path: str) -> Image.Image:
    """Upright, as a viewer shows it."""
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path, formats=["PNG", "JPEG"]) as image,
        ):
            return ImageOps.exif_transpose(image)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
        raise Error(f"an image may have at most {Image.MAX_IMAGE_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None)
        raise Error(cause or f"not an intact PNG or JPEG file ({error})") from error


def _layout(kind: Expected, size: tuple[int, int]) -> _Layout:
    """Channels come first, as in ONNX's operators, unless the shape speaks for another order."""
    shape = ("?",) * 4 if kind.shape is None else kind.shape
    found: list[tuple[tuple[bool, bool, int], _Layout]] = []
    for axes in _AXES.get(len(shape), ()):
        named = dict(zip(axes, shape, strict=True))
        fixed = {axis: n for axis, n in named.items() if isinstance(n, int)}
        channels, pixels = fixed.get("C", 3) if "C" in axes else 1, size[0] * size[1]
        own = (fixed.get("W", size[0]), fixed.get("H", size[1]))
        # A row of features is no image of one line, whatever its batch is called.
        is_row = axes == "HW" and own != size and (own[1] == 1 or fixed.keys() == {"W"})
        is_other = fixed.get("N", 1) != 1 or fixed.get("P", pixels) != pixels
        if channels in _MODES and min(own) > 0 and not (is_row or is_other):
            has_channels = "C" in fixed or "channel" in str(named.get("C")).lower()
            doubts = (not has_channels, own != size, has_channels * list(_MODES).index(channels))
            found.append((doubts, _Layout(axes, channels, own)))
    if not found:
        raise Error(
            f"the model takes {kind}, which is not one image of 1, 3 or 4 channels, "
            f"nor a row of these {size[0]}×{size[1]} pixels: give it a .npy file"
        )
    return min(found, key=lambda candidate: candidate[0])[1]


def _has_16_bits(image: Image.Image) -> bool:
    """Only grey ones do. Pillow's `convert` would clip their levels at 255."""
    return image.mode.startswith("I")


def _on_white(image: Image.Image) -> Image.Image:
    if _has_16_bits(image):
        levels = np.array(image)
        levels[levels == image.info["transparency"]] = _WHITE_OF_16_BITS
        return Image.fromarray(levels)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _resized(image: Image.Image, size: tuple[int, int], how: str, path: str) -> Image.Image:
    sizes = "{}×{} pixels to the model's {}×{}".format(*image.size, *size)
    is_cropped = how == "crop" and image.width * size[1] != image.height * size[0]
    cropping = ", and cropped about its centre" * is_cropped
    print(printable(f"weftcore: {path} is scaled from {sizes}{cropping}"), file=sys.stderr)
    image = image.convert("I") if _has_16_bits(image) else image
    if is_cropped:
        return ImageOps.fit(image, size, Image.Resampling.BILINEAR)
    return image.resize(size, Image.Resampling.BILINEAR)


def _values(
    image: Image.Image, channels: int, dtype: np.dtype[Any], options: ImageOptions
) -> Array:
    """With the channels last."""
    white = _WHITE_OF_16_BITS if _has_16_bits(image) else _WHITE
    levels = np.atleast_3d(np.asarray(image, np.float32) / white)
    if levels.shape[-1] < channels:
        levels = np.dstack([levels] * 3 + [np.ones_like(levels)] * (channels - 3))
    if "float" in dtype.name:
        return options.normalised(levels).astype(dtype)
    if not np.can_cast(np.uint8, dtype):
        raise Error(f"the model takes {dtype}, which cannot hold pixels: give it a .npy file")
    if unfit := [option for option in options.given if option != "--resize"]:
        raise Error(f"{unfit[0]} is for floats, and the model takes pixels as they are, in {dtype}")
    return np.rint(levels * _WHITE).astype(dtype)


def _laid_out(values: Array, axes: str) -> Array:
    if axes == "NP":
        return values.reshape(1, -1)
    # The axes that the model lacks have one element.
    order = [*(axis for axis in "NHWC" if axis not in axes), *axes]
    moved = values[None].transpose(["NHWC".index(axis) for axis in order])
    return np.ascontiguousarray(moved.reshape(moved.shape[-len(axes) :]))
