"""Content hashes of files, remembered while a file is untouched."""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Iterable

from auricle.errors import UserError
from auricle.storage.files import in_threads, is_remote, open_file, open_location
from auricle.storage.memo import remembered

# A file changed this recently could change again without its timestamps moving.
SETTLED_SECONDS = 2


def _stamp(path: str) -> list[int] | None:
    if is_remote(path):
        system, inner = open_location(path)
        info = system.get_file_info(inner)
        stamp = [info.size, info.mtime_ns]
    else:
        status = os.stat(path)
        stamp = [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
    return stamp if time.time() - stamp[-1] / 1e9 > SETTLED_SECONDS else None


def _digest(path: str, known: list[object] | None) -> list[object]:
    try:
        stamp = _stamp(path)
        if stamp and known and known[0] == stamp:
            return known
        with open_file(path) as file:
            return [stamp, hashlib.file_digest(file, "sha256").hexdigest()[:32]]
    except OSError as error:
        raise UserError(f"{path} can't be opened: {error}. Check its permissions.") from None


def digests(paths: Iterable[str]) -> dict[str, str]:
    by_folder = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_folder[os.path.dirname(path)].append(path)
    found: dict[str, str] = {}
    for folder, files in by_folder.items():
        with remembered("digests", folder) as known:
            jobs = [(path, known.get(path)) for path in files]
            known.update(zip(files, in_threads(lambda job: _digest(*job), jobs)))
        found |= {path: str(known[path][1]) for path in files}
    return found
