"""How PyTorch lays out an operator's arguments, on which its choice of a kernel depends."""

import torch
from torch import fx

from weftcore.frontend.pytorch.node import AtenNode


def layout_of(node: AtenNode, place: int) -> torch.Tensor:
    """A tensor with no data, and the strides and offset that this argument has in PyTorch."""
    source = node.source
    given = source.args[place : place + 1] or [source.kwargs[_name(source, place)]]
    x = given[0].meta["val"] if isinstance(given[0], fx.Node) else given[0]
    sizes, strides = ([*map(node.sizes.known, own)] for own in (x.shape, x.stride()))
    offset = node.sizes.known(x.storage_offset())
    return torch.empty(2**48, device="meta").as_strided(sizes, strides, offset)


def _name(source: fx.Node, place: int) -> str:
    return source.target._schema.arguments[place].name  # pyright: ignore
