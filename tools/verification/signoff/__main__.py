"""Measure how well one pass of `weftcore verify` checks the RTL. Exits with 1 below a target."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

from weftcore.golden.spec.errors import Error
from weftcore.reports.exit_status import FALLS_SHORT, exit_status
from weftcore.verification.signoff.code_coverage import measure_coverage
from weftcore.verification.signoff.mutation_score import explanations, run_mutants, score
from weftcore.verification.signoff.subjects import SUBJECTS


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m weftcore.verification.signoff", description=__doc__)
    add = parser.add_argument
    add("measure", choices=["mutants", "coverage"])
    add("--subject", action="append", choices=SUBJECTS, help="a design (default: all)")
    add("--seed", type=int, default=0, help="chooses the mutants, or the cases for coverage")
    add("--per-block", type=int, default=28, metavar="N", help="mutants of each block")
    add("--mutant", action="append", default=[], metavar="CODE", help="only this one of them")
    arguments = parser.parse_args(words)
    return exit_status("signoff", lambda: _run(arguments))


def _run(arguments: argparse.Namespace) -> int:
    report = _measure(arguments)
    print(json.dumps({"version": 1, "seed": arguments.seed, **report}, indent=1))
    return 0 if report["passed"] else FALLS_SHORT


def _measure(arguments: argparse.Namespace) -> dict[str, Any]:
    subjects, seed = (
        {name: SUBJECTS[name] for name in arguments.subject or SUBJECTS},
        arguments.seed,
    )
    if arguments.measure == "coverage":
        reports = {name: measure_coverage(each.design(), seed) for name, each in subjects.items()}
        return {"passed": all(each["passed"] for each in reports.values()), "subjects": reports}
    if arguments.per_block < 1:
        raise Error(f"--per-block must be at least 1, not {arguments.per_block}")
    verdicts = [
        {"subject": name, **verdict}
        for name, subject in subjects.items()
        for verdict in run_mutants(subject, arguments.per_block, seed, arguments.mutant)
    ]
    if unknown := set(arguments.mutant) - {verdict["code"] for verdict in verdicts}:
        raise Error(f"this seed and these subjects have no mutant {', '.join(sorted(unknown))}")
    return score(verdicts, explanations())


if __name__ == "__main__":
    sys.exit(main())
