"""Reading a table file into named columns of text."""

import csv
import io
import json
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath

import pyarrow as pa
import pyarrow.parquet as pq

from auricle.cluster.storage import open_location
from auricle.corpus.media import MEDIA_SUFFIXES
from auricle.errors import UserError, choose_from
from auricle.settings import to_text

MAX_TABLE_BYTES = 512 << 20
MAX_ROWS = 3_000_000
HEADER_WITHIN_ROWS = 50
FILE_COLUMNS = (
    *("file", "filename", "filepath", "path", "audio", "audiofile", "audiopath", "audiofilename", "slicefilename"),
    *("fname", "wav", "wavfile", "video", "videofile", "videopath", "clip", "recording", "embedding"),
)
_EXCEL_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|N/A|DIV/0!|NUM!|NULL!)")

Rows = list[tuple[int, list[str]]]  # cells with their line number


def simplify(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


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
        _within_limit(file.size(), MAX_TABLE_BYTES, "bytes", location)
        content = file.read()
    suffix, delimiter = PurePath(path).suffix.lower(), ","
    rows: Iterable[tuple[int, Iterable[object]]]
    try:
        if suffix in (".xlsx", ".xlsm"):
            rows = _workbook(content, location)
        elif suffix in (".parquet", ".pq"):
            table = pq.ParquetFile(pa.BufferReader(content))
            _within_limit(table.metadata.num_rows, MAX_ROWS, "rows", location)
            rows = _records(table.read().to_pylist())
        elif suffix in (".jsonl", ".ndjson", ".json"):
            text = to_text(content).strip()
            whole = text if text.startswith("[") else "[" + ",\n".join(filter(str.strip, text.split("\n"))) + "]"
            rows = _records(json.loads(whole))
        elif suffix in (".xls", ".ods", ".numbers"):
            raise UserError(f"{location} is in a format that Auricle doesn't read. Save it as xlsx or CSV.")
        else:
            rows, delimiter = _delimited(to_text(content))
        kept = []
        for line, cells in rows:
            _within_limit(line, MAX_ROWS, "rows", location)
            if any(texts := [_text(cell) for cell in cells]):
                kept.append((line, texts))
    except (ValueError, TypeError, KeyError, RecursionError, csv.Error, zipfile.BadZipFile) as error:
        raise UserError(f"{location} can't be read as a table: {error}. Save it again.") from None
    return kept, delimiter == ";"


def _within_limit(size: int, limit: int, unit: str, location: str) -> None:
    if size > limit:
        raise UserError(f"{location} is past the limit of {limit:,} {unit} for a table. Split it.")


def _text(cell: object) -> str:
    if isinstance(cell, dict):  # Hugging Face stores a recording as {"path": ...}
        cell = cell.get("path")
    if isinstance(cell, list):
        return json.dumps([_text(item) for item in cell])
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return unicodedata.normalize("NFC", str(cell)).strip("\ufeff\u200b\0").strip()


def _records(records: list[dict[str, object]]) -> Iterable[tuple[int, Iterable[object]]]:
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("each line must be an object")
    names = list(dict.fromkeys(name for record in records for name in record))
    return enumerate([names, *([record.get(name) for name in names] for record in records)])


def _workbook(content: bytes, location: str) -> Iterable[tuple[int, Iterable[object]]]:
    import openpyxl

    unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    _within_limit(unpacked, MAX_TABLE_BYTES, "bytes", location)
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)

    def lists_files(page: "openpyxl.worksheet.worksheet.Worksheet") -> bool:
        top = page.iter_rows(max_row=HEADER_WITHIN_ROWS, values_only=True)
        return any(simplify(text := _text(cell)) in FILE_COLUMNS or _is_media(text) for row in top for cell in row)

    pages = [page for page in book.worksheets if page.sheet_state == "visible" and lists_files(page)]
    if len(pages) > 1:
        names = ", ".join(page.title for page in pages)
        raise UserError(f"{location} lists recordings on several sheets ({names}). Put them on one.")
    page = (pages or book.worksheets)[0]
    page.reset_dimensions()  # some programs store a wrong size
    return enumerate(page.iter_rows(values_only=True), 1)


def _delimited(text: str) -> tuple[Iterable[tuple[int, Iterable[object]]], str]:
    def split(lines: Iterable[str], delimiter: str, strict: bool = False) -> "csv._reader":  # type: ignore[name-defined]
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)

    def fitness(delimiter: str) -> tuple[bool, int]:
        rows = [row for row in split(io.StringIO(text[:100_000], newline=None), delimiter) if len(row) > 1]
        named = any(simplify(cell) in FILE_COLUMNS for row in rows[:HEADER_WITHIN_ROWS] for cell in row)
        return named, max(Counter(map(len, rows)).values(), default=0)

    def rows() -> Iterable[tuple[int, Iterable[object]]]:
        reader = split(io.StringIO(text, newline=None), delimiter)
        for row in reader:
            # An open quote would swallow the rows below it.
            if any("\n" in cell and any(map(_is_media, cell.replace(delimiter, "\n").split("\n"))) for cell in row):
                raise ValueError(f"a quote that opens before line {reader.line_num} is not closed on its own line")
            yield reader.line_num, row

    delimiter = max("\t;,|", key=fitness)
    return rows(), delimiter


def _is_media(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in MEDIA_SUFFIXES


def refuse_excel_damage(location: str, line: int, name: str) -> None:
    if _EXCEL_ERROR.fullmatch(name):
        raise UserError(
            f"{location}, line {line}: the file's name is {name}. Excel took a name that starts with - or = for a "
            "formula and overwrote it. Get the original table again, and import its columns as text."
        )


def read_sheet(location: str, file_column: str | None = None) -> Sheet:
    rows, decimal_comma = read_rows(location)
    for line, cells in rows:
        refuse_excel_damage(location, line, cells[0])
    header, at, body = _header(location, rows, file_column)
    columns: dict[str, list[str]] = {name: [] for name in header if name}
    for name, count in Counter(filter(None, map(simplify, header))).items():
        if count > 1:
            raise UserError(f"{location} has {count} columns named {name!r}. Rename all but one.")
    lines = []
    for line, cells in body:
        alone = not any(cells[1:]) and len(columns) > 1 and not _is_media(cells[0])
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
    first_media = next(((n, at) for n, cells in enumerate(top) for at, c in enumerate(cells) if _is_media(c)), None)
    named = []
    for number, cells in enumerate(top):
        simple = [simplify(cell.lstrip("# ")) for cell in cells]
        at = next(
            (simple.index(n) for n in ([simplify(file_column)] if file_column else FILE_COLUMNS) if n in simple), -1
        )
        if at >= 0 and not any(map(_is_media, cells)):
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
