"""The options `--jobs` and `--scheduler`."""

import argparse
from contextlib import AbstractContextManager

from weftcore.golden.spec.errors import Error
from weftcore.studies.cluster.workers import Workers, open_workers, workers_backend


def backend_of(arguments: argparse.Namespace) -> str:
    """Also checks `--jobs`."""
    if arguments.jobs is not None and arguments.jobs < 1:
        raise Error(f"--jobs must be at least 1, not {arguments.jobs}")
    return workers_backend(arguments.backend, arguments.scheduler)


def workers_of(arguments: argparse.Namespace) -> AbstractContextManager[Workers]:
    return open_workers(arguments.scheduler, arguments.jobs)
