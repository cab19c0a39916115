"""How many mutants one regression pass catches."""

import ctypes
import re
import sys
import time
import tomllib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weftcore.golden.spec.errors import Error
from weftcore.verification.search import HOST_FAILURES
from weftcore.verification.signoff.instrumented import Design, Trial
from weftcore.verification.signoff.mutants import Mutant, sample_mutants, with_mutants
from weftcore.verification.signoff.subjects import ComponentSubject, Subject, block_of

TARGET = 0.98
_FATES = ("caught", "equivalent", "missed")
_SURVIVORS = Path(__file__).with_name("survivors.toml")


@dataclass
class _Recorded:
    trial: Trial
    seconds: float
    fingerprint: int
    property: str = ""
    turn: float = 0.0


class Replayer:
    """Keeps the trials of a regression pass on the unchanged design, and repeats them on a mutant.

    The stimuli and the model's results are thus computed once.
    """

    def __init__(self, library: ctypes.CDLL) -> None:
        self._mutant = ctypes.c_uint32.in_dll(library, "signoff_mutant")
        self._fingerprint = ctypes.c_uint64.in_dll(library, "signoff_fingerprint")
        self._trials: list[_Recorded] = []

    def record(self, design: Design, only: str) -> None:
        self._mutant.value, new = 0, []

        def run_trial(trial: Trial) -> Any:
            self._fingerprint.value, start = 0, time.process_time()
            result = trial()
            new.append(_Recorded(trial, time.process_time() - start, self._fingerprint.value))
            return result

        for outcome in design.passing_regression(0, only, run_trial):
            # The properties take turns, each for about the same time, with quick trials first.
            turn = 0.0
            for recorded in sorted(new, key=lambda recorded: recorded.seconds):
                turn += recorded.seconds
                recorded.property, recorded.turn = outcome.name, turn
            self._trials += new
            new.clear()
        self._trials.sort(key=lambda recorded: recorded.turn)

    def judge(self, number: int) -> dict[str, Any]:
        """The first check that fails; or else whether the pins ever differed."""
        self._mutant.value, differs = number, False
        for recorded in self._trials:
            self._fingerprint.value = 0
            try:
                recorded.trial()
            except HOST_FAILURES:
                raise
            except Exception as error:  # Any of them fails the regression pass.
                # What caught one mutant is likely to catch the next.
                self._trials.remove(recorded)
                self._trials.insert(0, recorded)
                return {"caught_by": recorded.property, "message": str(error)[:200]}
            differs |= self._fingerprint.value != recorded.fingerprint
        return {"pins_differ": differs}


def run_mutants(
    subject: Subject | ComponentSubject, per_block: int, seed: int, codes: Collection[str] = ()
) -> list[dict[str, Any]]:
    """The verdict on each mutant; with `codes`, only on those. `seed` chooses the mutants."""
    design, blocks = subject.design(), {}
    for block in subject.blocks:
        modules = [module for module in design.modules.values() if block_of(module) == block]
        blocks |= dict.fromkeys(sample_mutants(modules, design.structure, per_block, seed), block)
    mutants: list[Mutant] = list(blocks)
    changed = with_mutants(design.modules, mutants)
    if codes and not any(mutant.code in codes for mutant in mutants):
        return []

    verdicts = []
    with design.standing_in(design.with_fingerprint(changed)) as library:
        replayer = Replayer(library)
        replayer.record(design, subject.only)
        for number, mutant in enumerate(mutants, 1):
            if not codes or mutant.code in codes:
                verdict = replayer.judge(number)
                print(
                    mutant.code, verdict.get("caught_by", "SURVIVES"), mutant.name, file=sys.stderr
                )
                about = {"code": mutant.code, "block": blocks[mutant], "mutant": mutant.name}
                verdicts.append(about | verdict)
        # A trial that does not repeat would pass for a catch of every mutant.
        if (control := replayer.judge(0)) != {"pins_differ": False}:
            raise Error(f"the trials do not repeat on the unchanged design: {control}")
    return verdicts


def explanations() -> dict[str, dict[str, str]]:
    """By a pattern of "SUBJECT MUTANT": why those are "equivalent", or why they are "missed"."""
    entries = tomllib.loads(_SURVIVORS.read_text(encoding="utf-8")).get("survivor", [])
    return {
        f"(?:{entry.pop('subjects', '[a-z_]+')}) (?:{entry.pop('mutants')})": entry
        for entry in entries
    }


def score(
    verdicts: Sequence[Mapping[str, Any]], explained: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    """A survivor is missed, unless it is argued to be equivalent and no pin has ever differed."""
    mutants, blocks = [], defaultdict(lambda: dict.fromkeys(_FATES, 0))
    for verdict in verdicts:
        name = f"{verdict['subject']} {verdict['mutant']}"
        reasons = (why for names, why in explained.items() if re.fullmatch(names, name))
        reason = {} if "caught_by" in verdict else next(reasons, {})
        is_equivalent = "equivalent" in reason and not verdict["pins_differ"]
        fate = "caught" if "caught_by" in verdict else "equivalent" if is_equivalent else "missed"
        mutants.append({**verdict, "fate": fate, "reason": reason.get(fate)})
        blocks[verdict["block"]][fate] += 1
    totals = {fate: sum(block[fate] for block in blocks.values()) for fate in _FATES}
    share = totals["caught"] / max(totals["caught"] + totals["missed"], 1)
    return {
        "passed": share >= TARGET,
        "score": share,
        "totals": totals,
        "blocks": dict(blocks),
        "mutants": mutants,
    }
