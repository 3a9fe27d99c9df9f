"""Classes and their hierarchy, from one column, a list in a cell, or 0/1 columns."""

import json
import re
from collections import Counter

import numpy as np

from auricle.corpus.corpus import DataSettings
from auricle.corpus.readers.cells import simplify
from auricle.corpus.sheet import Sheet
from auricle.errors import UserError, choose_from, listing

MAX_CLASSES = 2000
LABEL_COLUMNS = ("label", "labels", "class", "classes", "category", "eventlabels", "eventlabel", "tags", "target")
_YES, _NO = {"1", "1.0", "1,0", "true", "yes", "y", "x"}, {"0", "0.0", "0,0", "false", "no", "n", ""}

Labels = list[tuple[str, ...]]


def unify(values: list[str], match_case: bool, what: str, notes: list[str]) -> dict[str, str]:
    """Map each value to the commonest of the spellings that differ from it only in case or spacing."""
    commonest: dict[str, str] = {}
    spelling = {}
    # Ties are settled by the spelling, so that the order of rows changes nothing.
    for value, _ in sorted(Counter(values).items(), key=lambda item: (-item[1], item[0].swapcase())):
        plain = " ".join(value.split())
        spelling[value] = commonest.setdefault(plain if match_case else plain.casefold(), plain)
    if merged := [f"{typed!r} as {kept!r}" for typed, kept in spelling.items() if typed.split() != kept.split()]:
        notes.append(f"Read {what} {listing(merged, 5)}. If they differ, set data.match_case=true.")
    return spelling


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 2 before 10, and ignores case."""
    return [(len(p), p) if p.isdecimal() else (1 << 30, p) for p in re.split(r"(\d+)", text.casefold()) if p]


def label_columns(sheet: Sheet, chosen: str | list[str] | None, taken: set[str | None]) -> list[str]:
    """One column of labels, or several of 0 and 1; none if the table has neither."""
    if isinstance(chosen, str) and chosen not in sheet.columns and "," in chosen:
        chosen = [name.strip() for name in chosen.split(",")]
    if isinstance(chosen, list):
        return [column for name in chosen if (column := sheet.find("label", name))]
    if column := sheet.find("label", chosen, LABEL_COLUMNS):
        return [column]
    flags = [
        name
        for name, values in sheet.columns.items()
        if name not in taken and any(values) and {value.lower() for value in values} <= _YES | _NO
    ]
    return flags if chosen is None and len(flags) > 1 else []


def read_labels(sheet: Sheet, columns: list[str], data: DataSettings, notes: list[str]) -> tuple[Labels, bool]:
    """Each row's labels, and whether a row may have any number of them."""
    if len(columns) != 1:
        labels = [tuple(name for name in columns if _flag(sheet, row, name)) for row in range(len(sheet.lines))]
        several = any(len(row) != 1 for row in labels)
    else:
        cells = sheet.columns[columns[0]]
        labels = _split(cells, data.multilabel)
        several = any(len(row) > 1 for row in labels)
        if several and data.multilabel is None:
            example = next(cell for cell, found in zip(cells, labels) if len(found) > 1)
            notes.append(f"Cells such as {example!r} are read as several labels; data.multilabel=false turns that off.")
        if not several and not data.multilabel:
            sheet.filled(columns[0])
            several = not all(labels)
        # A spreadsheet may save class 1 as 1.0.
        labels = [tuple(re.sub(r"^(\d+)\.0$", r"\1", label) for label in row) for row in labels]
        spelling = unify([label for row in labels for label in row], data.match_case, "labels", notes)
        labels = [tuple(spelling[label] for label in row) for row in labels]
    if several and data.multilabel is False and columns:
        row = next(row for row, found in enumerate(labels) if len(found) != 1)
        raise sheet.fault(row, columns[0], "With data.multilabel=false, each row needs exactly one label.")
    return labels, bool(columns) and (several or bool(data.multilabel))


def _flag(sheet: Sheet, row: int, column: str) -> bool:
    value = sheet.columns[column][row].lower()
    if value not in _YES | _NO:
        raise sheet.fault(row, column, "With a column for each class, it must be 0 or 1.")
    return value in _YES


def _split(cells: list[str], multilabel: bool | None) -> Labels:
    distinct = set(filter(None, cells))
    if distinct and all(cell[0] + cell[-1] == "[]" for cell in distinct):
        parts = {cell: _bracketed(cell) for cell in distinct}
    elif multilabel is False:
        parts = {cell: [cell] for cell in distinct}
    else:
        mark = next((mark for mark in ";|" if any(mark in cell for cell in distinct)), ",")
        parts = {cell: [part.strip() for part in cell.split(mark) if part.strip()] for cell in distinct}
        # "Cattle, bovinae" is one name. A list shows itself by a part that recurs in another cell.
        sets = {frozenset(part.casefold() for part in found) for found in parts.values()}
        recurs = sum(map(len, sets)) > len(frozenset().union(*sets))
        if mark == "," and not (multilabel or recurs or any(re.search(r"\D,\S", cell) for cell in distinct)):
            parts = {cell: [cell] for cell in distinct}
    return [tuple(parts.get(cell, ())) for cell in cells]


def _bracketed(cell: str) -> list[str]:
    """The items of a list as JSON or Python prints it."""
    items = re.findall(r""""((?:[^"\\]|\\.)*)"|'([^']*)'|([^,\s'"][^,]*)""", cell[1:-1])
    return [
        json.loads(f'"{double}"', strict=False) if double else single or bare.strip() for double, single, bare in items
    ]


def class_matrix(labels: Labels, classes: list[str], source: str) -> np.ndarray:
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{source} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Check --label.")
    index = {name: column for column, name in enumerate(classes)}
    matrix = np.zeros((len(labels), len(classes)), np.uint8)
    for row, names in enumerate(labels):
        matrix[row, [index[name] for name in names if name in index]] = 1
    return matrix


def chosen_classes(wanted: list[str], found: list[str]) -> list[str]:
    spelling = {name.casefold(): name for name in found}
    for name in wanted:
        if name.casefold() not in spelling:
            raise UserError(f"data.classes names {name!r}, which no recording has. {choose_from(name, found)}")
    return list(dict.fromkeys(name if name in found else spelling[name.casefold()] for name in wanted))


def hierarchy_from_column(labels: Labels, coarse: list[str]) -> dict[str, list[str]]:
    members: dict[str, dict[str, None]] = {}
    for names, parent in zip(labels, coarse):
        if len(names) == 1 and parent:
            members.setdefault(parent, {})[names[0]] = None
    return {parent: list(members[parent]) for parent in sorted(members, key=natural)}


def parents(classes: list[str], hierarchy: dict[str, list[str]]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The coarse classes in use, and each class's index among them."""
    above: dict[str, set[str]] = {}
    for parent, members in hierarchy.items():
        for member in members:
            above.setdefault(simplify(member), set()).add(parent)
    for name in classes:
        if len(found := above.get(simplify(name), set())) != 1:
            raise UserError(
                f"The class {name!r} needs one coarse class, but has {listing(sorted(found)) or 'none'}. "
                "Correct the coarse column or data.hierarchy, or set data.coarse=none."
            )
    own = [min(above[simplify(name)]) for name in classes]
    coarse = tuple(parent for parent in hierarchy if parent in own)
    return coarse, tuple(map(coarse.index, own))
