"""What each operator means. Nothing here knows of tiles; docs/operators.md has the definitions."""

from weftcore.golden.operators import lane_operators
from weftcore.golden.operators.attending import attention
from weftcore.golden.operators.definition import Result
from weftcore.golden.operators.elementwise import add, clip, relu, requantize
from weftcore.golden.operators.gemms import conv2d, linear, matmul
from weftcore.golden.operators.lane_operators import *  # noqa: F403 (its __all__)
from weftcore.golden.operators.moves import concat, pad, resize, split
from weftcore.golden.operators.pooling import avg_pool2d, global_avg_pool2d, max_pool2d
from weftcore.golden.operators.quantizing import quantize_blocks

__all__ = [
    "add",
    "attention",
    "avg_pool2d",
    "clip",
    "concat",
    "conv2d",
    "global_avg_pool2d",
    "linear",
    "matmul",
    "max_pool2d",
    "pad",
    "quantize_blocks",
    "relu",
    "requantize",
    "resize",
    "split",
]
__all__ += lane_operators.__all__


class OperatorMethods(lane_operators.LaneMethods[Result]):
    """The same operators, for a device to inherit."""

    add = add.method()
    attention = attention.method()
    avg_pool2d = avg_pool2d.method()
    clip = clip.method()
    concat = concat.method()
    conv2d = conv2d.method()
    global_avg_pool2d = global_avg_pool2d.method()
    linear = linear.method()
    matmul = matmul.method()
    max_pool2d = max_pool2d.method()
    pad = pad.method()
    quantize_blocks = quantize_blocks.method()
    relu = relu.method()
    requantize = requantize.method()
    resize = resize.method()
    split = staticmethod(split)
