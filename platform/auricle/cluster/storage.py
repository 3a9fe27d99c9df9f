"""The workspace: a folder, or an S3 or GCS prefix, whose files appear whole or not at all."""

import io
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from auricle.errors import RunFailed, UserError

REMOTE_SCHEMES = ("s3://", "gs://", "gcs://")
ORIGIN = "AURICLE_ORIGIN"
MARKER = "workspace.json"
# The version of each stored format. A change raises it, and adds a migration and a stored example.
FORMATS = {"workspace": 1, "features": 1, "fits": 1, "run": 1, "model": 1}
_FORMAT_KEY = b"auricle.format"

T = TypeVar("T")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "auricle"


def is_remote(location: str) -> bool:
    return location.startswith(REMOTE_SCHEMES)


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


@cache
def _bucket(uri: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(uri)[0]


def in_threads(function: Callable[[Any], T], items: Iterable[Any], threads: int = 8) -> Iterator[T]:
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def check_format(kind: str, version: int, source: str) -> None:
    if version > FORMATS[kind]:
        raise UserError(f"{source} has {kind} format {version}; this Auricle reads {FORMATS[kind]}. Upgrade Auricle.")


@dataclass(frozen=True)
class Workspace:
    root: str

    @classmethod
    def open(cls, location: str | Path | None = None, create: bool = True) -> "Workspace":
        location = str(location or os.environ.get("AURICLE_WORKSPACE") or "auricle-workspace")
        if "://" in location and not is_remote(location):
            raise UserError(f"The workspace {location!r} has an unknown scheme. Give a folder, s3:// or gs://.")
        workspace = cls(location if is_remote(location) else str(lasting_path(location)))
        try:
            if not workspace.exists(MARKER):
                if not create:
                    raise UserError(f"There is no workspace at {workspace.root}. Name yours with --workspace.")
                if not workspace.remote and not any(Path(workspace.root).glob("*")):
                    workspace.write(".gitignore", b"*\n")  # also keeps it out of `--working-dir` uploads
                workspace.write_json(MARKER, {}, "workspace")
            workspace.read_json(MARKER, "workspace")
        except (OSError, RunFailed) as error:
            raise UserError(f"The workspace {location} can't be used: {error}. Check it, or name another.") from None
        return workspace

    @property
    def remote(self) -> bool:
        return is_remote(self.root)

    def path(self, name: str) -> str:
        """The path or URI by which other programs open `name`."""
        base, mark, query = self.root.partition("?") if self.remote else (self.root, "", "")
        return f"{base.rstrip('/')}/{name}{mark}{query}"

    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        system, root = open_location(self.root)
        return system, f"{root}/{name}".rstrip("/")

    def exists(self, name: str) -> bool:
        system, path = self.locate(name)
        return bool(system.get_file_info(path).type != fs.FileType.NotFound)

    def files(self, folder: str, suffix: str = "") -> dict[str, int]:
        """The size of each file under `folder`, by its name in the workspace."""
        system, path = self.locate(folder)
        skip = len(self.locate("")[1]) + 1
        found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return dict(sorted((f.path[skip:], f.size) for f in found if f.is_file and f.path.endswith(suffix)))

    def read(self, name: str) -> bytes:
        system, path = self.locate(name)
        with system.open_input_stream(path, compression=None) as stream:
            return stream.read()

    def write(self, name: str, content: bytes | memoryview) -> None:
        system, path = self.locate(name)
        try:
            if self.remote:  # an object appears only once its upload is complete
                with system.open_output_stream(path, compression=None) as stream:
                    stream.write(content)
            else:
                write_atomically(Path(path), content)
        except OSError as error:
            raise RunFailed(
                f"{self.path(name)} could not be written: {error.strerror or error}. Finished work is kept. "
                "Make room (see `auricle workspace show`) and run the same command again."
            ) from None

    def delete(self, folder: str) -> None:
        system, path = self.locate(folder)
        if self.exists(folder):
            system.delete_dir(path)

    def write_json(self, name: str, content: dict[str, Any], kind: str) -> None:
        self.write(name, json.dumps({**content, "format": FORMATS[kind]}, indent=1).encode())

    def read_json(self, name: str, kind: str) -> dict[str, Any]:
        content = json.loads(self.read(name))
        check_format(kind, content.pop("format"), self.path(name))
        return content

    def write_table(self, name: str, table: pa.Table, kind: str, **options: Any) -> None:
        sink = io.BytesIO()  # Arrow's own buffer doubles as it grows
        metadata = {**(table.schema.metadata or {}), _FORMAT_KEY: str(FORMATS[kind])}
        pq.write_table(table.replace_schema_metadata(metadata), sink, **options)
        self.write(name, sink.getbuffer())

    def read_table(self, name: str, kind: str, columns: list[str] | None = None) -> pa.Table:
        system, path = self.locate(name)
        try:
            with system.open_input_file(path) as source:
                file = pq.ParquetFile(source)
                check_format(kind, int(file.metadata.metadata[_FORMAT_KEY]), self.path(name))
                return file.read(columns, use_threads=False)
        except pa.ArrowInvalid as error:
            raise UserError(f"{self.path(name)} is damaged: {error} Delete it to have it computed again.") from None


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
