"""Which row of a table is its header, and which columns name recordings."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import combinations

from auricle.corpus.corpus import DataSettings
from auricle.corpus.locate import Locator, is_media
from auricle.corpus.names import FILE_COLUMNS, simplify
from auricle.corpus.readers.cells import HEADER_WITHIN_ROWS, Rows
from auricle.corpus.readers.tables import Table
from auricle.corpus.values import is_number
from auricle.errors import UserError, choose_from, listing

_NUMBERED = re.compile(rf"(?:{'|'.join(FILE_COLUMNS)})\d+")


@dataclass(frozen=True)
class Layout:
    header: list[str]
    body: int  # the number of rows above the data
    files: list[int]  # the columns of recordings
    is_given: bool = True  # or made up, for a table with no header


def usual_width(rows: Rows) -> int:
    widths = Counter(sum(map(bool, cells)) for _, cells in rows[:HEADER_WITHIN_ROWS])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def numbered(count: int) -> list[str]:
    return [f"column{number + 1}" for number in range(count)]


def find_layout(table: Table, data: DataSettings, locator: Locator) -> Layout | None:
    top = [cells for _, cells in table.rows[:HEADER_WITHIN_ROWS]]
    if data.columns:
        return _given_layout(table, data)
    headers = []
    for number, cells in enumerate(top[:1] if table.has_header else top):
        header = [cells[0].lstrip("# "), *cells[1:]]
        if (files := _named_files(header, data.file)) and not any(map(is_media, cells)):
            is_wide = sum(map(bool, cells)) >= usual_width(table.rows)
            headers.append((is_wide, Layout(header, number + 1, files)))
    if headers:  # a title such as "File: labels" can look like a header, but is narrower than the table
        return max(headers, key=lambda found: found[0])[1]
    return _layout_by_content(table, top, data, locator)


def _given_layout(table: Table, data: DataSettings) -> Layout:
    header = [name or made for name, made in zip(data.columns or (), numbered(len(data.columns or ())))]
    if not (files := _named_files(header, data.file)):
        raise UserError(f"--columns names {listing(header)}, but no column of recordings. Call that one file.")
    return Layout(header, int(table.has_header), files)


def _named_files(header: list[str], chosen: str | list[str] | None) -> list[int]:
    simple = list(map(simplify, header))
    if chosen:
        names = [chosen] if chosen in header else chosen.split(",") if isinstance(chosen, str) else chosen
        wanted = [simplify(str(name)) for name in names]
        return [simple.index(name) for name in wanted] if set(wanted) <= set(simple) else []
    usual = next((name for name in FILE_COLUMNS if name in simple), None)
    return [at for at, name in enumerate(simple) if name == usual or _is_sibling(name, usual)]


def _is_sibling(name: str, usual: str | None) -> bool:
    """Such as recording_2, alone or beside recording."""
    return bool(_NUMBERED.fullmatch(name)) and usual in (None, name.rstrip("0123456789"))


def _layout_by_content(table: Table, top: list[list[str]], data: DataSettings, locator: Locator) -> Layout | None:
    width = max(map(len, top), default=0)
    top = [cells + [""] * (width - len(cells)) for cells in top]
    chosen = _named_files(numbered(width), data.file) if data.file else _columns_of_files(top, locator)
    if data.file and not chosen and top:
        wanted = data.file if isinstance(data.file, str) else ",".join(data.file)
        header = max(top[:5], key=lambda cells: sum(map(bool, cells)))
        raise UserError(f"{table.source} has no column {wanted!r} for the recordings. {choose_from(wanted, header)}")
    if not chosen:
        return None
    body = 1 if table.has_header else _first_data_row(top, chosen, locator)
    above = top[body - 1] if body else []
    if not table.has_header and not _could_be_header(above, usual_width(table.rows)):
        return Layout(numbered(width), body, _settled(table, top[body:], numbered(width), chosen), is_given=False)
    files = _settled(table, top[body:], above, chosen)
    made_up = numbered(width) if len(files) > 1 else ["file"] * width
    return Layout([name or (made_up[at] if at in files else "") for at, name in enumerate(above)], body, files)


def _could_be_header(cells: list[str], width: int) -> bool:
    """It may leave an index and the recordings unnamed. One cell at the left of a wider table is a title."""
    filled = sum(map(bool, cells))
    return filled >= max(1, width - 2) and (filled > 1 or width == 1 or not cells[0])


def _columns_of_files(top: list[list[str]], locator: Locator) -> list[int]:
    columns = [[cell for cell in cells if cell] for cells in zip(*top)]
    if with_suffix := [at for at, cells in enumerate(columns) if any(map(is_media, cells))]:
        return [at for at in with_suffix if any(map(locator.knows, columns[at]))] or with_suffix[:1]

    def names_files(cells: list[str]) -> bool:
        """Where files are numbered, a count or a class's number is the name of one by chance."""
        known = {cell for cell in cells if locator.knows(cell)}
        return len(known) >= max(1, len(cells) / 2 if all(map(is_number, known)) else min(2, len(cells) - 1))

    return [at for at, cells in enumerate(columns) if names_files(cells)]


def _first_data_row(top: list[list[str]], files: list[int], locator: Locator) -> int:
    """A row whose file is missing is still data, if the name has the form of the others."""

    def form(cell: str) -> str:
        return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", cell))

    named = (n for n, cells in enumerate(top) if any(is_media(cells[at]) or locator.knows(cells[at]) for at in files))
    first, at = next(named, 0), files[0]
    while first and top[first - 1][at] and not is_media(top[first][at]):
        above = top[first - 1]
        others = [any(cells[n] == cell for cells in top[first:]) for n, cell in enumerate(above) if n != at and cell]
        if not ("0" in form(above[at]) and form(above[at]) == form(top[first][at])) and not (others and all(others)):
            break
        first -= 1
    return first


def _settled(table: Table, body: list[list[str]], header: list[str], files: list[int]) -> list[int]:
    """Several columns all hold recordings only if no recording is in two of them."""
    files = [at for at in files if header[at]] or files
    files = sorted({tuple(row[at] for row in body): at for at in reversed(files)}.values())  # equal columns are one
    cells = {at: {row[at] for row in body} - {""} for at in files}
    by_chance = any(all(map(is_number, own)) for own in cells.values())
    if len(files) > 1 and (by_chance or any(cells[one] & cells[other] for one, other in combinations(files, 2))):
        raise UserError(
            f"In {table.source}, the columns {listing(header[at] for at in files)} could each name the recordings. "
            f"Choose with --set data.file={header[files[0]]}, or take several with --set data.file=A,B."
        )
    return files
