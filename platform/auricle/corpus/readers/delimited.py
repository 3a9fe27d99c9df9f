"""CSV, TSV and their relatives."""

import csv
import io
from collections import Counter

from auricle.corpus.locate import is_media
from auricle.corpus.names import FILE_COLUMNS, simplify
from auricle.corpus.readers.cells import HEADER_WITHIN_ROWS, RawRows

SAMPLE_CHARACTERS = 100_000


def read(text: str) -> tuple[RawRows, str]:
    """The rows, and the separator that suits them best."""
    sample = text[:SAMPLE_CHARACTERS]
    delimiter = max("\t;,|", key=lambda one: _fitness(sample, one))
    if _is_separated_by_spaces(sample, delimiter):
        return ((line, row.split()) for line, row in enumerate(text.splitlines(), 1)), " "
    quotes_are_text = delimiter == "\t" and '"' in text and not _is_quoted_tsv(text)
    return _rows(text, delimiter, csv.QUOTE_NONE if quotes_are_text else csv.QUOTE_MINIMAL), delimiter


def _split(text: str, delimiter: str, **dialect: int) -> "csv._reader":  # type: ignore[name-defined]
    return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, **dialect)  # type: ignore[arg-type]


def _fitness(sample: str, delimiter: str) -> tuple[bool, int]:
    quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    rows = [row for row in _split(sample, delimiter, quoting=quoting) if len(row) > 1]
    named = any(simplify(cell.strip('"')) in FILE_COLUMNS for row in rows[:HEADER_WITHIN_ROWS] for cell in row)
    return named, max(Counter(map(len, rows)).values(), default=0)


def _is_separated_by_spaces(sample: str, delimiter: str) -> bool:
    """A list of names such as `take 1.wav` is one column."""
    lines = [line.strip() for line in sample.splitlines()[:HEADER_WITHIN_ROWS] if line.strip()]
    if 2 * sum(delimiter in line for line in lines) > len(lines) or all(map(is_media, lines[1:])):
        return False
    width, count = Counter(len(line.split()) for line in lines).most_common(1)[0]
    return width > 1 and 2 * count > len(lines)


def _is_quoted_tsv(text: str) -> bool:
    """Spreadsheets and R quote a TSV's cells. Elsewhere a quote is a character, and would swallow the next tab."""
    try:
        return not any("\t" in cell for row in _split(text, "\t", strict=True) for cell in row)
    except csv.Error:
        return False


def _rows(text: str, delimiter: str, quoting: int) -> RawRows:
    reader, line = _split(text, delimiter, quoting=quoting), 0
    for row in reader:
        # An open quote would swallow the rows below it.
        if reader.line_num > line + 1 and any(_holds_rows(cell, delimiter, len(row)) for cell in row):
            raise ValueError(f"a quote that opens on line {line + 1} is not closed on that line")
        yield (line := reader.line_num), row


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    lines = cell.split("\n")
    names_a_file = any(is_media(part) for line in lines[1:] for part in line.split(delimiter))
    whole_rows = [line.count(delimiter) >= max(1, width - 1) for line in lines[1:-1]]
    return names_a_file or (bool(whole_rows) and all(whole_rows))
