"""Content hashes of files, remembered while a file is untouched."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from typing import Any

from auricle import console
from auricle.errors import UserError
from auricle.storage.files import Spread, in_threads, is_remote, open_file, require_visible
from auricle.storage.memo import remembered
from auricle.storage.stamps import Stamp, stamps

# Work is counted in bytes, and opening a file costs as much as reading so many.
OPENING_BYTES = 200_000
TASK_BYTES, THREAD_BYTES = 500_000_000, 4_000_000
FEW_TASKS = 4  # so few don't repay the start of workers
BLOCK_BYTES = 1 << 20

_ABSENT = Stamp(0, None)


def digests(
    paths: Iterable[str], hashed: Mapping[str, str] | None = None, spread: Spread | None = None
) -> dict[str, str]:
    """`hashed` has those that this command has looked at already. If much is left to read, `spread` reads it."""
    wanted, hashed = dict.fromkeys(paths), hashed or {}
    others = _remembered_or_read([path for path in wanted if path not in hashed], spread)
    return {path: hashed.get(path) or others[path] for path in wanted}


def _remembered_or_read(paths: list[str], spread: Spread | None) -> dict[str, str]:
    stamped = dict.fromkeys(paths, _ABSENT) | stamps(paths)  # first, so that a change while reading shows next time
    folders = [os.path.dirname(path.partition("?")[0] if is_remote(path) else path) for path in paths]
    with ExitStack() as stack:
        by_folder = {folder: stack.enter_context(remembered("digests", folder)) for folder in set(folders)}
        memos = {path: by_folder[folder] for path, folder in zip(paths, folders)}
        found = {path: memo[path][1] for path, memo in memos.items() if _is_current(memo.get(path), stamped[path])}
        for path, digest in _read({path: stamped[path].size for path in paths if path not in found}, spread):
            found[path], memos[path][path] = digest, [stamped[path].marks, digest]
    return found


def _is_current(known: list[Any] | None, stamp: Stamp) -> bool:
    return bool(known and stamp.marks and known[0] == stamp.marks)


def _read(sizes: dict[str, int], spread: Spread | None) -> Iterator[tuple[str, str]]:
    tasks = _in_batches(sizes, TASK_BYTES)
    is_much = len(tasks) > FEW_TASKS
    with console.progress("Hashing", len(sizes)) if is_much else nullcontext(int) as advance:
        for found in spread(_hash_on_worker, tasks) if spread and is_much else _hash_in_threads(sizes):
            yield from found.items()
            advance(len(found))


def _in_batches(sizes: dict[str, int], work: int) -> list[dict[str, int]]:
    batches: list[dict[str, int]] = []
    room = 0
    for path, size in sizes.items():
        if room <= 0:
            batches.append({})
            room = work
        batches[-1][path] = size
        room -= OPENING_BYTES + size
    return batches


def _hash_on_worker(sizes: dict[str, int]) -> dict[str, str]:
    for path in sizes:
        require_visible(path)
    return {path: digest for found in _hash_in_threads(sizes) for path, digest in found.items()}


def _hash_in_threads(sizes: dict[str, int]) -> Iterator[dict[str, str]]:
    return in_threads(lambda batch: {path: _hash(path) for path in batch}, _in_batches(sizes, THREAD_BYTES))


def _hash(path: str) -> str:
    digest = hashlib.sha256()
    try:
        with open_file(path) as file:
            while block := file.read(BLOCK_BYTES):
                digest.update(block)
    except OSError as error:
        raise UserError(f"{path} can't be opened: {error}. Check its permissions.") from None
    return digest.hexdigest()[:32]
