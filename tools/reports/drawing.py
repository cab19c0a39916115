"""From a function that draws with matplotlib to the bytes of an image."""

import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "weftcore",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
# Without a date, the same figure gives the same file.
_METADATA: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def image_bytes(
    draw: Callable[[], Figure], form: str, dpi: int, style: Mapping[str, Any] | None = None
) -> bytes:
    """`form` is svg, png or pdf. The user's matplotlibrc has no say, as it may turn TeX on."""
    styles = ["default", {**_STYLE, **(style or {})}]
    with matplotlib.style.context(styles), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        file = io.BytesIO()
        draw().savefig(file, format=form, dpi=dpi, metadata=_METADATA.get(form))
    return file.getvalue()
