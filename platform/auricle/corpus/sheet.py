"""A table of any format as named columns of text."""

import csv
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath

import pandas as pd

from auricle.corpus.readers import delimited, frame, json_lines, parquet, workbook
from auricle.corpus.readers.cells import (
    FILE_COLUMNS,
    HEADER_WITHIN_ROWS,
    MAX_TABLE_BYTES,
    Rows,
    as_text,
    is_media,
    simplify,
    within_limit,
)
from auricle.errors import UserError, choose_from
from auricle.settings import to_text
from auricle.storage.files import open_location

_EXCEL_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|N/A|DIV/0!|NUM!|NULL!)")


@dataclass
class Sheet:
    source: str
    columns: dict[str, list[str]]
    lines: list[int]
    file_column: str
    decimal_comma: bool = False

    def find(self, role: str, chosen: str | None, usual: Iterable[str] = ()) -> str | None:
        """The column that the user chose for `role`, or the first with one of its usual names."""
        simple = {simplify(name): name for name in self.columns}
        if chosen is None:
            return next((simple[name] for name in usual if name in simple), None)
        if chosen in self.columns:
            return chosen
        if chosen.lower() == "none":
            return None
        if simplify(chosen) not in simple:
            raise UserError(
                f"{self.source} has no column {chosen!r} for the {role}. {choose_from(chosen, self.columns)}"
            )
        return simple[simplify(chosen)]

    def fault(self, row: int, column: str, rule: str) -> UserError:
        return UserError(f"{self.source}, line {self.lines[row]}: {column} is {self.columns[column][row]!r}. {rule}")

    def filled(self, column: str) -> list[str]:
        values = self.columns[column]
        for row, value in enumerate(values):
            if not value or value in ("NaN", "nan", "N/A", "NULL") or _EXCEL_ERROR.fullmatch(value):
                raise self.fault(row, column, "Every recording needs a value. Fill it in or remove the row.")
        return values

    def number(self, row: int, column: str) -> float:
        """A number, with either decimal mark, or a time such as 1:02.5."""
        text = unicodedata.normalize("NFKC", self.columns[column][row]).removesuffix("s").strip()
        text = re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", text)
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) and not self.decimal_comma:
            raise self.fault(row, column, "The comma could mark decimals or thousands. Write it with a point or none.")
        if "," in text and "." in text:  # the earlier mark groups thousands
            text = text.replace(min(",.", key=text.index), "")
        if not re.fullmatch(r"(\d+:){0,2}[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", text):
            raise self.fault(row, column, "It must be a number. Correct it or remove the row.")
        parts = text.replace(",", ".").split(":")
        return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))

    def take(self, rows: list[int]) -> "Sheet":
        columns = {name: [values[row] for row in rows] for name, values in self.columns.items()}
        return Sheet(self.source, columns, [self.lines[row] for row in rows], self.file_column, self.decimal_comma)


def read_rows(location: str) -> tuple[Rows, bool]:
    """The file's rows that aren't empty, and whether a comma in a number is a decimal mark."""
    system, path = open_location(location)
    with system.open_input_file(path) as file:
        within_limit(file.size(), MAX_TABLE_BYTES, "bytes", location)
        content = file.read()
    suffix, delimiter = PurePath(path).suffix.lower(), ","
    try:
        if suffix in (".xlsx", ".xlsm"):
            rows = workbook.read(content, location)
        elif suffix in (".parquet", ".pq"):
            rows = parquet.read(content, location)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            rows = json_lines.read(to_text(content))
        elif suffix in (".xls", ".ods", ".numbers"):
            raise UserError(f"{location} is in a format that Auricle doesn't read. Save it as xlsx or CSV.")
        else:
            rows, delimiter = delimited.read(to_text(content))
        return as_text(rows, location), delimiter == ";"
    except (ValueError, TypeError, KeyError, RecursionError, csv.Error, zipfile.BadZipFile) as error:
        raise UserError(f"{location} can't be read as a table: {error}. Save it again.") from None


def refuse_excel_damage(location: str, line: int, name: str) -> None:
    if _EXCEL_ERROR.fullmatch(name):
        raise UserError(
            f"{location}, line {line}: the file's name is {name}. Excel took a name that starts with - or = for a "
            "formula and overwrote it. Get the original table again, and import its columns as text."
        )


def read_sheet(location: str, file_column: str | None = None) -> Sheet:
    rows, decimal_comma = read_rows(location)
    return _sheet(location, rows, file_column, decimal_comma)


def frame_sheet(table: pd.DataFrame, file_column: str | None = None) -> Sheet:
    return _sheet(frame.SOURCE, as_text(frame.read(table), frame.SOURCE), file_column, decimal_comma=False)


def _sheet(location: str, rows: Rows, file_column: str | None, decimal_comma: bool) -> Sheet:
    for line, cells in rows:
        refuse_excel_damage(location, line, cells[0])
    header, at, body = _header(location, rows, file_column)
    columns: dict[str, list[str]] = {name: [] for name in header if name}
    for name, count in Counter(filter(None, map(simplify, header))).items():
        if count > 1:
            raise UserError(f"{location} has {count} columns named {name!r}. Rename all but one.")
    lines = []
    for line, cells in body:
        alone = not any(cells[1:]) and len(columns) > 1 and not is_media(cells[0])
        total = cells[0].lower().rstrip(":") in ("total", "totals", "sum") and not all(cells[: len(header)])
        if cells[: len(header)] == header or total or (alone and cells[0].startswith(("#", "```"))):
            continue  # a header repeated where tables were joined, a spreadsheet's totals, or a comment
        if any(cells[len(header) :]):
            raise UserError(
                f"{location}, line {line} has more cells than the header's {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        cells = cells + [""] * (len(header) - len(cells))
        refuse_excel_damage(location, line, cells[at])
        lines.append(line)
        for name, cell in zip(header, cells):
            if name:
                columns[name].append(cell)
    if not lines:
        raise UserError(f"{location} lists no recordings. Add a row for each.")
    return Sheet(location, columns, lines, header[at], decimal_comma)


def _header(location: str, rows: Rows, file_column: str | None) -> tuple[list[str], int, Rows]:
    """The column names, the position of the file column, and the rows below."""
    top = [cells for _, cells in rows[:HEADER_WITHIN_ROWS]]
    usual_width = Counter(sum(map(bool, cells)) for cells in top).most_common(1)[0][0] if top else 0
    first_media = next(((n, at) for n, cells in enumerate(top) for at, c in enumerate(cells) if is_media(c)), None)
    named = []
    for number, cells in enumerate(top):
        simple = [simplify(cell.lstrip("# ")) for cell in cells]
        at = next(
            (simple.index(n) for n in ([simplify(file_column)] if file_column else FILE_COLUMNS) if n in simple), -1
        )
        if at >= 0 and not any(map(is_media, cells)):
            named.append((sum(map(bool, cells)) >= usual_width, -number, at))
    if named:  # a title such as "File: labels" can look like a header, but is narrower than the table
        _, number, at = max(named)
        header = [top[-number][0].lstrip("# "), *top[-number][1:]]
        return header, at, rows[1 - number :]
    if first_media and not file_column:
        number, at = first_media
        if number and sum(map(bool, top[number - 1])) >= max(usual_width, 2):
            return [name or ("file" if n == at else "") for n, name in enumerate(top[number - 1])], at, rows[number:]
        if at == 0 and not any(cell for cells in top[number:] for cell in cells[2:]):
            return ["file", "label"], 0, rows[number:]
    seen = ", ".join(top[0][:12]) if top else "nothing"
    raise UserError(
        f"{location} has no header with a column {file_column or 'file'!r}; its first row holds {seen}. "
        "Add a header, or name the column of recordings with --set data.file=COLUMN."
    )
