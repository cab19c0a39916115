"""A run's report in the terminal: its layers, its summary and its results."""

from collections.abc import Iterable, Iterator
from typing import Any

from weftcore.reports.document import Report
from weftcore.runtime.display import fact_table, print_tables
from weftcore.runtime.summary import layer_table, run_facts
from weftcore.text import counted

_LABELS_WIDTH = 32


def print_report(report: Report, every_layer: bool = False) -> None:
    print_layers(report, facts_of(report), every_layer)


def print_layers(report: Report, facts: Iterable[tuple[str, str]], every_layer: bool) -> None:
    table = layer_table(report, every_layer)
    if table.caption:
        table.caption = f"{table.caption}; --layers lists each"
    print_tables(table, fact_table(facts))


def facts_of(report: Report) -> Iterator[tuple[str, str]]:
    """The lines below the table of layers, each with its label."""
    yield from run_facts(report)
    check = report["golden_check"]
    compared = f"{counted(check['tensors'], 'tensor')}, {counted(check['elements'], 'element')}"
    verdict = "equal in every bit" if report["matches_golden"] else "DIFFERENT"
    has_run = check["tensors"] > 0
    yield "Golden model", f"{verdict} ({compared})" if has_run else "the device computed nothing"
    for output in report.get("outputs", ()):
        yield "Output", f"{output['name']}: {output['dtype']} {tuple(output['shape'])}"
        if count := output["not_finite"]:
            yield "Not finite", counted(count, "element")
        if top := output["top_classes"]:
            yield "Top classes", ", ".join(f"{one['index']} ({one['score']:.4g})" for one in top)
    yield from _accuracy_facts(report)


def _accuracy_facts(report: Report) -> Iterator[tuple[str, str]]:
    if stack := report.get("stack"):
        cycles = report["cycles"] and f", {report['cycles'] / stack['runs']:,.0f} cycles each"
        padding = stack["padding"] and f"; the last is filled with {stack['padding']} copies"
        runs = f"{counted(stack['runs'], 'run')} of {stack['batch']:,}"
        yield "Samples", f"{stack['samples']:,}, in {runs}{cycles or ''}{padding or ''}"
    if not (accuracy := report.get("accuracy")):
        return
    total = len(accuracy["labels"])
    yield from _first_answers(accuracy)
    yield "Accuracy", _right(accuracy, total)
    if baseline := accuracy.get("baseline"):
        pairs = zip(accuracy["predictions"], baseline["predictions"], strict=True)
        yield "Float model", _right(baseline, total)
        yield "", baseline["source"]
        yield "Agreement", f"the same class for {sum(a == b for a, b in pairs):,} of {total:,}"
    elif reason := accuracy.get("no_baseline"):
        yield "Float model", f"none: {reason}"


def _first_answers(accuracy: dict[str, Any]) -> Iterator[tuple[str, str]]:
    rows = {key: accuracy[key] for key in ("labels", "predictions")}
    digits = max(len(str(number)) for row in rows.values() for number in row[:_LABELS_WIDTH])
    shown = _LABELS_WIDTH // (digits + 1)
    for key, row in rows.items():
        more = " ..." if len(row) > shown else ""
        yield key.capitalize(), " ".join(f"{number:{digits}}" for number in row[:shown]) + more


def _right(scores: dict[str, Any], total: int) -> str:
    correct, top = scores["correct"], scores.get("correct_top5")
    among = "" if top is None else f", {top / total:.1%} in the top five"
    return f"{correct:,} of {total:,} right ({correct / total:.1%}){among}"
