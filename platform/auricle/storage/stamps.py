"""The size and age of many files, without a request for each one in a bucket."""

import os
import posixpath
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from pyarrow import fs

from auricle.errors import UserError
from auricle.storage.files import in_slices, in_threads, is_remote, open_location

# A file changed this recently could change again without its timestamps moving.
SETTLED_SECONDS = 2
WORTH_LISTING = 8  # fewer objects of a folder are asked for singly, since it may hold millions of others
STATS_FOR_A_THREAD = 500


class Stamp(NamedTuple):
    size: int
    marks: list[int] | None  # they change with the content; None if the file is too new to be sure of that


def stamps(paths: Iterable[str]) -> dict[str, Stamp]:
    """Of those paths and URIs that exist."""
    distinct = list(dict.fromkeys(paths))
    found = _of_objects([path for path in distinct if is_remote(path)])
    for part in in_threads(
        _of_files, in_slices([path for path in distinct if not is_remote(path)], STATS_FOR_A_THREAD)
    ):
        found |= part
    return found


def _stamp(size: int, *marks: int) -> Stamp:
    """The last mark is the time of the last change."""
    return Stamp(size, [size, *marks] if time.time() - marks[-1] / 1e9 > SETTLED_SECONDS else None)


def _of_files(paths: Sequence[str]) -> dict[str, Stamp]:
    found = {}
    for path in paths:
        with suppress(OSError):  # whoever opens it says why it can't be
            status = os.stat(path)
            found[path] = _stamp(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    return found


def _of_objects(uris: list[str]) -> dict[str, Stamp]:
    # A bucket's file system is made once, so its identity tells servers apart.
    places = {uri: open_location(uri) for uri in uris}
    systems = {id(system): system for system, _ in places.values()}
    listed: dict[tuple[int, str], fs.FileInfo] = {}
    for key, system in systems.items():
        selectors = _selectors([path for own, path in places.values() if own is system])
        for infos in in_threads(lambda job: _listed(*job), [(system, selector) for selector in selectors]):
            listed |= {(key, info.path): info for info in infos}
    found = {uri: listed.get((id(system), path)) for uri, (system, path) in places.items()}
    unlisted = [uri for uri, info in found.items() if info is None]
    found |= dict(zip(unlisted, in_threads(object_info, unlisted)))
    # Some servers list milliseconds that they don't state for a single object.
    return {
        uri: _stamp(info.size, info.mtime_ns // 10**9 * 10**9) for uri, info in found.items() if info and info.is_file
    }


def _selectors(paths: list[str]) -> list[fs.FileSelector]:
    """Each folder that holds many of the paths, and each whose many subfolders hold some."""
    folders = Counter(map(posixpath.dirname, paths))
    parents = Counter(map(posixpath.dirname, folders))
    trees = {parent for parent, count in parents.items() if parent and count >= WORTH_LISTING}
    flat = [name for name, count in folders.items() if count >= WORTH_LISTING and posixpath.dirname(name) not in trees]
    return [fs.FileSelector(name, allow_not_found=True, recursive=name in trees) for name in {*trees, *flat}]


def _listed(system: fs.FileSystem, selector: fs.FileSelector) -> list[fs.FileInfo]:
    try:
        return system.get_file_info(selector)
    except OSError:  # one may be allowed to read objects but not to list them
        return []


def object_info(uri: str) -> fs.FileInfo:
    system, path = open_location(uri)
    try:
        return system.get_file_info(path)
    except OSError as error:
        raise UserError(f"{uri} can't be read: {error}. Check the URI and your credentials.") from None
