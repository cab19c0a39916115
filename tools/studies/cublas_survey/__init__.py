"""Measures the order of cuBLAS's sums on a GPU, for golden/spec/eager/cublas.toml."""
