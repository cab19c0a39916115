"""The text of cublas.toml."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from weftcore.golden.spec.eager.cublas import Summation

# By type and family, the summation for each m.
Found = Mapping[str, Mapping[str, Mapping[int, Summation | None]]]

_HEADING = """\
# The order of cuBLAS's sums, as `python -m weftcore.studies.cublas_survey` measured it.
# family = { "block tile part joining" = "values of m" }. cublas.py says what those mean.
"""


def table_text(device: str, software: str, found: Found) -> str:
    lines = [f'{_HEADING}device = "{device}"', f'software = "{software}"']
    for dtype, families in found.items():
        lines.append(f"\n[{dtype}]")
        for family, summations in families.items():
            rows = defaultdict(list)
            for m, summation in sorted(summations.items()):
                rows[summation].append(m)
            cells = [f'"{x}" = "{spell_runs(own)}"' for x, own in rows.items() if x is not None]
            lines.append(f'"{family}" = {{ {", ".join(cells)} }}')
    return "\n".join(lines) + "\n"


def spell_runs(numbers: Sequence[int]) -> str:
    """Rising numbers, as `parse_runs` reads them."""
    words, start = [], 0
    while start < len(numbers):
        first, end = numbers[start], start + 1
        step = numbers[end] - first if end < len(numbers) else 1
        while end < len(numbers) and numbers[end] - numbers[end - 1] == step:
            end += 1
        end = end if end - start > 2 else start + 1
        last = f"-{numbers[end - 1]}{f'/{step}' * (step > 1)}" * (end - start > 1)
        words.append(f"{first}{last}")
        start = end
    return " ".join(words)
