"""Tables and lists that lie in or beside a folder of recordings, and speak of them."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

from auricle.corpus.locate import Locator, all_files, as_shown, base_name, folders_in, join, media_files, parent
from auricle.corpus.names import FILE_COLUMNS, USUAL_COLUMNS, side_in, simplify
from auricle.corpus.readers.tables import TABLE_SUFFIXES, UNREAD, Table, format_of, read_table
from auricle.corpus.tabulate import FIRST_COLUMNS
from auricle.errors import UserError, listing
from auricle.storage.files import open_file

MOST_TABLES, MOST_BYTES_BESIDE = 100, 32 << 20
BESIDE_RECORDINGS = re.compile(
    r"meta|label|annotation|ground.?truth|protocol|manifest|setup|split|lists?$|csv|tables?$", re.IGNORECASE
)
_NO_LABELS = re.compile(r"licen[cs]e|credit|attribution|readme|checksum|md5|sha\d|requirements", re.IGNORECASE)
_FOLD = re.compile(r"fold[ _-]?(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class NameList:
    """The recordings of one side of a split, or of one fold."""

    source: str
    value: str
    names: list[str]


@dataclass(frozen=True)
class Nearby:
    tables: list[str] = field(default_factory=list)  # with labels, subjects or a list of unknown meaning
    lists: dict[str, list[NameList]] = field(default_factory=lambda: {"split": [], "fold": []})


def look_nearby(locator: Locator, already_read: str | None = None) -> Nearby:
    found, budget = Nearby(), MOST_BYTES_BESIDE
    names = sorted(locator.files, key=lambda name: name.count("/"))
    inside = [join(locator.root, name) for name in names if name != already_read]
    for location in _tables_among(inside, locator):
        if format_of(location) in UNREAD:
            found.tables.append(location)
        with suppress(UserError):  # then it is some other file
            _sort_in(read_table(location), locator, found, is_inside=True)
    for location in _tables_among(_beside(locator.root), locator):
        with suppress(UserError, OSError), open_file(location) as file:
            if file.size() <= budget:
                budget -= file.size()
                _sort_in(read_table(location), locator, found, is_inside=False)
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


def _sort_in(table: Table, locator: Locator, found: Nearby, is_inside: bool) -> None:
    rows, name = [cells for _, cells in table.rows], base_name(table.source)
    if not rows or (tuple(rows[0][: len(FIRST_COLUMNS)]) == FIRST_COLUMNS and not is_inside):  # `table` printed it
        return
    if rows[0] == ["key", "label"] and all(side_in(key) and names[:1] == "[" for key, names in rows[1:]):
        with suppress(ValueError):  # JSON such as {"train": [...], "test": [...]}
            lists = [NameList(table.source, str(side_in(key)), json.loads(names)) for key, names in rows[1:]]
            found.lists["split"] += [one for one in lists if any(map(locator.knows, one.names))]
        return
    named = _recordings_named(rows, locator, is_inside)
    is_of_these = named >= max(1, min(len(rows) - 1, len(locator.recordings)) / 2)
    if any(sum(map(bool, cells)) > 1 for cells in rows):
        is_of_subjects = is_inside and not set(map(simplify, rows[0])).isdisjoint(USUAL_COLUMNS["subject"])
        found.tables.extend([table.source] * (is_of_these or is_of_subjects))
    elif is_of_these and (side := side_in(name)):
        found.lists["split"].append(NameList(table.source, side, list(map("".join, rows))))
    elif is_of_these and (fold := _FOLD.search(name)):
        found.lists["fold"].append(NameList(table.source, fold[1], list(map("".join, rows))))
    elif is_of_these and is_inside and named < len(locator.recordings):  # a list of them all says nothing
        found.tables.append(table.source)


def _recordings_named(rows: list[list[str]], locator: Locator, is_inside: bool) -> int:
    """How many one column names. A short number may be a file's name by chance, so it needs more to speak for it."""
    counts = [0]
    for at in range(max(map(len, rows))):
        cells = [row[at] for row in rows if at < len(row) and row[at]]
        known = set(filter(locator.knows, set(cells)))
        is_meant = any(simplify(cell) in FILE_COLUMNS for cell in cells[:1]) or len(rows[0]) == 1
        fits_throughout = is_inside and len(known) >= max(2, len(cells) - 1)
        counts.append(len(known) if is_meant or fits_throughout else sum(len(cell) > 3 for cell in known))
    return max(counts)


def listed_values(role: str, lists: list[NameList], paths: list[str], locator: Locator) -> list[str]:
    """Each path's side or fold. With no list for training, that side takes those on no list."""
    values, sources = [one.value for one in lists], listing(dict.fromkeys(as_shown(one.source) for one in lists))
    if len(set(values)) < len(values):
        raise UserError(
            f"There are several lists for one {role}: {sources}. Keep one set of lists beside the recordings, "
            f"or ignore them with --set data.{role}=none."
        )
    listed: dict[str, str] = {}
    for one in lists:
        for name in filter(locator.knows, one.names):  # the others are a header, or were not downloaded
            try:
                path = locator.find(name)
            except FileNotFoundError as error:
                raise UserError(f"{one.source} lists {name}: {error}. Correct the path.") from None
            if listed.setdefault(path, one.value) != one.value:
                raise UserError(f"{name} is on two of the lists {sources}. Keep it on one.")
    otherwise = "train" if role == "split" and "train" not in values else ""
    return [listed.get(path, otherwise) for path in paths]
