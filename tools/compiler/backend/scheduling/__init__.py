"""Passes that reorder the calls of a finished program on one core, by their estimated times.

Each keeps the order of any two calls that touch the same bytes, and tokens are inferred afterwards.
So a wrong estimate costs cycles, and never a bit.
"""
