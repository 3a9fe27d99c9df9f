"""What all readers share: limits, and how a cell becomes text."""

import json
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from auricle.corpus.locate import suffix
from auricle.corpus.values import from_spreadsheet_text
from auricle.errors import UserError
from auricle.settings import to_text
from auricle.storage.files import open_file

MAX_TABLE_BYTES = 512 << 20
MAX_ROWS = 3_000_000
MAX_CELLS = 200_000_000
HEADER_WITHIN_ROWS = 50
UNCOMPUTED = "#UNCOMPUTED!"  # stands for a formula that has no stored value

RawRows = Iterable[tuple[int, Iterable[object]]]  # cells with their line number
Rows = list[tuple[int, list[str]]]


def within_limit(size: int, limit: int, unit: str, location: str) -> None:
    if size > limit:
        raise UserError(f"{location} is past the limit of {limit:,} {unit} for a table. Split it.")


def read_bytes(location: str) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    try:
        with open_file(location) as file:
            within_limit(file.size(), MAX_TABLE_BYTES, "bytes", location)
            if suffix(location) != ".gz":
                return file.read()
            unpacked, blocks = pa.CompressedInputStream(file, "gzip"), list[bytes]()
            while block := unpacked.read(1 << 24):
                blocks.append(block)
                within_limit(sum(map(len, blocks)), MAX_TABLE_BYTES, "bytes", location)
            return b"".join(blocks)
    except OSError as error:
        raise UserError(f"{location} can't be read: {error}. Check the file and its permissions.") from None


def read_lines(location: str) -> list[tuple[int, str]]:
    """The lines that aren't empty, with their numbers."""
    lines = to_text(read_bytes(location)).splitlines()
    within_limit(len(lines), MAX_ROWS, "rows", location)
    return [(number, text) for number, line in enumerate(lines, 1) if (text := cell_text(line).strip())]


def cell_text(cell: object) -> str:
    if isinstance(cell, str) and cell.isascii():  # nearly all are
        return from_spreadsheet_text(cell.strip(" \t\n\r\0"))
    if isinstance(cell, dict):  # Hugging Face stores a recording as {"path": ...}
        cell = cell.get("path")
    if isinstance(cell, list | tuple | np.ndarray):
        return json.dumps([cell_text(item) for item in cell], ensure_ascii=False)
    if isinstance(cell, set | frozenset):
        return json.dumps(sorted(map(cell_text, cell)), ensure_ascii=False)
    if cell is None or cell is pd.NA or cell != cell:
        return ""
    if isinstance(cell, float | np.floating) and cell.is_integer():
        cell = int(cell)
    text = to_text(cell if isinstance(cell, bytes) else str(cell).encode(errors="surrogateescape"))
    return from_spreadsheet_text(unicodedata.normalize("NFC", text).strip("\ufeff\u200b\0").strip())


def as_text(rows: RawRows, location: str) -> Rows:
    """The rows that aren't empty."""
    kept = []
    for line, cells in rows:
        within_limit(line, MAX_ROWS, "rows", location)
        if any(texts := [cell_text(cell) for cell in cells]):
            kept.append((line, texts))
    return kept


def record_rows(records: list[dict[str, Any]], location: str) -> RawRows:
    names = list(dict.fromkeys(name for record in records for name in record))
    within_limit(len(names) * len(records), MAX_CELLS, "cells", location)
    yield 0, names
    for line, record in enumerate(records, 1):
        yield line, map(record.get, names)
