"""Tables and lists that lie in or beside a folder of recordings, and name them."""

import re
from contextlib import suppress
from dataclasses import dataclass

from auricle.corpus.locate import (
    Locator,
    all_files,
    as_shown,
    base_name,
    folders_in,
    join,
    media_files,
    parent,
)
from auricle.corpus.names import FILE_COLUMNS, side_in, simplify
from auricle.corpus.readers.tables import TABLE_SUFFIXES, UNREAD, Table, format_of, read_table
from auricle.corpus.tabulate import FIRST_COLUMNS
from auricle.errors import UserError, listing
from auricle.storage.files import open_file

MOST_TABLES, MOST_BYTES = 100, 64 << 20
BESIDE_RECORDINGS = re.compile(
    r"meta|label|annotation|ground.?truth|protocol|manifest|setup|split|lists?$|csv|tables?$", re.I
)
_NO_LABELS = re.compile(r"licen[cs]e|credit|attribution|readme|checksum|md5|sha\d|requirements", re.I)


@dataclass(frozen=True)
class Nearby:
    label_tables: list[str]
    split_lists: list[Table]


def nearby_tables(locator: Locator) -> Nearby:
    found, budget = Nearby([], []), MOST_BYTES
    inside = [join(locator.root, name) for name in sorted(locator.files, key=lambda name: name.count("/"))]
    inside = _tables_among(inside, locator)
    for location in [*inside, *_tables_among(_beside(locator.root), locator)]:
        with suppress(UserError, OSError):  # then it is some other file
            if location in inside and format_of(location) in UNREAD:
                found.label_tables.append(location)
            with open_file(location) as file:
                if location not in inside and (budget := budget - file.size()) < 0:
                    break
            table = read_table(location)
            is_ours = bool(table.rows) and tuple(table.rows[0][1][: len(FIRST_COLUMNS)]) == FIRST_COLUMNS
            if _names_recordings(table, locator) and (location in inside or not is_ours):
                if any(sum(map(bool, cells)) > 1 for _, cells in table.rows):
                    found.label_tables.append(location)
                elif side_in(base_name(location)):
                    found.split_lists.append(table)
    return found


def _beside(folder: str) -> list[str]:
    above = parent(folder)
    homes = [join(above, name) for name in folders_in(above) if BESIDE_RECORDINGS.search(name)]
    homes = [home for home in homes if not media_files(home)] + [above] * (above != folder)
    return [join(home, name) for home in homes for name in all_files(home, depth=0)]


def _tables_among(locations: list[str], locator: Locator) -> list[str]:
    """A file with a recording's name describes that one alone."""
    tables = (one for one in locations if format_of(one) in TABLE_SUFFIXES and not _NO_LABELS.search(base_name(one)))
    return [one for one in tables if not locator.knows(base_name(one).rpartition(".")[0])][:MOST_TABLES]


def _names_recordings(table: Table, locator: Locator) -> bool:
    header = [simplify(cell) for _, cells in table.rows[:1] for cell in cells]
    stated = {at for at, name in enumerate(header) if name in FILE_COLUMNS}

    def recording_in(cells: list[str]) -> str | None:
        """A short number elsewhere may be a file's name by chance."""
        likely = (cell for at, cell in enumerate(cells) if at in stated or len(cell) > 3)
        return next(filter(locator.knows, likely), None)

    named = {recording_in(cells) for _, cells in table.rows} - {None}
    return len(named) >= max(1, min(len(table.rows) - 1, len(locator.recordings)) / 2)


def listed_splits(lists: list[Table], paths: list[str], locator: Locator) -> list[str]:
    """Each path's side. With no list for training, that side takes those on no list."""
    sides = [str(side_in(base_name(table.source))) for table in lists]
    names = listing(as_shown(table.source) for table in lists)
    if len(set(sides)) < len(sides):
        raise UserError(
            f"There are several lists for one side of a split: {names}. Keep one set of lists beside the recordings, "
            "or ignore them with --set data.split=none."
        )
    listed: dict[str, str] = {}
    for side, table in zip(sides, lists):
        for line, cells in table.rows:
            try:
                path = locator.find(name := "".join(cells))
            except FileNotFoundError as error:
                if not locator.knows(name):
                    continue  # a header, or a recording that was not downloaded
                raise UserError(f"{table.source}, line {line} lists {name}: {error}. Correct the path.") from None
            if listed.setdefault(path, side) != side:
                raise UserError(f"{name} is on two of the lists {names}. Keep it on one.")
    return [listed.get(path, "" if "train" in sides else "train") for path in paths]
