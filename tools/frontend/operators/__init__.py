"""The operators that both importers build with. Each takes the node and its inputs, and gives its
output. Options are the node's attributes, which go by ONNX's names.
"""
