"""Results that are saved as they arrive, so that a repeated command need not make them again."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array
from weftcore.golden.spec.errors import Error
from weftcore.runtime.sources import source_files
from weftcore.sim.build_cache import digest
from weftcore.studies.cluster.sources import source_version
from weftcore.whole_files import write_whole


def work_key(*causes: Any) -> str:
    """A name for a result, from plain data that holds all that decides it but the sources."""
    return digest([source_version(), json.dumps(causes, sort_keys=True)])


def model_digest(path: str) -> str:
    """Of the contents of the file and of its external data, wherever they lie."""
    names = [path, *sorted(source_files(path) - {path})]
    return digest(Path(name).read_bytes() for name in names if Path(name).is_file())


def arrays_digest(arrays: Mapping[str, Array]) -> str:
    def parts() -> Iterable[str | bytes]:
        for name, array in sorted(arrays.items()):
            yield from (name, str(array.dtype), str(array.shape), np.asarray(array).tobytes())

    return digest(parts())


class SavedWork:
    """A folder with one file for each result. A file is whole, or it is not there."""

    def __init__(self, folder: Path, suffix: str) -> None:
        self.folder, self._suffix = folder, suffix

    def load(self, key: str, parse: Callable[[Path], Any]) -> Any:
        """None if the result is missing, or was damaged later: it is then made again."""
        try:
            return parse(self._path(key))
        except (OSError, ValueError, LookupError, TypeError, Error):
            return None

    def save(self, key: str, data: bytes) -> None:
        self.make_folder()
        write_whole(str(self._path(key)), data)

    def make_folder(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder {self.folder}: {error.strerror}") from error

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{self._suffix}"
