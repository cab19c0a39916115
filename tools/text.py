"""Pieces of text for people. Names come from a user's files, and may hold anything."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Control characters as escapes, so that a name cannot move the cursor or recolour a screen."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def printable_lines(text: str) -> str:
    """As `printable`, with the line breaks kept."""
    return "\n".join(map(printable, text.split("\n")))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of a name and its figures, as columns that are as wide as they need."""
    cells = [[printable(name), *figures] for name, *figures in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, figures, widths)]) for name, *figures in cells
    )


def in_joules(joules: float) -> str:
    """To three digits, with the prefix that suits them."""
    rounded = float(f"{joules:.3g}")
    for prefix, unit in (("", 1), ("m", 1e-3), ("µ", 1e-6), ("n", 1e-9), ("p", 1e-12)):
        if rounded >= unit:
            value = rounded / unit
            return f"{value:,.{sum(round(value, 2) < x for x in (10, 100))}f} {prefix}J"
    return "0 J"
