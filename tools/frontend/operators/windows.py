"""The window of a convolution or a pooling, from ONNX's attributes."""

from collections.abc import Sequence
from dataclasses import dataclass

from weftcore.compiler.ir import Shape
from weftcore.frontend.node import Node
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.window import Padding, Pair, Window


@dataclass(frozen=True)
class Sliding:
    """A 1-D signal slides as an image of height 1.

    The window's padding includes what `ceil_mode` adds, and `stated_padding` does not.
    """

    window: Window
    stated_padding: Padding
    image: Shape
    output: Pair
    rank: int

    def result(self, channels: int) -> Shape:
        return self.image[0], channels, *self.output

    def onnx_result(self, channels: int) -> Shape:
        return self.image[0], channels, *self.output[-self.rank :]


def sliding(node: Node, shape: Shape, kernel: Sequence[int]) -> Sliding:
    rank = len(shape) - 2
    if rank not in (1, 2):
        raise Error(f"its input of shape {list(shape)} has no axis for a window to slide along")

    def pair(name: str, given: Sequence[int] | None, default: int) -> tuple[int, ...]:
        if given and len(given) != rank:
            raise Error(f"its {name} does not fit an input of shape {list(shape)}")
        return (default, default, *(given or ()))[-2:]

    pads = node.get("pads", ())
    size = pair("input", shape[2:], 1)
    window = Window.of(
        pair("kernel_shape", kernel, 1),
        pair("strides", node.get("strides"), 1),
        tuple(zip(pair("pads", pads[:rank], 0), pair("pads", pads[rank:], 0), strict=True)),
        pair("dilations", node.get("dilations"), 1),
    )
    (rows, stated_rows), (columns, stated_columns) = (
        _padding(node, window, axis, size[axis]) for axis in (0, 1)
    )
    window = Window(window.kernel, window.stride, (rows, columns), window.dilation)
    image = (*shape[:2], *size)
    return Sliding(window, (stated_rows, stated_columns), image, window.output_size(*size), rank)


def pool_sliding(node: Node, shape: Shape) -> Sliding:
    """For SAME, ONNX Runtime's pooling forgets the dilation, and lets the padding be negative."""
    slide, mode = sliding(node, shape, node.attributes["kernel_shape"]), auto_pad(node)
    if mode.startswith("SAME"):
        window = slide.window
        for axis, size in enumerate(slide.image[2:]):
            unread = (size - 1) % window.stride[axis] + 1 - window.kernel[axis]
            if window.span(axis) > window.kernel[axis] or unread > 1 + (mode == "SAME_LOWER"):
                raise Error(
                    f"with auto_pad {mode}, ONNX and ONNX Runtime place its windows differently: "
                    "state its pads"
                )
    return slide


def auto_pad(node: Node) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"


def check_kernel_shape(node: Node, weights: Shape) -> None:
    if (stated := node.get("kernel_shape")) and tuple(stated) != weights[2:]:
        raise Error(f"its kernel_shape {list(stated)} does not fit weights of {list(weights)}")


def check_filters(node: Node, image: Shape, weights: Shape) -> None:
    groups = node.get("group", 1)
    if len(weights) != len(image) or image[1] != weights[1] * groups or weights[0] % groups:
        raise Error(
            f"weights of shape {list(weights)} in {groups} groups do not fit "
            f"an input of shape {list(image)}"
        )
    check_kernel_shape(node, weights)


def split_depth(node: Node, shape: Shape) -> tuple[Node, Node]:
    """The node for the first spatial axis, as the height of an image, and that for the others."""
    rank = len(shape) - 2
    deep: dict[str, list[int]] = {}
    flat: dict[str, list[int]] = {}
    for name in ("kernel_shape", "strides", "dilations", "pads"):
        if not (given := list(node.get(name, ()))):
            continue
        if len(given) != rank * (2 if name == "pads" else 1):
            raise Error(f"its {name} does not fit an input of shape {list(shape)}")
        deep[name] = [n for first in given[::rank] for n in (first, int(name != "pads"))]
        flat[name] = [n for place, n in enumerate(given) if place % rank]
    return node.with_attributes(**deep), node.with_attributes(**flat)


def _padding(node: Node, window: Window, axis: int, size: int) -> tuple[Pair, Pair]:
    """Before and after one axis: all the padding, and the stated part of it."""
    stride, span = window.stride[axis], window.span(axis)
    match mode := auto_pad(node):
        case "NOTSET":
            before, after = window.padding[axis]
        case "VALID":
            before, after = 0, 0
        case _:
            total = max((size - 1) // stride * stride + span - size, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
    if not node.get("ceil_mode"):
        return (before, after), (before, after)
    last_start = max(-((span - before - size - after) // stride), 0) * stride
    # No window starts in the padding at the end.
    last_start = min(last_start, (before + size - 1) // stride * stride)
    needed = max(last_start + span - before - size, 0)
    return (before, needed), (before, min(after, needed))
