"""Recordings that a table holds as bytes, as Hugging Face's do. Decoders and workers need them as files."""

import re

from auricle.errors import UserError
from auricle.storage.files import cache_folder, write_atomically
from auricle.storage.keys import fingerprint

_LONGEST_NAME = 60  # characters, so that it fits a file system's 255 bytes


def unpacked(cell: object) -> object:
    """The path of a cached copy for a cell with a file's bytes; any other cell as it is."""
    if not isinstance(cell, dict) or not isinstance(content := cell.get("bytes"), bytes):
        return cell
    name = re.split(r"[/\\\0]", str(cell.get("path") or ""))[-1][-_LONGEST_NAME:].lstrip(".") or "recording.wav"
    path = cache_folder() / "embedded" / fingerprint(content) / name
    try:
        if not path.is_file() or path.stat().st_size != len(content):
            write_atomically(path, content)
    except OSError as error:
        raise UserError(f"{path} can't be written: {error}. Set XDG_CACHE_HOME to a folder with room.") from None
    return str(path)
