"""The programs of the SoC's CPU."""
