"""Work that runs in order, behind the caller's back."""

import threading
from collections import deque
from collections.abc import Callable


class _Cancelled(Exception):
    pass


class Stream:
    """After a job fails, those behind it are dropped until `synchronize` has raised its error."""

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._worker: threading.Thread | None = None
        self._is_cancelled = False
        self._error: BaseException | None = None

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.append(job)
            if self._idle.is_set():
                self._idle.clear()
                self._is_cancelled = False
                self._worker = threading.Thread(target=self._work, name="weftcore", daemon=True)
                self._worker.start()

    def checkpoint(self) -> None:
        """A job calls this often, so that `cancel` can stop it."""
        if self._is_cancelled and threading.current_thread() is self._worker:
            raise _Cancelled

    def synchronize(self) -> None:
        """Wait until no job is left. Ctrl-C cancels them all."""
        try:
            self._idle.wait()
        except BaseException:
            self.cancel()
            raise
        error, self._error = self._error, None
        if error is not None:
            raise error

    def cancel(self) -> None:
        """Stop the running job, and drop the others."""
        self._is_cancelled = True
        if threading.current_thread() is not self._worker:
            self._idle.wait()

    def _work(self) -> None:
        while job := self._next_job():
            try:
                job()
            except _Cancelled:
                pass
            except BaseException as error:
                self._error = error
            del job

    def _next_job(self) -> Callable[[], None] | None:
        with self._lock:
            if self._jobs and self._error is None and not self._is_cancelled:
                return self._jobs.popleft()
            self._jobs.clear()
            self._idle.set()
            return None
