"""What a worker does for one point. Each result is plain data, with a `status`.

"impossible" and "differs" follow from the point. "failed" may not, so it is tried again.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from weftcore.compiler.ir.needs import unmet_need
from weftcore.export.synthesis import asic, ecp5, flow
from weftcore.export.synthesis.liberty import Liberty
from weftcore.frontend.boundary import ImportedModel
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.runtime.backends import choose_backend
from weftcore.sim.requirements import require
from weftcore.studies.data_set.runs import DeviceSetup, Record
from weftcore.studies.data_set.stack import Arrays
from weftcore.studies.sweep.area import area_figures

ESTIMATE = "estimate"


def check_tools(backend: str, target: str | None) -> None:
    if backend != ESTIMATE:
        choose_backend(backend)
    if target == "asic":
        require(*asic.PROGRAMS)
        Liberty.load(None)
    elif target == "ecp5":
        require(*ecp5.PROGRAMS)


def measure_cycles(job: tuple[ImportedModel, Arrays], setup: DeviceSetup) -> Record:
    result = _or_failed(_cycles, *job, setup)
    # A point's own `clock_mhz` is the one that synthesis reaches.
    return {key: value for key, value in result.items() if key != "clock_mhz"}


def measure_area(target: str, config: Config) -> Record:
    return _or_failed(_on_asic if target == "asic" else _on_ecp5, config)


def _or_failed(measure: Callable[..., Record], *arguments: Any) -> Record:
    """One point's trouble does not stop the others."""
    try:
        return {"status": "ok"} | measure(*arguments)
    except Error as error:
        return {"status": "failed", "reason": str(error)}
    except Exception as error:
        return {"status": "failed", "reason": f"{type(error).__name__}: {error}"}


def _cycles(imported: ImportedModel, inputs: Arrays, setup: DeviceSetup) -> Record:
    is_estimate = setup.backend == ESTIMATE
    with (replace(setup, backend="golden") if is_estimate else setup).open() as device:
        try:
            if unmet := unmet_need(imported.graph, device.config):
                raise Error(f"this configuration cannot run the node {unmet[0].name!r}: {unmet[1]}")
            model = device.place(imported)
        except Error as error:
            return {"status": "impossible", "reason": str(error)}
        if is_estimate:
            position = imported.graph.position
            return device.estimate_at(model, int(inputs[position]) if position else None).to_dict()
        _, comparison = device.run_checked(model, inputs)
    record = device.finished_run.to_dict() | {"matches_golden": comparison.matches}
    if comparison.matches:
        return record
    return record | {"status": "differs", "reason": comparison.difference}


def _on_asic(config: Config) -> Record:
    report = flow.for_asic("accelerator", config, power=False)
    figures = area_figures(report["total"]["area"], report["total"]["memory_bits"])
    return figures | {"clock_mhz": report["clock_mhz"]}


def _on_ecp5(config: Config) -> Record:
    """The area is the share of the scarcest resource, which may be the block RAMs."""
    sites = flow.for_ecp5("accelerator", config, until="synthesis")["utilization"]
    share = max(site["used"] / site["available"] for site in sites.values())
    return {"area": round(100 * share, 2)} | {kind: site["used"] for kind, site in sites.items()}
