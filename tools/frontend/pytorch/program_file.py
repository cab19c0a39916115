"""Reading what `torch.export.save` wrote."""

import zipfile
from functools import lru_cache
from os import PathLike, stat

import torch
from torch.export import ExportedProgram

from weftcore.errors import reading
from weftcore.frontend.pytorch.exporting import explained
from weftcore.golden.spec.errors import Error


def load_program(path: str | PathLike[str]) -> ExportedProgram:
    """A command asks for a file's inputs before it imports it, and the file is read once."""
    with reading(path):
        status = stat(path)
        return _loaded(str(path), status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _loaded(path: str, *identity: int) -> ExportedProgram:
    if not zipfile.is_zipfile(path):
        raise Error("this is not an intact file of torch.export.save")
    with explained("torch.export.load cannot read it"):
        return torch.export.load(path)
