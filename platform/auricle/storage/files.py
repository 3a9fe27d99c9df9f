"""Paths and URIs, and files that appear whole or not at all."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import pyarrow as pa
from pyarrow import fs

from auricle.errors import UserError

REMOTE_SCHEMES = ("s3://", "gs://", "gcs://")
ORIGIN = "AURICLE_ORIGIN"

T = TypeVar("T")
# Gives a function's result for each item, in order, from a cluster's workers.
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]


def is_remote(location: str) -> bool:
    return location.startswith(REMOTE_SCHEMES)


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, which need not exist yet."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest):
            return True
    except OSError:
        return False


def cache_folder() -> Path:
    """The user's cache, or a private temporary folder where their home is read-only."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "auricle"
    return _writable_cache(usual, tempfile.gettempdir())


@cache
def _writable_cache(usual: Path, temporary: str) -> Path:
    if is_writable(usual):
        return usual
    private = Path(temporary, f"auricle-cache-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    if private.lstat().st_uid != os.getuid():
        raise UserError(f"{usual} is read-only, and {private} is another user's. Set XDG_CACHE_HOME to a folder.")
    return private


def lasting_path(path: str | Path) -> Path:
    """Resolve an output path. A job's unpacked working folder is deleted when the job ends, so avoid it."""
    in_job_copy = "working_dir_files" in Path.cwd().parts
    base = Path(os.environ.get(ORIGIN) or Path.home()) if in_job_copy else Path.cwd()
    return (base / Path(path).expanduser()).resolve()


def open_location(location: str) -> tuple[fs.FileSystem, str]:
    """The file system of a path or URI, and the path within it."""
    if not is_remote(location):
        return fs.LocalFileSystem(), location
    scheme, _, rest = location.partition("://")
    path, _, query = rest.partition("?")
    return _bucket(f"{scheme}://{path.partition('/')[0]}?{query}"), path.rstrip("/")


def open_file(location: str) -> pa.NativeFile:
    """A user's file, for reading. Its name need not be UTF-8."""
    if not is_remote(location):
        return pa.OSFile(os.fsencode(location))
    system, path = open_location(location)
    return system.open_input_file(path)


def require_visible(location: str) -> None:
    """Called on a worker, for a file that the driver found."""
    if not is_remote(location) and not os.path.exists(location):
        raise UserError(f"A worker can't see {location}. On a cluster, put recordings in shared storage.")


@cache
def _bucket(uri: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(uri)[0]


def in_threads(function: Callable[[Any], T], items: Iterable[Any], threads: int = 8) -> Iterator[T]:
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def in_slices(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
