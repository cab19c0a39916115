"""From a PyTorch module, by way of `torch.export`, to a graph."""
