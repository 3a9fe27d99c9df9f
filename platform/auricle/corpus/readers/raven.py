"""Raven's selection tables."""

from collections.abc import Callable
from dataclasses import replace

from auricle.corpus.readers.tables import Table
from auricle.corpus.sheet import Sheet

BEGIN, END, OFFSET = "Begin Time (s)", "End Time (s)", "File Offset (s)"
_FILES = ("Begin Path", "Begin File")
_DISPLAY = ("Selection", "View")  # a selection has a row for each view of it
_LABELS = ("Annotation", "Species", "Common Name")


def matches(table: Table) -> bool:
    return bool(table.rows) and {BEGIN, END} <= set(table.rows[0][1])


def read(table: Table, recording_beside: Callable[[], str]) -> Sheet:
    header = table.rows[0][1]
    selections: dict[tuple[str, ...], tuple[int, dict[str, str]]] = {}
    for line, cells in table.rows[1:]:
        record = dict(zip(header, cells + [""] * len(header)))
        same = tuple(record.get(name, "") for name in ("Selection", BEGIN, END, *_FILES, *_LABELS))
        selections.setdefault(same, (line, {name: cell for name, cell in record.items() if name not in _DISPLAY}))
    sheet = Sheet.of_records(
        table.source, [one for _, one in selections.values()], (at for at, _ in selections.values())
    )
    if not len(sheet):
        return sheet
    sheet = replace(sheet, decimal_commas=frozenset(header))
    # Over a sequence of files, the times count from the first file's start, and the offset from the selection's own.
    starts = [sheet.number(row, OFFSET if OFFSET in header else BEGIN) for row in range(len(sheet))]
    ends = [start + sheet.number(row, END) - sheet.number(row, BEGIN) for row, start in enumerate(starts)]
    files = next((sheet.columns[name] for name in _FILES if name in header), None) or [recording_beside()] * len(sheet)
    others = {name: cells for name, cells in sheet.columns.items() if name not in (BEGIN, END, OFFSET, *_FILES)}
    times = {"start": [f"{start:.6f}" for start in starts], "end": [f"{end:.6f}" for end in ends]}
    label = next((name for name in _LABELS if name in others), None)
    return replace(sheet, columns={"file": files, **times, **others}, label_column=label)
