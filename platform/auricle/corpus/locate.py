"""Finding the file that a table's cell names."""

import difflib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from pyarrow import fs

from auricle.corpus.media import MEDIA_SUFFIXES
from auricle.corpus.names import side_in
from auricle.corpus.values import plain, unpadded
from auricle.settings import to_text
from auricle.storage.files import is_remote, open_location
from auricle.storage.stamps import object_info

SEARCH_DEPTH = 6
MOST_COMPARED = 5000
NO_SUCH_FILE = "no such file"


def as_shown(path: str) -> str:
    """A path as text, whatever bytes its names are made of."""
    if path.isascii():
        return path
    return "/".join(to_text(part.encode(errors="surrogateescape")) for part in path.split("/"))


def suffix(name: str) -> str:
    return os.path.splitext(bare(name))[1].lower()


def is_media(name: str) -> bool:
    return name[name.rfind(".") :].lower() in MEDIA_SUFFIXES


def bare(location: str) -> str:
    """A URI without its options."""
    return location.partition("?")[0] if is_remote(location) else location


def base_name(location: str) -> str:
    return bare(location).rstrip("/").rpartition("/")[2]


def join(root: str, name: str) -> str:
    base = bare(root)
    return f"{base.rstrip('/')}/{name}{root[len(base) :]}"


def parent(location: str) -> str:
    if not is_remote(location):
        return os.path.dirname(os.path.abspath(location))
    above = bare(location).rstrip("/").rpartition("/")[0]
    return location if above.endswith(":/") else above + location[len(bare(location)) :]


def kind_of(location: str) -> str | None:
    """Either file or folder, or None if nothing is there."""
    if not is_remote(location):
        return "folder" if os.path.isdir(location) else "file" if os.path.exists(location) else None
    return {fs.FileType.File: "file", fs.FileType.Directory: "folder"}.get(object_info(location).type)


def is_plain_uri(name: str) -> bool:
    return is_remote(name) and "?" not in name


def all_files(root: str, depth: int = SEARCH_DEPTH) -> list[str]:
    """The files up to `depth` folders under a folder or URI, as relative paths. Hidden ones and workspaces aren't."""
    if is_remote(root):
        system, path = open_location(root)
        listed = system.get_file_info(fs.FileSelector(path, True, depth > 0))
        found = [one.path[len(path) + 1 :] for one in listed if one.is_file]
        return sorted(name for name in found if name.count("/") <= depth and not re.search(r"(^|/)(\.|__.*/)", name))
    found = []
    for folder, folders, names in os.walk(root, followlinks=True):
        above = "" if folder == root else os.path.relpath(folder, root) + "/"
        skipped = ("demo",) if "workspace.json" in names else ()
        folders[:] = [one for one in folders if not one.startswith((".", "__")) and one not in skipped]
        if above.count("/") >= depth:
            folders.clear()
        found += [above + name for name in names if not name.startswith(".")]
    return sorted(found)


def folders_in(root: str) -> list[str]:
    if not is_remote(root):
        return sorted(next(os.walk(root), ("", [], []))[1])
    system, path = open_location(root)
    return sorted(one.base_name for one in system.get_file_info(fs.FileSelector(path, True)) if not one.is_file)


def recordings_among(names: Iterable[str]) -> list[str]:
    """Sound, video and arrays, less the arrays that are stored beside a recording."""
    media = list(filter(is_media, names))
    stems = {name.rpartition(".")[0] for name in media if not name.lower().endswith(".npy")}

    def is_beside_one(name: str) -> bool:
        stem = name.rpartition(".")[0]
        return name.lower().endswith(".npy") and (stem in stems or stem.rpartition(".")[0] in stems)

    return [name for name in media if not is_beside_one(name)]


def media_files(root: str) -> list[str]:
    return recordings_among(all_files(root))


def without_suffix(path: str) -> str:
    """A recording's path as text with slashes, less its extension."""
    text = unicodedata.normalize("NFC", as_shown(bare(path))).replace("\\", "/")
    return text.rpartition(".")[0] if is_media(text) else text


def _folded(name: str) -> str:
    """As two spellings of one path are compared."""
    return unicodedata.normalize("NFC", as_shown(name)).casefold().removeprefix("./")


def near_miss(typed: str, others: list[str]) -> str | None:
    """The one of `others` that a misspelt name most likely means."""
    stems = {_folded(base_name(path)).rpartition(".")[0]: path for path in others[:MOST_COMPARED]}
    wanted = _folded(typed.replace("\\", "/")).rpartition("/")[2]
    close = difflib.get_close_matches(wanted.rpartition(".")[0] if is_media(wanted) else wanted, stems, 1, 0.7)
    return stems[close[0]] if close else None


class Locator:
    def __init__(self, root: str, home: str | None = None, side: str | None = None) -> None:
        """`home` is the table's own folder, if that isn't the root. `side` is the split that the table is named for,
        which settles a name that the folders of several splits hold.
        """
        self.root, self.side = root if is_remote(root) else os.path.abspath(os.path.expanduser(root)), side
        starts = dict.fromkeys([home or self.root, self.root])
        self.starts = [folder for folder in starts if not is_remote(folder)]

    @cached_property
    def files(self) -> list[str]:
        return all_files(self.root)

    @cached_property
    def recordings(self) -> list[str]:
        return recordings_among(self.files)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Each recording under its name, with and without the extension."""
        index = defaultdict(list)
        for name in filter(is_media, self.files):
            index[_folded(name).rpartition("/")[2]].append(name)
        for name in self.recordings:
            index[_folded(name).rpartition("/")[2].rpartition(".")[0]].append(name)
        return dict(index)

    @cached_property
    def _padded(self) -> dict[str, list[str]]:
        """Names such as 007 under the number that a spreadsheet makes of them."""
        index = defaultdict(list)
        for name in self._by_name:
            if name.isdecimal():
                index[unpadded(name)].append(name)
        return dict(index)

    def knows(self, cell: str) -> bool:
        """Whether a recording has the name that a cell ends with."""
        return _folded(plain(cell).replace("\\", "/")).rpartition("/")[2] in self._by_name

    def find(self, typed: str) -> str:
        """The path of the file, or FileNotFoundError with the cause."""
        if is_plain_uri(typed):
            if kind_of(typed) != "file":
                raise FileNotFoundError("no such object")
            return typed
        if "://" in typed:
            raise FileNotFoundError("only files, s3:// and gs:// are opened, with no options")
        name = typed.replace("\\", "/")
        if found := self.as_typed(typed) or self._searched(plain(name)) or _in_other_bytes(name):
            return found
        if len(padded := self._padded.get(plain(name), [])) == 1 and (found := self._searched(padded[0])):
            return found
        raise FileNotFoundError(NO_SUCH_FILE)

    def as_typed(self, typed: str) -> str | None:
        for start in self.starts:
            for spelling in dict.fromkeys((typed, typed.replace("\\", "/"))):
                if os.path.isfile(path := os.path.join(start, os.path.expanduser(spelling))):
                    return os.path.normpath(path)
        return None

    def _searched(self, name: str) -> str | None:
        wanted = "/" + _folded(name)
        spelt = {}
        for found in self._by_name.get(wanted.rpartition("/")[2], ()):
            whole = "/" + _folded(found)
            spelt[found] = whole if whole.rpartition("/")[2] == wanted.rpartition("/")[2] else whole.rpartition(".")[0]
        matches = [found for found, path in spelt.items() if path == wanted]
        if not matches and re.match(r"/|[A-Za-z]:/", name):  # written on another machine
            inside = {found: path.count("/") for found, path in spelt.items() if wanted.endswith(path)}
            matches = [found for found, depth in inside.items() if depth == max(inside.values())]
        matches = matches or [found for found, path in spelt.items() if path.endswith(wanted)]
        if len(matches) > 1 and self.side:
            matches = [found for found in matches if side_in(found.rpartition("/")[0]) == self.side] or matches
        if len(matches) > 1:
            raise FileNotFoundError(f"it could be {as_shown(matches[0])} or {as_shown(matches[1])}")
        return join(self.root, matches[0]) if matches else None


def _in_other_bytes(path: str) -> str | None:
    """The file that `as_shown` gives this absolute path for."""
    if path.isascii() or not path.startswith("/"):
        return None
    found = "/"
    for part in path.split("/"):
        if not os.path.exists(os.path.join(found, part)) and os.path.isdir(found):
            part = next((name for name in os.listdir(found) if _folded(name) == _folded(part)), part)
        found = os.path.join(found, part)
    return found if os.path.isfile(found) else None
