"""Reading what `torch.export.save` wrote."""

import importlib
import re
import zipfile
from functools import lru_cache
from os import PathLike, stat

import torch
from torch.export import ExportedProgram

from weftcore.errors import reading
from weftcore.frontend.pytorch.exporting import explained
from weftcore.golden.spec.errors import Error

_GRAPH = re.compile(r"(^|/)(models/model|serialized_exported_program)\.json$")
# The classes of a model's outputs register with PyTorch as their module is imported.
_OUTPUT_MODULE = re.compile(r'"type\\*": \\*"(transformers\.[\w.]+)\.\w+\\*"')


def load_program(path: str | PathLike[str]) -> ExportedProgram:
    """A command asks for a file's inputs before it imports it, and the file is read once."""
    with reading(path):
        status = stat(path)
        return _loaded(str(path), status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _loaded(path: str, *identity: int) -> ExportedProgram:
    with explained("it is not an intact file of torch.export.save"):
        with zipfile.ZipFile(path) as archive:
            graphs = [archive.read(x) for x in archive.namelist() if _GRAPH.search(x)]
    if not graphs:
        raise Error("it holds no exported program: write one with torch.export.save")
    with explained("torch.export.load cannot read it"):
        for module in set(_OUTPUT_MODULE.findall(graphs[0].decode())):
            importlib.import_module(module)
        return torch.export.load(path)
