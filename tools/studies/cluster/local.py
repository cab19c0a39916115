"""Processes on this machine. They talk through pipes, so no port is opened."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any

from weftcore.golden.spec.errors import Error
from weftcore.sim import progress
from weftcore.studies.cluster.tasks import Tasks


class LocalWorkers:
    """With one job, or one task, the work stays in this process."""

    def __init__(self, jobs: int) -> None:
        self.count = jobs
        self._pool: ProcessPoolExecutor | None = None
        self._spawner = _Spawner()

    def warm_up(self, function: Callable[[Any, Any], Any]) -> None:
        """A process imports the module of a function that it is sent."""
        for _ in range(self.count if self.count > 1 else 0):
            self._started_pool().submit(callable, function)

    def require(self, check: Callable[..., object], *arguments: Any) -> None:
        check(*arguments)

    def results(
        self, function: Callable[[Any, Any], Any], shared: Any, tasks: Tasks
    ) -> Iterator[tuple[int, Any]]:
        if min(self.count, len(tasks)) <= 1:
            yield from enumerate(function(shared, task) for task in tasks)
            return
        pool = self._started_pool()
        try:
            numbers = {pool.submit(_call, function, shared, t): n for n, t in enumerate(tasks)}
            for done in as_completed(numbers):
                yield numbers.pop(done), done.result()
        except BrokenProcessPool as error:
            raise Error(
                "a worker process died; if the host ran out of memory, try fewer --jobs. "
                'A script of your own must do its work under `if __name__ == "__main__":`'
            ) from error

    def close(self) -> None:
        """Stops the work that is still under way."""
        if self._pool is not None:
            for worker in set(multiprocessing.active_children()) & self._spawner.processes:
                worker.terminate()
            self._pool.shutdown(cancel_futures=True)

    def _started_pool(self) -> ProcessPoolExecutor:
        self._pool = self._pool or ProcessPoolExecutor(self.count, self._spawner, _start_worker)
        return self._pool


class _Spawner(SpawnContext):
    """Knows which processes are its pool's. Those of other pools, and the user's, must live on."""

    def __init__(self) -> None:
        self.processes: set[SpawnProcess] = set()

    def Process(self, **options: Any) -> SpawnProcess:  # pyright: ignore[reportIncompatibleVariableOverride]
        self.processes.add(process := SpawnProcess(**options))
        return process


class _Terminated(BaseException):
    """Unwinds a task, so that it removes its temporary folders."""


def _start_worker() -> None:
    # Ctrl-C belongs to the parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _call(function: Callable[[Any, Any], Any], shared: Any, task: Any) -> Any:
    def unwind(*_: object) -> None:
        # The pool sends a second signal when it sees the first of its workers end.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    try:
        signal.signal(signal.SIGTERM, unwind)
        try:
            # The terminal belongs to the parent.
            with progress.silenced():
                return function(shared, task)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    except _Terminated:
        os._exit(1)
