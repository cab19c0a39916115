"""The import for `match_gpu`: each operator by the rule of eager PyTorch on a GPU, or not at all."""
