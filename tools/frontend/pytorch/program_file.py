"""Reading what `torch.export.save` wrote, without running code from it.

`torch.export.load` unpickles weights and sample inputs, and loads compiled libraries. This reads
only the raw tensors and the graph's JSON, which PyTorch gets in its `inert` form.
"""

import json
import zipfile
from functools import lru_cache
from os import PathLike, stat
from typing import Any

import torch
from torch._export.serde import serialize
from torch.export import ExportedProgram

from weftcore.errors import reading
from weftcore.frontend.pytorch.conditions import SAVED_CONDITIONS
from weftcore.frontend.pytorch.exporting import explained
from weftcore.frontend.pytorch.saved_graph import inert
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.memory_sizes import LARGEST_MEMORY_BYTES

_GRAPH = "models/model.json"


def load_program(path: str | PathLike[str]) -> ExportedProgram:
    """A command asks for a file's inputs before it imports it, and the file is read once."""
    with reading(path):
        status = stat(path)
        return _loaded(str(path), status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _loaded(path: str, *identity: int) -> ExportedProgram:
    with explained("it is not an intact file of torch.export.save"), zipfile.ZipFile(path) as file:
        archive = _Archive(file)
        saved = json.loads(archive.read(_GRAPH))
        conditions = [str(code) for code in saved.get("guards_code", ())]
        graph = json.dumps(inert(saved)).encode()
        weights, constants = archive.tensors("weights"), archive.tensors("constants")
    with explained("PyTorch cannot read its graph"):
        # It unpickles what it gets as bytes, and takes dictionaries as they are.
        program = serialize.deserialize(
            serialize.SerializedArtifact(graph, weights, constants, b"")  # pyright: ignore[reportArgumentType]
        )
    program.graph_module.meta[SAVED_CONDITIONS] = conditions
    return program


class _Archive:
    """Its members lie in one folder, which has the name that the file was first saved under."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._members = {x.filename.partition("/")[2]: x for x in file.infolist()}

    def read(self, name: str) -> bytes:
        if name not in self._members:
            raise Error(
                f"it holds no exported program, as it lacks {name!r}: write one with "
                "torch.export.save of PyTorch 2.11 or later"
            )
        if self._members[name].file_size > LARGEST_MEMORY_BYTES:
            raise Error(f"its part {name!r} is larger than any device's memory")
        return self._file.read(self._members[name])

    def tensors(self, kind: str) -> dict[str, torch.Tensor]:
        """The weights or the constants, by their paths. Tied ones share their memory."""
        storages: dict[str, torch.Tensor] = {}
        tensors = {}
        entries = json.loads(self.read(f"data/{kind}/model_{kind}_config.json"))["config"]
        for path, entry in entries.items():
            if entry["use_pickle"]:
                raise Error(
                    f"its {path!r} is a pickled object, and loading that could run code: export "
                    "a module whose weights and constants are plain tensors"
                )
            if (name := entry["path_name"]) not in storages:
                storages[name] = _storage(self.read(f"data/{kind}/{name}"))
            with explained(f"its tensor {path!r} is damaged"):
                tensor = _view(storages[name], entry["tensor_meta"])
            tensors[path] = torch.nn.Parameter(tensor, False) if entry["is_param"] else tensor
        return tensors


def _storage(data: bytes) -> torch.Tensor:
    if not data:
        return torch.empty(0, dtype=torch.uint8)
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _view(storage: torch.Tensor, layout: dict[str, Any]) -> torch.Tensor:
    dtype = serialize.deserialize_scalar_type(layout["dtype"])
    sizes, strides = ([n["as_int"] for n in layout[key]] for key in ("sizes", "strides"))
    return storage.view(dtype).as_strided(sizes, strides, layout["storage_offset"]["as_int"])
