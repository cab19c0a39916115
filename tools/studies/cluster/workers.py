"""What both kinds of workers offer, and the choice between them."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, Protocol, TypeVar

from weftcore.golden.spec.errors import Error
from weftcore.runtime.backends import choose_backend
from weftcore.sim.requirements import how_to_install, is_installed
from weftcore.sim.toolchain import usable_cores
from weftcore.studies.cluster.local import LocalWorkers
from weftcore.studies.cluster.tasks import Tasks

Result = TypeVar("Result")


class Workers(Protocol):
    """Functions must be importable, and their arguments may name no file: only data travels."""

    @property
    def count(self) -> int:
        """How many tasks can run at once."""
        ...

    def warm_up(self, function: Callable[[Any, Any], Any]) -> None:
        """Start what is needed to call `function`, without waiting for it."""
        ...

    def require(self, check: Callable[..., object], *arguments: Any) -> None:
        """Call `check` on every machine, and wait. It refuses with an `Error`."""
        ...

    def results(
        self, function: Callable[[Any, Any], Result], shared: Any, tasks: Tasks
    ) -> Iterator[tuple[int, Result]]:
        """Each task's number and `function(shared, task)`, as they finish."""
        ...

    def close(self) -> None: ...


def workers_backend(name: str | None, scheduler: str | None) -> str:
    """As `choose_backend`, but a cluster's client needs no Verilator: its workers are asked."""
    if scheduler is not None and str(name or "compiled").lower() == "compiled":
        return "compiled"
    return choose_backend(name)


@contextlib.contextmanager
def open_workers(scheduler: str | None, jobs: int | None) -> Generator[Workers]:
    """Those of the scheduler at this address, or else `jobs` processes: by default one per core."""
    workers: Workers
    if scheduler is None:
        workers = LocalWorkers(jobs or usable_cores())
    elif not is_installed("distributed"):
        raise Error(f"--scheduler needs Dask: {how_to_install('distributed')}")
    else:
        from weftcore.studies.cluster.remote import DaskWorkers

        workers = DaskWorkers(scheduler)
    with contextlib.closing(workers):
        yield workers
