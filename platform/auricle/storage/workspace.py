"""The workspace: a folder, or an S3 or GCS prefix, whose files appear whole or not at all."""

import errno
import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from auricle.errors import Damaged, RunFailed, StorageError, UserError, Vanished
from auricle.storage.files import is_remote, is_writable, lasting_path, open_atomically, open_location

MARKER = "workspace.json"
# The version of each stored format. A change raises it, and adds a migration and a stored example.
FORMATS = {"workspace": 1, "features": 2, "fits": 2, "search": 2, "run": 3, "model": 2}
_FORMAT_KEY = b"auricle.format"
_AGAIN = "Finished work is kept, and the same command continues."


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
            if workspace.exists(MARKER):
                workspace._check_marker()
            elif create:
                workspace._create()
            else:
                raise UserError(f"There is no workspace at {workspace.root}. Name yours with --workspace.")
        except (OSError, RunFailed) as error:
            cause = getattr(error.__cause__ or error, "strerror", None) or error.__cause__ or error
            raise UserError(f"The workspace {location} can't be used: {cause}. Check it, or name another.") from None
        return workspace

    def _create(self) -> None:
        self.require_writable()
        if not self.remote and not any(Path(self.root).glob("*")):
            self.write(".gitignore", b"*\n")  # also keeps it out of `--working-dir` uploads
        self.write_json(MARKER, {}, "workspace")

    def _check_marker(self) -> None:
        try:
            self.read_json(MARKER, "workspace")
        except Damaged:
            # Another program's file of this name must not be overwritten.
            if not _json_bytes({}, "workspace").startswith(self.read(MARKER).rstrip(b"\0")):
                raise UserError(
                    f"{self.path(MARKER)} is not Auricle's. Delete it, or name another workspace."
                ) from None
            if self.is_writable():
                self.write_json(MARKER, {}, "workspace")

    @property
    def remote(self) -> bool:
        return is_remote(self.root)

    def is_writable(self) -> bool:
        return self.remote or is_writable(Path(self.root))

    def require_writable(self) -> None:
        """Called before work whose results could not be kept."""
        if not self.is_writable():
            raise UserError(
                f"The workspace {self.root} is read-only. Make it writable, or name another with --workspace."
            )

    def require_visible(self) -> None:
        """Called on a worker before it does work whose results it could not hand back."""
        if not self.exists(MARKER):
            raise UserError(
                f"A node of the cluster can't see the workspace {self.root}. "
                "Give --workspace a folder that all nodes share, or an s3:// or gs:// URI."
            )

    def path(self, name: str) -> str:
        """The path or URI by which other programs open `name`."""
        base, mark, query = self.root.partition("?") if self.remote else (self.root, "", "")
        return f"{base.rstrip('/')}/{name}{mark}{query}"

    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        system, root = open_location(self.root)
        return system, f"{root}/{name}".rstrip("/")

    def exists(self, name: str) -> bool:
        system, path = self.locate(name)
        with self._reading(name):
            return bool(system.get_file_info(path).type != fs.FileType.NotFound)

    def files(self, folder: str, suffix: str = "") -> dict[str, int]:
        """The size of each file under `folder`, by its name in the workspace."""
        return {name: info.size for name, info in self.listing(folder).items() if name.endswith(suffix)}

    def listing(self, folder: str) -> dict[str, fs.FileInfo]:
        system, path = self.locate(folder)
        skip = len(self.locate("")[1]) + 1
        found = []
        with self._reading(folder), suppress(NotADirectoryError):
            found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return {info.path[skip:]: info for info in sorted(found, key=lambda info: info.path) if info.is_file}

    def read(self, name: str) -> bytes:
        system, path = self.locate(name)
        with self._reading(name), system.open_input_stream(path, compression=None) as stream:
            return stream.read()

    def write(self, name: str, content: bytes | memoryview) -> None:
        with self._writing(name) as file:
            file.write(content)

    @contextmanager
    def _writing(self, name: str) -> Iterator[BinaryIO]:
        system, path = self.locate(name)
        with self._changing(name):
            if not self.remote:
                with open_atomically(Path(path)) as file:
                    yield file
                return
            # An object appears once its stream is closed, even by an error, so its content must be whole by then.
            yield (content := io.BytesIO())
            with system.open_output_stream(path, compression=None) as stream:
                stream.write(content.getbuffer())

    def delete(self, names: Iterable[str]) -> None:
        """Delete these files, and the folders that this leaves empty."""
        folders: set[PurePosixPath] = set()
        for name in names:
            system, path = self.locate(name)
            with self._changing(name), suppress(FileNotFoundError):
                system.delete_file(path)
            folders.update(PurePosixPath(name).parents[:-1])
        for folder in () if self.remote else sorted(folders, reverse=True):
            with suppress(OSError):  # it holds something else
                Path(self.root, folder).rmdir()

    def write_json(self, name: str, content: dict[str, Any], kind: str) -> None:
        self.write(name, _json_bytes(content, kind))

    def read_json(self, name: str, kind: str) -> dict[str, Any]:
        try:
            content = json.loads(self.read(name))
            version = int(content.pop("format"))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Damaged(f"{self.path(name)} is damaged.") from None
        self._check_format(kind, version, name)
        return content

    def write_table(self, name: str, table: pa.Table, kind: str, **options: Any) -> None:
        self.write_parts(name, [table], kind, **options)

    def write_parts(
        self, name: str, parts: Iterable[pa.Table], kind: str, row_group_size: int | None = None, **options: Any
    ) -> None:
        """One table from at least one part, so that it needn't be whole in memory."""
        with self._writing(name) as sink, ExitStack() as stack:
            writer = None
            for part in parts:
                if writer is None:
                    schema = part.schema.with_metadata((part.schema.metadata or {}) | {_FORMAT_KEY: str(FORMATS[kind])})
                    writer = stack.enter_context(pq.ParquetWriter(sink, schema, **options))
                writer.write_table(part, row_group_size)

    def read_table(self, name: str, kind: str, columns: list[str] | None = None) -> pa.Table:
        with self.open_table(name, kind) as file:
            return file.read(columns, use_threads=False)

    @contextmanager
    def open_table(self, name: str, kind: str) -> Iterator[pq.ParquetFile]:
        system, path = self.locate(name)
        with self._reading(name), system.open_input_file(path) as source:
            try:
                file = pq.ParquetFile(source, pre_buffer=self.remote, page_checksum_verification=True)
                self._check_format(kind, int((file.metadata.metadata or {})[_FORMAT_KEY]), name)
                yield file
            except (pa.ArrowInvalid, KeyError, OSError) as error:
                # Arrow reports a bad page as an OSError too, but with no error number.
                if isinstance(error, OSError) and (error.errno or self.remote):
                    raise
                raise Damaged(f"{self.path(name)} is damaged.") from None

    def _check_format(self, kind: str, version: int, name: str) -> None:
        if version > FORMATS[kind]:
            raise UserError(
                f"{self.path(name)} has {kind} format {version}; this Auricle reads {FORMATS[kind]}. Upgrade Auricle."
            )

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise Damaged(f"{self.path(name)} is missing.") from None
        except OSError as error:
            raise StorageError(f"{self.path(name)} could not be read: {error.strerror or error}. {_AGAIN}") from error

    @contextmanager
    def _changing(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            failure = f"{self.path(name)} could not be written: {error.strerror or error}."
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise UserError(f"{failure} Make its folder writable, or name another.") from None
            if error.errno == errno.ENOENT:
                raise Vanished(f"{failure} Its folder was deleted meanwhile. {_AGAIN}") from error
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = " Make room (see `auricle workspace show`)." if full else ""
            raise StorageError(f"{failure}{remedy} {_AGAIN}") from error


def _json_bytes(content: dict[str, Any], kind: str) -> bytes:
    return json.dumps({**content, "format": FORMATS[kind]}, indent=1).encode()
