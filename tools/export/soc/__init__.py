"""The accelerator in a LiteX SoC, with its firmware, its simulation and its bitstream."""
