"""A per-user folder of built files, each named by a hash of all that decides it.

A file ends with a checksum of its contents, so a damaged one counts as missing; a library loads
with those bytes on it. A process holds a shared lock on each entry that it uses, against eviction.
"""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock
import platformdirs

from weftcore.golden.spec.errors import Error, ToolError
from weftcore.golden.spec.memory_sizes import parse_size
from weftcore.sim.progress import Progress

DEFAULT_CACHE_SIZE = "2GiB"

_CHECKSUM_BYTES = 4
# Locks are empty, and one that was removed while a process waits for it would guard nothing.
_EVICTABLE = re.compile(r"[0-9a-f]{32}(?!\.lock$)(\..+)?")
_held_libraries: dict[Path, contextlib.ExitStack] = {}


def cache_folder() -> Path:
    root = os.environ.get("WEFTCORE_CACHE") or platformdirs.user_cache_dir("weftcore")
    return Path(root).expanduser().absolute() / "simulators"


def unfinished_folder() -> Path:
    """For the results of commands that were interrupted."""
    return cache_folder().with_name("unfinished")


def cache_limit() -> int:
    try:
        return parse_size(os.environ.get("WEFTCORE_CACHE_SIZE") or DEFAULT_CACHE_SIZE)
    except Error as error:
        raise ToolError(f"WEFTCORE_CACHE_SIZE: {error}") from error


def cache_bytes() -> int:
    return sum(entry.size for entry in _entries())


def digest(parts: Iterable[str | bytes]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:32]


def store(path: Path, contents: bytes) -> None:
    """Nobody sees half of the file."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(contents + _checksum(contents))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def fetch(path: Path) -> bytes | None:
    """What was stored there, unless it is missing or damaged. This counts as a use."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    contents = stored[:-_CHECKSUM_BYTES]
    if not contents or stored[-_CHECKSUM_BYTES:] != _checksum(contents):
        return None
    # Most file systems record few reads, and a cache may be read-only.
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
    return contents


def claim_library(path: Path) -> bool:
    """Whether it is intact. It then stays for as long as this process, which never unloads it."""
    with contextlib.ExitStack() as lock:
        lock.enter_context(in_use(path))
        if fetch(path) is None:
            return False
        earlier, _held_libraries[path] = _held_libraries.get(path), lock.pop_all()
    if earlier is not None:
        earlier.close()
    return True


def in_use(entry: Path) -> contextlib.AbstractContextManager[bool]:
    """Within the block, no process evicts this file or folder."""
    return _locked(entry, to_remove=False)


@contextlib.contextmanager
def build_directory(key: str, while_waiting: Callable[[], None]) -> Iterator[Path]:
    """An empty folder inside the cache, once no other process is at work on `key`.

    The lock dies with its process, and the next one clears away what a killed build left.
    """
    cache, limit = cache_folder(), cache_limit()
    cache.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(cache / f"{key}.lock")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except filelock.Timeout:
            while_waiting()
    try:
        for abandoned in cache.glob(f"{key}.work-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with (
            tempfile.TemporaryDirectory(
                prefix=f"{key}.work-", dir=cache, ignore_cleanup_errors=True
            ) as folder,
            in_use(Path(folder)),
        ):
            yield Path(folder)
    finally:
        lock.release()
    evict(limit)


def cached(
    parts: Iterable[str | bytes], make: Callable[[Path], bytes], progress: Progress
) -> bytes:
    """What `make` gives in an empty folder, or gave before for the same `parts`."""
    entry = cache_folder() / f"{digest(parts)}.made"
    if contents := fetch(entry):
        return contents
    with (
        explaining_disk_errors(),
        build_directory(entry.stem, lambda: progress.update("in another process")) as folder,
    ):
        if not (contents := fetch(entry)):
            store(entry, contents := make(folder))
    return contents


@contextlib.contextmanager
def explaining_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(
            f"cannot build in {cache_folder()}: {error} (WEFTCORE_CACHE names another folder)"
        ) from error


def evict(limit: int) -> None:
    """Remove what was used longest ago, until the cache has at most `limit` bytes."""
    entries = sorted(_entries())
    excess = sum(entry.size for entry in entries) - limit
    for entry in entries:
        if excess <= 0:
            return
        # An empty folder may be one that its maker is about to lock.
        if entry.size and _EVICTABLE.fullmatch(entry.path.name):
            with contextlib.suppress(OSError), _locked(entry.path, to_remove=True) as is_free:
                if is_free:
                    (shutil.rmtree if entry.path.is_dir() else os.unlink)(entry.path)
                    excess -= entry.size


class _Entry(NamedTuple):
    last_use: float
    size: int
    path: Path


def _entries() -> Iterator[_Entry]:
    for path in (*cache_folder().glob("*"), *unfinished_folder().glob("*")):
        # Another process may take its files away meanwhile.
        with contextlib.suppress(OSError):
            files = [file.stat() for file in (path, *path.rglob("*")) if file.is_file()]
            last_use = max((max(file.st_atime, file.st_mtime) for file in files), default=0)
            yield _Entry(last_use, sum(file.st_size for file in files), path)


@contextlib.contextmanager
def _locked(path: Path, *, to_remove: bool) -> Iterator[bool]:
    """Gives whether it got the lock. Users share it, and wait; a remover does neither."""
    # Only POSIX has it, and the golden backend needs no cache.
    import fcntl

    with contextlib.ExitStack() as cleanup:
        try:
            descriptor = os.open(path, os.O_RDONLY)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if to_remove else fcntl.LOCK_SH)
            is_locked = True
        except OSError:
            is_locked = False
        yield is_locked


def _checksum(contents: bytes) -> bytes:
    return zlib.crc32(contents).to_bytes(_CHECKSUM_BYTES, "little")
