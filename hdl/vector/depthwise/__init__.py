"""The depthwise unit: a convolution's taps, several a cycle, in front of the integer lanes."""
