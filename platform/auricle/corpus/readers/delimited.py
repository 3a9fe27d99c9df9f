"""CSV, TSV and their relatives."""

import csv
import io
from collections import Counter
from collections.abc import Iterable

from auricle.corpus.readers.cells import FILE_COLUMNS, HEADER_WITHIN_ROWS, RawRows, is_media, simplify


def read(text: str) -> tuple[RawRows, str]:
    """The rows, and the separator that suits them best."""

    def split(lines: Iterable[str], delimiter: str, strict: bool = False) -> "csv._reader":  # type: ignore[name-defined]
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)

    def fitness(delimiter: str) -> tuple[bool, int]:
        rows = [row for row in split(io.StringIO(text[:100_000], newline=None), delimiter) if len(row) > 1]
        named = any(simplify(cell) in FILE_COLUMNS for row in rows[:HEADER_WITHIN_ROWS] for cell in row)
        return named, max(Counter(map(len, rows)).values(), default=0)

    def rows() -> RawRows:
        reader = split(io.StringIO(text, newline=None), delimiter)
        for row in reader:
            # An open quote would swallow the rows below it.
            if any("\n" in cell and any(map(is_media, cell.replace(delimiter, "\n").split("\n"))) for cell in row):
                raise ValueError(f"a quote that opens before line {reader.line_num} is not closed on its own line")
            yield reader.line_num, row

    delimiter = max("\t;,|", key=fitness)
    return rows(), delimiter
