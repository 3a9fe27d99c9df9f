"""--join: adding another table's columns, matched on a column that both have."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from auricle.corpus.corpus import DataSettings
from auricle.corpus.header import Layout, find_layout, numbered, usual_width
from auricle.corpus.locate import Locator, base_name, without_suffix
from auricle.corpus.names import USUAL_COLUMNS, simplify
from auricle.corpus.readers.cells import HEADER_WITHIN_ROWS, MAX_ROWS, within_limit
from auricle.corpus.readers.tables import Table
from auricle.corpus.shaping import recordings_sheet, to_sheet
from auricle.corpus.sheet import Sheet
from auricle.corpus.values import ABSENT, plain, unpadded
from auricle.errors import UserError, listing


class Shared(NamedTuple):
    """A column of both tables, with each one's values in one spelling."""

    ours: str
    theirs: str
    our_values: list[str]
    their_values: list[str]


def join_table(sheet: Sheet, table: Table, data: DataSettings, notes: list[str]) -> Sheet:
    other = _read(sheet, table, data, notes)
    other = other.take(list({cells: row for row, cells in enumerate(zip(*other.columns.values()))}.values()))
    shared = [_shared(sheet, other, ours, theirs) for ours, theirs in _common_columns(sheet, other, data)]
    if not shared:
        raise UserError(
            f"{other.source} ({listing(other.columns)}) has no column in common with {sheet.source} "
            f"({listing(sheet.columns)}). Give the two that match one name; "
            "--pattern can make such a column from the files' names."
        )
    key = _key(sheet, other, shared)
    matches: dict[tuple[str, ...], list[int | None]] = defaultdict(list)
    for row, value in enumerate(zip(*(one.their_values for one in key))):
        matches[value] += [row] if value[0] else []
    found = [matches.get(value) or [None] for value in zip(*(one.our_values for one in key))]
    within_limit(sum(map(len, found)), MAX_ROWS, "rows", f"The join with {other.source}")
    pairs = [(row, match) for row, own in enumerate(found) for match in own]
    _report(sheet, other, key, pairs, notes)
    # --subject can give either table's name for the column.
    asked = {one.ours: one.theirs for one in shared if data.subject and other.named(data.subject) == one.theirs}
    return _merged(sheet, other, shared, pairs).renamed(asked)


def _read(sheet: Sheet, table: Table, data: DataSettings, notes: list[str]) -> Sheet:
    locator = Locator(sheet.roots[0] if sheet.roots else ".")
    known = {*map(simplify, sheet.columns), *USUAL_COLUMNS["subject"], simplify(data.subject or "subject")}
    data = DataSettings(missing=data.missing, label=data.label or sheet.find("label", None))
    layout = find_layout(table, data, locator)
    if layout and (layout.is_given or not _column_with(sheet, table)):
        return recordings_sheet(table, data, locator, notes)
    wide = [n for n, (_, cells) in enumerate(table.rows[:HEADER_WITHIN_ROWS]) if len(cells) - cells.count("") > 1]
    named = [n for n in wide if known & set(map(simplify, table.rows[n][1]))]
    if not named and not table.has_header and (column := _column_with(sheet, table)):
        header = [column, *numbered(max(len(cells) for _, cells in table.rows))[1:]]
        header[1:] = ["label"] if len(header) == 2 and not data.label else header[1:]
        return to_sheet(table, Layout(header, 0, []), data, locator)
    full = [n for n in named or wide if sum(map(bool, table.rows[n][1])) >= usual_width(table.rows)]
    if not (full or named):
        raise UserError(f"{table.source} has nothing to join. It needs a header, and two columns or more.")
    number = (full or named)[0]
    return to_sheet(table, Layout(table.rows[number][1], number + 1, []), data, locator)


def _column_with(sheet: Sheet, table: Table) -> str | None:
    """For a table with no header: the subjects' column, if the table's rows begin with them."""
    firsts = [plain(cells[0]).casefold().lstrip("0") for _, cells in table.rows]
    for column in sheet.usual("subject"):
        subjects = {value.casefold().lstrip("0") for value in sheet.values(column)}
        if firsts and (firsts[0] in subjects or firsts[0].isdecimal()) and subjects & set(firsts):
            return column
    return None


def _common_columns(sheet: Sheet, other: Sheet, data: DataSettings) -> list[tuple[str, str]]:
    """The recordings first, then the subjects, then the rest."""

    def subjects(one: Sheet) -> str | None:
        return (one.named(data.subject) if data.subject else None) or one.find("subject", None)

    pairs = {ours: theirs for theirs in other.columns if (ours := sheet.named(theirs))}
    for ours, theirs in ((subjects(sheet), subjects(other)), (sheet.file_column, other.file_column)):
        if ours and theirs and ours not in pairs and theirs not in pairs.values():
            pairs[ours] = theirs
    return sorted(pairs.items(), key=lambda pair: (pair[0] != sheet.file_column, pair[0] != subjects(sheet)))


def _shared(sheet: Sheet, other: Sheet, ours: str, theirs: str) -> Shared:
    if ours == sheet.file_column:
        return Shared(ours, theirs, *_as_one_file(sheet.paths(), other.values(theirs)))
    sides = [
        [" ".join(value.casefold().split()) for value in values]
        for values in (sheet.values(ours), other.values(theirs))
    ]
    # A spreadsheet turns 007 into 7. They are the same unless one table has both.
    stripped = [list(map(unpadded, side)) for side in sides]
    merges_none = all(len(set(short)) == len(set(side)) for short, side in zip(stripped, sides))
    return Shared(ours, theirs, *(stripped if merges_none else sides))


def _as_one_file(paths: list[str], names: list[str]) -> tuple[list[str], list[str]]:
    """Each path as the longest of the names that it ends with, or as the one name from elsewhere that fits it."""
    names = [without_suffix(name).casefold().removeprefix("./") for name in names]
    known, by_base = set(names), defaultdict(list)
    for name in known:
        by_base[base_name(name)].append(name)

    def name_of(path: str) -> str:
        whole = without_suffix(path).casefold()
        parts = whole.split("/")
        endings = ["/".join(parts[at:]) for at in range(len(parts))]
        alike = by_base.get(parts[-1], [])
        in_same_folder = [name for name in alike if name.split("/")[-2:] == parts[-2:]]
        fitting = in_same_folder or [name for name in alike if re.match("/|[a-z]:/", name)]
        return next(filter(known.__contains__, endings), fitting[0] if len(fitting) == 1 else path)

    meant = {path: name_of(path) for path in set(paths)}
    return [meant[path] for path in paths], names


def _key(sheet: Sheet, other: Sheet, shared: list[Shared]) -> list[Shared]:
    """As many of the shared columns as it takes to tell the other table's rows apart. A file may have several."""
    by_file, stems = shared[0].ours == sheet.file_column, list(map(without_suffix, sheet.paths()))
    for count in range(1, len(shared) + 1):
        theirs = [value for value in zip(*(one.their_values for one in shared[:count])) if value[0]]
        ours = list(zip(*(one.our_values for one in shared[:count])))
        one_file_each = not by_file or len(set(zip(ours, stems))) == len(set(ours))
        if one_file_each and (len(set(theirs)) == len(theirs) or (by_file and count == len(shared))):
            return shared[:count]
    if by_file:
        raise UserError(f"A name in {other.source} fits recordings in several folders. Write each with its folder.")
    seen: dict[tuple[str, ...], int] = {}
    keys = enumerate(zip(*(one.their_values for one in shared)))
    row, earlier = next((row, seen[key]) for row, key in keys if key[0] and seen.setdefault(key, row) != row)
    raise other.fault(
        row, shared[0].theirs, f"Line {other.origins[earlier].line} has it too, with other values. Keep one."
    )


def _report(
    sheet: Sheet, other: Sheet, key: list[Shared], pairs: list[tuple[int, int | None]], notes: list[str]
) -> None:
    name, unmatched = base_name(other.source), [row for row, match in pairs if match is None]
    if len(unmatched) == len(pairs):
        ours, theirs = (
            listing(dict.fromkeys(one), 3) for one in (sheet.columns[key[0].ours], other.columns[key[0].theirs])
        )
        raise UserError(
            f"No row of {other.source} matches: its {key[0].theirs} has {theirs}, and the {key[0].ours} of "
            f"{sheet.source} has {ours}. Spell them alike."
        )
    said = f"{name} is joined on {listing(one.theirs for one in key)}."
    if unmatched:
        said += f" It has no row for {listing(dict.fromkeys(sheet.columns[key[0].ours][row] for row in unmatched), 5)}."
    if unused := len(other) - len({match for _, match in pairs} - {None}):
        said += f" {unused} of its rows match no recording."
    notes.append(said)


def _merged(sheet: Sheet, other: Sheet, shared: list[Shared], pairs: list[tuple[int, int | None]]) -> Sheet:
    joined = sheet.take([row for row, _ in pairs])
    for one in shared:
        for at, (row, match) in enumerate(pairs):
            if match is None or not one.their_values[match] or one.our_values[row] == one.their_values[match]:
                continue
            theirs = other.columns[one.theirs][match]
            if one.our_values[row]:
                raise sheet.fault(
                    row, one.ours, f"In {other.place(match)} it is {theirs!r}. Correct one, or rename one column."
                )
            joined.columns[one.ours][at] = theirs
    new = [name for name in other.columns if name not in {one.theirs for one in shared}]
    added = {name: [ABSENT if match is None else other.columns[name][match] for _, match in pairs] for name in new}
    return replace(
        joined.with_columns(added),
        joined=sheet.joined | dict.fromkeys(new, base_name(other.source)),
        decimal_commas=sheet.decimal_commas | (other.decimal_commas & set(new)),
        advice="",
    )
