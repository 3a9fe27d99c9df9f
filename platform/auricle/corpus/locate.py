"""Finding the file that a table's cell names."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from pyarrow import fs

from auricle.corpus.media import MEDIA_SUFFIXES
from auricle.storage.files import is_remote, open_location

SEARCH_DEPTH = 6


def media_files(root: str) -> list[str]:
    """The recordings under a folder or URI, as relative paths."""
    if is_remote(root):
        system, path = open_location(root)
        found = [f.path[len(path) + 1 :] for f in system.get_file_info(fs.FileSelector(path, True, True)) if f.is_file]
    else:
        found = []
        for folder, folders, names in os.walk(root, followlinks=True):
            relative = Path(folder).relative_to(root)
            too_deep = len(relative.parts) >= SEARCH_DEPTH
            folders[:] = [] if too_deep else [name for name in folders if not name.startswith((".", "__"))]
            found += [(relative / name).as_posix() for name in names if not name.startswith(".")]
    return sorted(name for name in found if PurePosixPath(name).suffix.lower() in MEDIA_SUFFIXES)


def join(root: str, name: str) -> str:
    base, mark, query = root.partition("?") if is_remote(root) else (root, "", "")
    return f"{base.rstrip('/')}/{name}{mark}{query}"


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold()).parts


class Locator:
    def __init__(self, root: str) -> None:
        self.root = root

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[tuple[str, ...], str]]]:
        """Each file under its name, with and without the extension."""
        index = defaultdict(list)
        for name in media_files(self.root):
            for parts in (_parts(name), _parts(name.rpartition(".")[0])):
                index[parts[-1]].append((parts, join(self.root, name)))
        return index

    def find(self, typed: str) -> str:
        """The path of the file, or FileNotFoundError with the cause."""
        if is_remote(typed) and "?" not in typed:
            system, path = open_location(typed)
            if not system.get_file_info(path).is_file:
                raise FileNotFoundError("no such object")
            return typed
        if "://" in typed:
            raise FileNotFoundError("only files, s3:// and gs:// are opened, with no options")
        name = typed.replace("\\", "/")
        for spelling in () if is_remote(self.root) else (typed, name):
            if os.path.isfile(path := os.path.join(self.root, os.path.expanduser(spelling))):
                return os.path.abspath(path)
        wanted = _parts(name)
        candidates = self._by_name.get(wanted[-1], []) if wanted else []
        matches = [path for parts, path in candidates if parts == wanted]
        if not matches and re.match(r"/|[A-Za-z]:/", name):  # written on another machine
            inside = [(len(parts), path) for parts, path in candidates if wanted[-len(parts) :] == parts]
            matches = [path for depth, path in inside if depth == max(inside)[0]]
        matches = matches or [path for parts, path in candidates if parts[-len(wanted) :] == wanted]
        if len(matches) > 1:
            raise FileNotFoundError(f"it could be {matches[0]} or {matches[1]}")
        if not matches:
            raise FileNotFoundError("no such file")
        return matches[0]
