"""The graph that every frontend builds and every pass rewrites. Its operators are in `ops`."""

from weftcore.compiler.ir.builder import Builder, GraphTensor
from weftcore.compiler.ir.graph import Array, Graph, Shape, TensorType
from weftcore.compiler.ir.layer import Layer
from weftcore.compiler.ir.patterns import Matcher

__all__ = ["Array", "Builder", "Graph", "GraphTensor", "Layer", "Matcher", "Shape", "TensorType"]
