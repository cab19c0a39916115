"""Generated text as it comes, and then what its runs took."""

from collections.abc import Iterator
from statistics import fmean

from weftcore.reports.document import Report
from weftcore.runtime.display import fact_table, print_tables, ruled_table
from weftcore.runtime.summary import duration, energy_shares, per_second, time_facts
from weftcore.text import counted, in_joules, printable_lines

# What a tokenizer gives for the first bytes of a character whose rest is in the next token.
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class TextPrinter:
    """Prints what is new in a `text` that grows, in whole characters."""

    def __init__(self) -> None:
        self.text, self._printed = "", 0

    def show(self, text: str) -> None:
        self.text = text
        self._print_up_to(len(text.rstrip(_INCOMPLETE)))

    def finish(self) -> None:
        self._print_up_to(len(self.text))
        print(flush=True)

    def _print_up_to(self, end: int) -> None:
        new = self.text[self._printed : end]
        print("\t".join(map(printable_lines, new.split("\t"))), end="", flush=True)
        self._printed += len(new)


def print_generation(report: Report) -> None:
    table = ruled_table()
    table.add_column("Run")
    for heading in ("Cycles", "Bytes read", "Written", "Share of bus", "Utilization"):
        table.add_column(heading, justify="right", no_wrap=True)
    for label, runs in _rows(report):
        table.add_row(label, *_figures(runs))
    print_tables(table, fact_table(_facts(report)))


def _rows(report: Report) -> Iterator[tuple[str, list[Report]]]:
    """The steps of a generation are one row, of their means."""
    steps = [run for run in report["runs"] if run["position"] is not None]
    if report["prompt_ids"]:
        yield f"Prompt of {len(report['prompt_ids']):,}", report["runs"][:1]
    if report["backend"] == "estimate":
        yield from ((f"Token at {run['position']:,}", [run]) for run in steps)
    elif steps:
        yield "Per token", steps


def _figures(runs: list[Report]) -> Iterator[str]:
    counts, shares = ("cycles", "bytes_read", "bytes_written"), ("bus_share", "utilization")
    for key in (*counts, *shares):
        if runs[0][key] is None:
            yield "-"
        else:
            yield format(fmean(run[key] for run in runs), ",.0f" if key in counts else ".1%")


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    runs, format = report["runs"], report["cache_format"]
    yield "KV cache", f"{counted(report['context'], 'token')} in {format}"
    if report["precision"] != format:
        yield "Precision", report["precision"]
    needed = f"{runs[-1]['weight_and_cache_bytes']:,} bytes in the last run"
    yield "Share of bus", f"counts only weights and cache: {needed}"
    if runs[-1]["seconds"]:
        yield from _time_facts(report)
    if runs[-1]["energy_joules"]:
        yield from _energy_facts(report)
    if report["backend"] == "estimate":
        yield "Estimate", "nothing was simulated"
    else:
        yield from _simulation_facts(report)
    first, last = runs[0]["host_work"], runs[-1]["host_work"]
    for label, lines in (
        ("Host did", first),
        ("For the steps", [x for x in last if x not in first]),
    ):
        yield from (("" if number else label, line) for number, line in enumerate(lines))


def _time_facts(report: Report) -> Iterator[tuple[str, str]]:
    last = report["runs"][-1]
    for number, (label, runs) in enumerate(_rows(report)):
        seconds = fmean(run["seconds"] for run in runs)
        tokens = len(report["prompt_ids"]) if runs[0]["position"] is None else 1
        text = f"{label}: {duration(seconds)}, {per_second(tokens / seconds)} tokens a second"
        yield "" if number else f"At {last['clock_mhz']:g} MHz", text
    (label, text), *others = list(time_facts(last))[1:]
    yield label, f"in the last run, {text}"
    if last["dram_share"]:
        yield "", f"weights and cache take {last['dram_share']:.1%} of its peak"
    yield from others


def _energy_facts(report: Report) -> Iterator[tuple[str, str]]:
    for number, (label, runs) in enumerate(_rows(report)):
        joules = in_joules(fmean(run["energy_joules"] for run in runs))
        yield "" if number else "Energy", f"{label}: an estimate of {joules}"
    last = report["runs"][-1]
    yield "", f"in the last run, {energy_shares(last)}"
    yield "Energy table", last["energy_source"]


def _simulation_facts(report: Report) -> Iterator[tuple[str, str]]:
    runs = report["runs"]
    seconds = sum(run["simulation_seconds"] for run in runs)
    clockless = "; the golden backend has no cycles" * (runs[0]["cycles"] is None)
    yield "Simulation", f"{counted(len(runs), 'run')} in {seconds:.1f} s{clockless}"
    if slices := runs[-1]["slices"]:
        parts = counted(len(slices), "part")
        yield "Slices", f"a run's cycles are a sum of {parts}, each from the machine model's state"
    tensors = counted(sum(run["golden_check"]["tensors"] for run in runs), "tensor")
    verdict = "equal in every bit" if report["matches_golden"] else "DIFFERENT in the last run"
    yield "Golden model", f"{verdict} ({tensors}, the cache among them)"
