"""Choosing the reader for a table's file."""

import csv
import zipfile
import zlib
from dataclasses import dataclass

import pandas as pd

from auricle.corpus.locate import bare, suffix
from auricle.corpus.readers import delimited, frame, json_records, parquet, workbook
from auricle.corpus.readers.cells import Rows, as_text, read_bytes
from auricle.errors import UserError
from auricle.settings import to_text

WORKBOOKS, PARQUET, JSON = (".xlsx", ".xlsm"), (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")
UNREAD = (".xls", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".lst", ".list", *WORKBOOKS, *PARQUET, *JSON, *UNREAD)
_MALFORMED = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, AttributeError, RecursionError, SyntaxError),
    *(NotImplementedError, csv.Error, zipfile.BadZipFile, zlib.error),
)


@dataclass(frozen=True)
class Table:
    source: str
    rows: Rows
    has_header: bool = False  # the format says that its first row is one
    decimal_comma: bool = False


def format_of(location: str) -> str:
    return suffix(bare(location).lower().removesuffix(".gz"))


def frame_table(name: str, table: pd.DataFrame) -> Table:
    return Table(name, as_text(frame.read(table, name), name), has_header=True)


def read_table(location: str) -> Table:
    kind = format_of(location)
    if kind in UNREAD:
        raise UserError(f"{location} is in a format that Auricle doesn't read. Save it as xlsx or CSV.")
    try:
        if kind in WORKBOOKS:
            return Table(location, as_text(workbook.read(read_bytes(location), location), location))
        if kind in PARQUET:
            return Table(location, as_text(parquet.read(location), location), has_header=True)
        if kind in JSON:
            return Table(location, as_text(json_records.read(location), location), has_header=True)
        rows, delimiter = delimited.read(to_text(read_bytes(location)))
        return Table(location, as_text(rows, location), decimal_comma=delimiter == ";")
    except _MALFORMED as error:
        raise UserError(f"{location} can't be read as a table: {error}. Save it again.") from None
