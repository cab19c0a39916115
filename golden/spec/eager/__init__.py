"""What eager PyTorch computes on a GPU, as data. docs/match-gpu.md has the rules and their limits.

`rules` has the operators of the float lanes, made of `formulas`, and `cublas` has the matmuls.
"""
