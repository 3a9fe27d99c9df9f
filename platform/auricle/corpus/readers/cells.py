"""What all readers share: limits, and how a cell becomes text."""

import json
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from auricle.corpus.media import MEDIA_SUFFIXES
from auricle.errors import UserError

MAX_TABLE_BYTES = 512 << 20
MAX_ROWS = 3_000_000
HEADER_WITHIN_ROWS = 50
FILE_COLUMNS = (
    *("file", "filename", "filepath", "path", "audio", "audiofile", "audiopath", "audiofilename", "slicefilename"),
    *("fname", "wav", "wavfile", "video", "videofile", "videopath", "clip", "recording", "embedding"),
)

RawRows = Iterable[tuple[int, Iterable[object]]]  # cells with their line number
Rows = list[tuple[int, list[str]]]


def simplify(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def is_media(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in MEDIA_SUFFIXES


def within_limit(size: int, limit: int, unit: str, location: str) -> None:
    if size > limit:
        raise UserError(f"{location} is past the limit of {limit:,} {unit} for a table. Split it.")


def cell_text(cell: object) -> str:
    if isinstance(cell, dict):  # Hugging Face stores a recording as {"path": ...}
        cell = cell.get("path")
    if isinstance(cell, list | tuple | np.ndarray):
        return json.dumps([cell_text(item) for item in cell])
    if isinstance(cell, set | frozenset):
        return json.dumps(sorted(map(cell_text, cell)))
    if cell is None or cell is pd.NA or cell != cell:
        return ""
    if isinstance(cell, float | np.floating) and cell.is_integer():
        cell = int(cell)
    return unicodedata.normalize("NFC", str(cell)).strip("\ufeff\u200b\0").strip()


def as_text(rows: RawRows, location: str) -> Rows:
    """The rows that aren't empty."""
    kept = []
    for line, cells in rows:
        within_limit(line, MAX_ROWS, "rows", location)
        if any(texts := [cell_text(cell) for cell in cells]):
            kept.append((line, texts))
    return kept


def record_rows(records: list[dict[str, object]]) -> RawRows:
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("each line must be an object")
    names = list(dict.fromkeys(name for record in records for name in record))
    return enumerate([names, *([record.get(name) for name in names] for record in records)])
