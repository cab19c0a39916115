"""Patterns for the Verilog that Yosys writes."""

import re

# A numbered wire, such as `_12_`.
TEMPORARY = r"(?<![\w$.\\])_\d+_(?![\w$])"
# That of a numbered wire: its top bit, if it has several, and its name.
DECLARATION = re.compile(r"^  wire(?: \[(\d+):0\])? (_\d+_);\n", re.M)
# A concatenation, a constant, or a name with or without a range.
OPERAND = r"(?:\{[^}]*\}|\\\S+ (?:\[[\d:]+\])?|[\w']+(?:\[[\d:]+\])?)"
# An escaped name ends with a space.
NAME = r"(?:\\\S+ |[A-Za-z_][\w$]*)"
