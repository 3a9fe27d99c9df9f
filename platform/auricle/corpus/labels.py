"""Each row's classes, from one column, a list in a cell, or 0/1 columns."""

import json
import re
from collections import Counter

import numpy as np

from auricle.corpus.corpus import DataSettings
from auricle.corpus.names import PEOPLE, USUAL_COLUMNS, words
from auricle.corpus.roles import NO, YES
from auricle.corpus.sheet import Sheet
from auricle.corpus.subjects import MEASURES
from auricle.corpus.values import is_number, natural, plain, unpadded
from auricle.errors import UserError, choose_from, listing

MAX_CLASSES = 2000
MOST_GRADES = 12  # more whole numbers than this are a measurement, unless the column is named for classes

Labels = list[tuple[str, ...]]


def unify(values: list[str], match_case: bool, what: str, notes: list[str]) -> dict[str, str]:
    """Map each value to the commonest of the spellings that differ from it only in case or spacing."""
    commonest: dict[str, str] = {}
    spelling = {}
    # Ties are settled by the spelling, so that the order of rows changes nothing.
    for value, _ in sorted(Counter(values).items(), key=lambda item: (-item[1], item[0].swapcase())):
        spaced = " ".join(value.split())
        spelling[value] = commonest.setdefault(spaced if match_case else spaced.casefold(), spaced)
    if merged := [f"{typed!r} as {kept!r}" for typed, kept in spelling.items() if typed.split() != kept.split()]:
        notes.append(f"Read {what} {listing(merged, 5)}. If they differ, set data.match_case=true.")
    return spelling


def labelled_rows(sheet: Sheet, columns: list[str], rating: str | None, data: DataSettings, notes: list[str]) -> Sheet:
    """Among lists or 0/1 columns, an empty cell is no event. A mark such as NA is always a missing label."""
    has_lists = len(columns) == 1 and "" in sheet.columns[columns[0]] and _has_lists(sheet, columns[0], data)
    empty_is_none = len(columns) > 1 or (has_lists and not data.skip_unlabelled)
    lacking: dict[int, str] = {}
    for column in [*columns, *filter(None, [rating])]:
        cells = sheet.columns[column]
        marks = {
            cell for cell in set(cells) if sheet.is_missing(cell) and (cell or column == rating or not empty_is_none)
        }
        lacking |= {row: column for row, cell in enumerate(cells) if cell in marks}
    if not lacking:
        return sheet
    first = min(lacking)
    if len(lacking) == len(sheet):
        raise sheet.fault(first, lacking[first], "No row has a label. Choose another column with --label.")
    if not data.skip_unlabelled:
        cell = sheet.columns[lacking[first]][first]
        as_class = f" If {cell} is a class, give --set 'data.missing=[]'." if cell and not cell.startswith("<") else ""
        rule = f"{len(lacking)} of {len(sheet)} rows have no label. Leave them out with --skip-unlabelled."
        raise sheet.fault(first, lacking[first], rule + as_class)
    notes.append(f"Left out {len(lacking)} of {len(sheet)} rows that have no label.")
    return sheet.take([row for row in range(len(sheet)) if row not in lacking])


def _has_lists(sheet: Sheet, column: str, data: DataSettings) -> bool:
    parts = _parts(set(sheet.values(column)) - {""}, data.multilabel)
    return bool(data.multilabel) or any(len(found) != 1 for found in parts.values())


def read_labels(
    sheet: Sheet, columns: list[str], data: DataSettings, notes: list[str]
) -> tuple[Labels, list[str], bool]:
    """Each row's labels, the classes, and whether a row may have any number of them."""
    if len(columns) == 1:
        labels = _from_names(sheet, columns[0], data, notes)
        classes = _in_order(set().union(*set(labels)))
    else:
        flags = zip(*(_flags(sheet, name) for name in columns)) if columns else [()] * len(sheet)
        labels, classes = [tuple(name for name, is_set in zip(columns, row) if is_set) for row in flags], columns
    several = any(len(row) != 1 for row in set(labels))
    if several and data.multilabel is False and columns:
        row = next(row for row, found in enumerate(labels) if len(found) != 1)
        raise sheet.fault(row, columns[0], "With data.multilabel=false, each row needs exactly one label.")
    if data.rename:
        labels, classes = _renamed(labels, classes, data.rename, notes)
    return labels, classes, bool(columns) and (several or bool(data.multilabel))


def _flags(sheet: Sheet, column: str) -> list[bool]:
    values = [value.lower() for value in sheet.values(column)]
    if others := set(values) - YES - NO:
        raise sheet.fault(min(map(values.index, others)), column, "With a column for each class, it must be 0 or 1.")
    return [value in YES for value in values]


def _from_names(sheet: Sheet, column: str, data: DataSettings, notes: list[str]) -> Labels:
    cells = sheet.values(column)
    counts = Counter(filter(None, cells))
    if not (data.numbered_classes or data.multilabel or data.classes or data.rename):
        _refuse_measurements(sheet, column, counts)
    parts = {cell: list(map(plain, found)) for cell, found in _parts(set(counts), data.multilabel).items()}
    if data.multilabel is None and (example := next((cell for cell in counts if len(parts[cell]) > 1), None)):
        notes.append(f"Cells such as {example!r} are read as several labels; data.multilabel=false turns that off.")
    if marked := [cell for cell in counts if any(map(sheet.is_missing, parts[cell]))]:
        rule = "A list can't hold a missing label. Correct it, or if that is a class, give --set 'data.missing=[]'."
        raise sheet.fault(cells.index(marked[0]), column, rule)
    spelling = unify([label for cell in cells if cell for label in parts[cell]], data.match_case, "labels", notes)
    rows = {cell: tuple(dict.fromkeys(spelling[label] for label in found)) for cell, found in parts.items()}
    return [rows.get(cell, ()) for cell in cells]


def _refuse_measurements(sheet: Sheet, column: str, counts: Counter[str]) -> None:
    if len(counts) < 3 or not all(map(is_number, counts)):
        return
    if any("," in cell for cell in counts) and column not in sheet.decimal_commas:
        return  # lists of numbered classes
    if all(cell.lstrip("-").isdecimal() for cell in counts) and _are_class_numbers(column, counts):
        return
    raise UserError(
        f"The column {column!r} of {sheet.source} holds {len(counts)} different numbers ({listing(counts, 4)}), "
        f"which look like measurements. To predict them, give --rating {column} in place of --label. "
        "If each number is a class, give --set data.numbered_classes=true."
    )


def _are_class_numbers(column: str, counts: Counter[str]) -> bool:
    if MEASURES & set(words(column)):
        return max(map(int, counts)) <= MOST_GRADES
    return len(counts) <= MOST_GRADES or not {*USUAL_COLUMNS["label"], *PEOPLE, "id"}.isdisjoint(words(column))


def _parts(cells: set[str], multilabel: bool | None) -> dict[str, list[str]]:
    if cells and all(cell[0] + cell[-1] == "[]" for cell in cells):
        return {cell: _bracketed(cell) for cell in cells}
    whole = {cell: [cell] for cell in cells}
    if multilabel is False:
        return whole
    by_mark = {mark: {cell: _split(cell, mark) for cell in cells} for mark in ";|,"}
    mark = next((mark for mark in ";|" if any(found != [cell] for cell, found in by_mark[mark].items())), ",")
    parts = by_mark[mark]
    # "Cattle, bovinae" is one name. A list shows itself by a part that recurs in another cell.
    sets = {frozenset(part.casefold() for part in found) for found in parts.values()}
    recurs = sum(map(len, sets)) > len(frozenset().union(*sets))
    is_tight = any(len(found) > 1 and re.search(r"\D,\S", cell) for cell, found in parts.items())
    is_spaced = mark == "," and not is_tight and any(", " in cell for cell in cells)
    if is_spaced and recurs and not multilabel and _keep_their_places(list(parts.values())):
        raise UserError(
            f"Labels such as {min(cell for cell in cells if len(parts[cell]) > 1)!r} could be one class or a list. "
            "Give --set data.multilabel=false or true."
        )
    is_list = mark != "," or multilabel or recurs or is_tight
    return parts if is_list else {cell: found if len(found) == 1 else [cell] for cell, found in parts.items()}


def _keep_their_places(lists: list[list[str]]) -> bool:
    """As in "Asthma, mild" and "Asthma, severe". An item of a list also stands alone, or elsewhere."""
    places = {(part.casefold(), at if len(found) > 1 else None) for found in lists for at, part in enumerate(found)}
    return len(places) == len({part for part, _ in places})


def _split(cell: str, mark: str) -> list[str]:
    """A mark within brackets is part of a name."""
    parts = re.findall(rf"(?:\([^()]*\)|\[[^\[\]]*\]|[^{mark}])+", cell) if mark in cell else [cell]
    return [part.strip() for part in parts if part.strip()]


def _bracketed(cell: str) -> list[str]:
    """The items of a list as JSON or Python prints it."""
    items = re.findall(r""""((?:[^"\\]|\\.)*)"|'([^']*)'|([^,\s'"][^,]*)""", cell[1:-1])
    return [
        json.loads(f'"{double}"', strict=False) if double else single or bare.strip() for double, single, bare in items
    ]


def _renamed(labels: Labels, classes: list[str], rename: dict[str, str], notes: list[str]) -> tuple[Labels, list[str]]:
    new = {known_class(old, classes, "--rename"): plain(name.strip()) for old, name in rename.items()}
    if not all(new.values()):
        raise UserError("--rename has no new name for a class. Write OLD=NEW; data.classes leaves classes out.")
    kept = {name.casefold(): name for name in classes if name not in new}
    new = {old: kept.setdefault(name.casefold(), name) for old, name in new.items()}
    notes.append(f"Renamed {listing(f'{old} to {name}' for old, name in new.items())}.")
    rows = {row: tuple(dict.fromkeys(new.get(name, name) for name in row)) for row in set(labels)}
    return [rows[row] for row in labels], _in_order({new.get(name, name) for name in classes})


def _in_order(classes: set[str]) -> list[str]:
    return sorted(classes, key=lambda name: (natural(name), name))


def known_class(name: str, classes: list[str], option: str) -> str:
    alike = [one for one in classes if one.casefold() == plain(name.strip()).casefold()]
    alike = alike or [one for one in classes if unpadded(one) == unpadded(name)]
    if name not in classes and not alike:
        raise UserError(f"{option} names {name!r}, which no recording has. {choose_from(name, classes)}")
    return name if name in classes else alike[0]


def chosen_classes(wanted: list[str], found: list[str]) -> list[str]:
    return list(dict.fromkeys(known_class(name, found, "data.classes") for name in wanted))


def class_matrix(labels: Labels, classes: list[str], source: str) -> np.ndarray:
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{source} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Check --label.")
    index = {name: column for column, name in enumerate(classes)}
    cells = [(row, index[name]) for row, names in enumerate(labels) for name in names if name in index]
    matrix = np.zeros((len(labels), len(classes)), np.uint8)
    matrix[tuple(np.array(cells, int).reshape(-1, 2).T)] = 1
    return matrix
