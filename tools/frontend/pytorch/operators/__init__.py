"""One handler for each ATen operator.

It takes the node, then the operator's arguments as its schema lists them, and gives its result. A
float result may be float32: the walk rounds it, once, to the type that PyTorch gives it.
"""
