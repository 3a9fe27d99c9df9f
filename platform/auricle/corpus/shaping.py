"""From a table's rows to a sheet with a row for each recording."""

from collections import Counter
from dataclasses import replace

from auricle.corpus.corpus import DataSettings
from auricle.corpus.header import Layout, find_layout
from auricle.corpus.locate import Locator, is_media, without_suffix
from auricle.corpus.names import simplify
from auricle.corpus.readers.cells import HEADER_WITHIN_ROWS, UNCOMPUTED
from auricle.corpus.readers.tables import Table
from auricle.corpus.sheet import Origin, Sheet
from auricle.corpus.values import EXCEL_ERRORS, is_number, missing_marks
from auricle.errors import UserError, listing

_TOTALS = ("total", "totals", "sum", "grand total")


def recordings_sheet(table: Table, data: DataSettings, locator: Locator, notes: list[str]) -> Sheet:
    """A row for each recording, though the table may have a row for each patient."""
    if (layout := find_layout(table, data, locator)) is None:
        seen = listing(table.rows[0][1]) if table.rows else "nothing"
        raise UserError(
            f"{table.source} has no header with a column 'file', and no column names a recording in {locator.root}; "
            f"its first row holds {seen}. Name the recordings' column with --set data.file=COLUMN, or their folder "
            "with --set data.root=FOLDER. If the table describes subjects, give the folder as INPUT, with a --pattern "
            f"such as '{{subject}}_{{}}' and --join {table.source}."
        )
    sheet = to_sheet(table, layout, data, locator)
    if len(layout.files) == 1 and not data.file:
        _refuse_rival(sheet, locator)
    if len(layout.files) > 1:
        sheet = _row_for_each_file(sheet, [layout.header[at] for at in layout.files], notes)
    return sheet if layout.is_given else _with_usual_names(sheet, data, notes)


def _refuse_rival(sheet: Sheet, locator: Locator) -> None:
    """Beside `audio`, `audio_followup` may hold more recordings. Beside names of files, `recording` may count takes."""
    own = sheet.files[:HEADER_WITHIN_ROWS]
    for name, cells in sheet.columns.items():
        is_related = simplify(name).startswith(simplify(sheet.file_column)) or all(map(str.isdecimal, own))
        others = [cell for cell, first in zip(cells, own) if is_media(cell) and without_suffix(first) not in cell]
        if is_related and name != sheet.file_column and any(map(locator.knows, others)):
            raise UserError(
                f"In {sheet.source}, both {sheet.file_column!r} and {name!r} could name the recordings. Choose with "
                f"--set data.file=COLUMN, or take both with --set 'data.file={sheet.file_column},{name}'."
            )


def refuse_excel_damage(location: str, line: int, name: str) -> None:
    if name.lower() == EXCEL_ERRORS[0]:
        raise UserError(
            f"{location}, line {line}: the file's name is {name}. Excel took a name that starts with - or = for a "
            "formula and overwrote it. Get the original table again, and import its columns as text."
        )


def to_sheet(table: Table, layout: Layout, data: DataSettings, locator: Locator) -> Sheet:
    header, source = layout.header, table.source
    for name, count in Counter(filter(None, map(simplify, header))).items():
        if count > 1:
            raise UserError(f"{source} has {count} columns named {name!r}. Rename all but one.")
    rows, origins = [], []
    for line, cells in table.rows[layout.body :]:
        if any(cells[len(header) :]):
            remedy = (
                "Name every column with --columns"
                if data.columns
                else "Put quotes around a cell that holds the separator"
            )
            raise UserError(f"{source}, line {line} has more cells than the header's {len(header)}. {remedy}.")
        cells = cells if len(cells) == len(header) else (cells + [""] * len(header))[: len(header)]
        if cells == header or _is_remark(cells, layout.files, locator):
            continue
        for at in layout.files:
            refuse_excel_damage(source, line, cells[at])
        if UNCOMPUTED in cells:
            raise UserError(
                f"{source}, line {line}: {header[cells.index(UNCOMPUTED)]} is a formula with no stored value. "
                "Open the workbook in a spreadsheet program and save it, or write values in place of formulas."
            )
        rows.append(cells)
        origins.append(Origin(source, line))
    if not rows:
        raise UserError(f"{source} lists no recordings. Add a row for each.")
    columns = {name: [cells[at] for cells in rows] for at, name in enumerate(header) if name}
    commas = frozenset(columns if table.decimal_comma else ())
    file_column = header[layout.files[0]] if layout.files else ""
    return Sheet(source, columns, origins, file_column, commas, marks=missing_marks(data.missing))


def _is_remark(cells: list[str], files: list[int], locator: Locator) -> bool:
    """A spreadsheet's totals, or a comment. A row that names a recording is neither."""
    first = next(filter(None, cells), "")
    comment = first.startswith(("#", "```")) and first.lower() not in EXCEL_ERRORS and sum(map(bool, cells)) == 1
    if not comment and first.lower().rstrip(":") not in _TOTALS:
        return False
    named = [cells[at] for at in files if cells[at]]
    return all((cell == first or is_number(cell)) and not is_media(cell) and not locator.knows(cell) for cell in named)


def _with_usual_names(sheet: Sheet, data: DataSettings, notes: list[str]) -> Sheet:
    """Without a header, a column is the label only if no other could be."""
    others = [
        name
        for name in sheet.columns
        if name.startswith("column") and name != sheet.file_column and not sheet.is_empty(name)
    ]
    names = {sheet.file_column: "file"}
    if len(others) > 2 and _are_times(sheet, *others[:2]):
        names |= {others.pop(0): "start", others.pop(0): "end"}
    if others and not data.label and all(_is_finer(sheet, name, others[0]) for name in others[1:]):
        names[others[0]] = "label"
    sheet = sheet.renamed({old: new for old, new in names.items() if old not in (data.start, data.end, data.subject)})
    if len(sheet.columns) > 2:
        notes.append(f"{sheet.source} has no header, so its columns are read as {listing(sheet.columns)}.")
    first = listing(f"{name}={values[0]}" for name, values in sheet.columns.items())
    remedy = "Name the columns in order, as in --columns file,subject,label."
    return replace(sheet, advice=f"It has no header, and its first row is {first}. {remedy}")


def _are_times(sheet: Sheet, first: str, second: str) -> bool:
    starts, ends = sheet.values(first), sheet.values(second)
    if not all(map(is_number, starts + ends)) or all(map(str.isdecimal, starts + ends)):
        return False
    return all(sheet.number(row, first) < sheet.number(row, second) for row in range(len(sheet)))


def _is_finer(sheet: Sheet, column: str, label: str) -> bool:
    """Whether each value of a column goes with one label, as places within a scene do."""
    values, labels = sheet.values(column), sheet.values(label)
    return len(set(zip(values, labels))) == len(set(values)) > len(set(labels)) > 1


def _row_for_each_file(sheet: Sheet, columns: list[str], notes: list[str]) -> Sheet:
    cells = [
        (row, column)
        for row in range(len(sheet))
        for column in columns
        if not sheet.is_missing(sheet.columns[column][row])
    ]
    if not cells:
        raise UserError(f"{sheet.source} lists no recordings in {listing(columns)}. Fill them in.")
    without = len(sheet) - len({row for row, _ in cells})
    notes.append(
        f"Recordings are taken from the columns {listing(columns)}." + f" {without} rows name none." * bool(without)
    )
    long = sheet.take([row for row, _ in cells])
    kept = {name: values for name, values in long.columns.items() if name not in columns}
    added = {
        "file": [sheet.columns[column][row] for row, column in cells],
        "file_column": [column for _, column in cells],
    }
    if not sheet.usual("subject"):  # so that a run asks whether the rows are people
        added["table_row"] = [str(row + 1) for row, _ in cells]
    return replace(long, columns=kept | added, file_column="file")
