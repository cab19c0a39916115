"""Progress of long work, on standard error: a bar on a terminal, and one plain line elsewhere."""

import contextlib
import sys
import time
from collections.abc import Generator
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

QUIET_SECONDS = 3.0

_is_silenced = ContextVar("is_silenced", default=False)


@contextlib.contextmanager
def silenced(is_silenced: bool = True) -> Generator[None]:
    """For work amid an unfinished line of output, which a bar would erase."""
    before = _is_silenced.set(is_silenced)
    try:
        yield
    finally:
        _is_silenced.reset(before)


class Progress:
    """Shows nothing until the work has taken `QUIET_SECONDS`."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._start = time.monotonic()
        self._is_shown = False
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, detail: str, fraction: float | None = None) -> None:
        """`fraction` is the share that is done, where it is known. It gives the time left."""
        if _is_silenced.get():
            return
        if not self._is_shown and time.monotonic() - self._start >= QUIET_SECONDS:
            self._is_shown = True
            if sys.stderr.isatty():
                self._bar = _start_bar(self._description, self._start)
            else:
                print(f"weftcore: {self._description} ...", file=sys.stderr, flush=True)
        if self._bar is not None:
            total = None if fraction is None else 1
            if fraction:
                elapsed = time.monotonic() - self._start
                left = timedelta(seconds=round(max(elapsed / fraction - elapsed, 0)))
                detail = f"{detail}  {left} left".lstrip()
            self._bar.update(self._bar.task_ids[0], total=total, completed=fraction, detail=detail)


def _start_bar(description: str, start: float) -> "rich.progress.Progress":
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=None),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        get_time=time.monotonic,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(description, total=None, detail="")
    bar.tasks[0].start_time = start
    bar.start()
    return bar
