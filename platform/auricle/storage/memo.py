"""What is remembered between commands only to save time. Losing it changes no result."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from auricle.storage.files import cache_folder, write_atomically
from auricle.storage.keys import fingerprint


@contextmanager
def remembered(kind: str, *key: str) -> Iterator[dict[str, Any]]:
    """A dict of JSON values in the user's cache. Additions are kept, even if the work is interrupted."""
    path, stored = cache_folder() / kind / f"{fingerprint(*key)}.json", {}
    with suppress(OSError, ValueError, TypeError):
        stored = dict(json.loads(path.read_bytes()))
    known = dict(stored)
    try:
        yield known
    finally:
        if known != stored:
            with suppress(OSError):
                write_atomically(path, json.dumps(known).encode())
