"""Audacity's label tracks: a start, an end and a label on each line, for the recording of the same name."""

from auricle.corpus.readers.tables import Table
from auricle.corpus.sheet import Sheet
from auricle.corpus.values import is_number

_FREQUENCIES = "\\"  # starts the line that follows a spectral selection


def matches(table: Table) -> bool:
    rows = [cells for _, cells in table.rows if cells[0] != _FREQUENCIES]
    are_times = all(len(cells) in (2, 3) and all(map(is_number, cells[:2])) for cells in rows)
    return are_times and any(len(cells) == 3 for cells in rows)


def read(table: Table, recording: str) -> Sheet:
    rows = [(line, cells) for line, cells in table.rows if cells[0] != _FREQUENCIES]
    records = [
        {"file": recording, "start": start.replace(",", "."), "end": end.replace(",", "."), "label": "".join(label)}
        for _, (start, end, *label) in rows
    ]
    return Sheet.of_records(table.source, records, (line for line, _ in rows))
