"""The import for `match_gpu`: each operator by its rule in eager PyTorch, or not at all."""
