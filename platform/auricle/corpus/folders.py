"""A folder of recordings as a sheet: from the tables in it, or from its folders' names."""

import os
import shlex
from dataclasses import replace

from auricle.corpus.annotations import annotations_in
from auricle.corpus.corpus import DataSettings
from auricle.corpus.files import located, read_file
from auricle.corpus.levels import folder_columns, role_of, split_names
from auricle.corpus.locate import Locator, as_shown, base_name, join
from auricle.corpus.names import side_in
from auricle.corpus.nearby import Nearby, listed_values, look_nearby
from auricle.corpus.pattern import Pattern
from auricle.corpus.proposals import propose_pattern, refuse_if_folders_may_be_people
from auricle.corpus.readers import kaldi
from auricle.corpus.readers.tables import PARQUET, TABLE_SUFFIXES, format_of
from auricle.corpus.recipes import speech_commands
from auricle.corpus.sheet import Origin, Sheet, stack
from auricle.errors import UserError, bullets, listing
from auricle.storage.files import is_remote

ANNOTATIONS_TRIED = 20
_OWN_SUFFIXES = set(TABLE_SUFFIXES) - {".txt"}  # labels.txt often lists the classes, or marks stretches


def read_folder(folder: str, data: DataSettings, notes: list[str]) -> Sheet:
    here = Locator(folder)
    tables = _own_tables(here, data)
    if "" in tables:
        locator = Locator(data.root) if data.root else here
        sheet = _with_splits_of_paths(read_file(join(here.root, tables[""]), data, locator, notes))
        if unlisted := sorted({join(here.root, name) for name in here.recordings} - set(sheet.paths())):
            notes.append(
                f"{len(unlisted)} recordings in the folder, such as {as_shown(base_name(unlisted[0]))}, are in no row."
            )
        return _with_lists(sheet, look_nearby(here, already_read=tables[""]), here, data, notes)
    if tables:
        return _from_parts(folder, here, tables, data, notes)
    if here.recordings:
        return _from_names(folder, here, data, notes)
    if shards := [name for name in here.files if format_of(name) in PARQUET]:
        sheets = [read_file(join(here.root, name), data, here, notes) for name in shards]
        return _stacked(folder, sheets, [side_in(name) or name for name in shards])
    if others := [name for name in here.files if format_of(name) in TABLE_SUFFIXES]:
        raise UserError(f"{folder} holds no recordings. Give the path of one of its tables: {listing(others)}.")
    raise UserError(f"{folder} holds no recordings. Give the folder that does, or a label table.")


def _is_joined(location: str, data: DataSettings) -> bool:
    return location in (one if is_remote(one) else os.path.abspath(os.path.expanduser(one)) for one in data.join)


def _own_tables(here: Locator, data: DataSettings) -> dict[str, str]:
    """For the folder, as "", and for each folder of recordings in it, the table that is named as its own."""
    tables: dict[str, str] = {}
    for name in here.files:
        folder, _, own = name.rpartition("/")
        is_named_so = own.lower().partition(".")[0] in ("labels", "metadata") and format_of(own) in _OWN_SUFFIXES
        has_recordings = is_named_so and (not folder or any(one.startswith(f"{folder}/") for one in here.recordings))
        if own != kaldi.RECORDINGS and (not has_recordings or _is_joined(join(here.root, name), data)):
            continue
        if tables.setdefault(folder, name) != name:
            raise UserError(f"{here.root} holds both {tables[folder]} and {name}. Give the path of one.")
    return tables


def _with_splits_of_paths(sheet: Sheet) -> Sheet:
    tops = [name.replace("\\", "/").partition("/")[0] if "/" in name.replace("\\", "/") else "" for name in sheet.files]
    if sheet.usual("split") or not all(tops) or len(set(tops)) < 2 or role_of(set(tops)) != "split":
        return sheet
    return sheet.with_columns({"split": split_names(tops)})


def _from_parts(folder: str, here: Locator, tables: dict[str, str], data: DataSettings, notes: list[str]) -> Sheet:
    """Folders with a table each. None is left out."""
    sheets, is_kaldi = [], any(base_name(table) == kaldi.RECORDINGS for table in tables.values())
    for part, table in tables.items():
        sheet = read_file(join(here.root, table), data, Locator(data.root or join(here.root, part)), notes)
        names = sheet.files if is_kaldi else [as_shown(f"{part}/{name}") for name in sheet.files]
        sheets.append(sheet.with_columns({sheet.file_column: names}))
    parts = tuple(f"{part}/" for part in tables)
    outside = [name for name in here.recordings if not name.startswith(parts)]
    if outside and not is_kaldi:  # Kaldi's recordings lie elsewhere
        raise UserError(
            f"{join(folder, os.path.dirname(outside[0]) + '/')} has no table, but {listing(tables.values())} exist. "
            "Add one, or give the path of one table, and of a second with --test."
        )
    return _stacked(folder, sheets, [base_name(part) for part in tables])


def _stacked(folder: str, sheets: list[Sheet], parts: list[str]) -> Sheet:
    whole = stack(folder, sheets)
    role = role_of(set(parts)) if len(set(parts)) > 1 else None
    names = [as_shown(part) for part, sheet in zip(parts, sheets) for _ in range(len(sheet))]
    if role == "split":
        return whole.with_columns({whole.named("split") or "split": split_names(names)})
    is_free = role in ("fold", "subject") and not whole.usual(role)
    return whole.with_columns({role if is_free else "folder": names}) if role else whole


def _from_names(folder: str, here: Locator, data: DataSettings, notes: list[str]) -> Sheet:
    pattern = Pattern.parse(data.pattern) if data.pattern else None
    recordings = speech_commands.without_background(here.recordings, notes)
    files = list(map(as_shown, recordings))
    columns = {"file": files} | folder_columns(here.root, files, pattern) | speech_commands.speakers(files, pattern)
    origins = [Origin(folder, None, join(here.root, name)) for name in recordings]
    sheet, nearby = Sheet(folder, columns, origins, roots=(here.root,)), look_nearby(here)
    is_told = bool(data.join) or (pattern is not None and bool(data.label or "label" in pattern.names))
    if data.annotations or (data.annotations is None and not is_told and annotations_in(here, ANNOTATIONS_TRIED)):
        sheet = _annotated(sheet, here, data, notes)
    elif unused := [as_shown(table) for table in nearby.tables if not _is_joined(table, data)]:
        if not is_told:
            raise _table_is_near(folder, unused, "label" in columns)
        notes.append(f"Not used, though they name these recordings: {listing(map(base_name, unused), 5)}.")
    if not is_told and "label" not in sheet.columns:
        tables = [as_shown(name) for name in here.files if format_of(name) in TABLE_SUFFIXES and "/" not in name]
        held = f" It holds {listing(tables, 5)}." if tables else ""
        sheet = replace(sheet, advice=propose_pattern(files) + held)
    sheet = _with_lists(sheet, nearby, here, data, notes)
    if set(sheet.columns) == {"file", "label"} and not (pattern or data.join or data.subject):
        refuse_if_folders_may_be_people(folder, files, sheet.columns["label"])
    return sheet


def _table_is_near(folder: str, tables: list[str], has_classes: bool) -> UserError:
    by_side = {side_in(base_name(table)): shlex.quote(table) for table in tables}
    pair = f", as in {by_side['train']} --test {by_side['test']}" if {"train", "test"} <= by_side.keys() else ""
    otherwise = " If the folders are the classes all the same, give --pattern '{label}/{}'." if has_classes else ""
    return UserError(
        f"The recordings in {folder} are described in:{bullets(tables, 8)}Give that table as INPUT{pair}. "
        f"One that describes subjects goes with --join, and a --pattern that names them.{otherwise}"
    )


def _annotated(sheet: Sheet, here: Locator, data: DataSettings, notes: list[str]) -> Sheet:
    """A row for each marked stretch, with what the folders say of its recording."""
    if not (annotations := annotations_in(here)):
        raise UserError(
            f"{sheet.source} holds no Raven, Audacity or TextGrid file for a recording. Unset data.annotations."
        )
    if "label" in sheet.columns and data.annotations is None:
        raise UserError(
            f"{sheet.source} has a folder for each class, and also annotations such as {annotations[0].source}. Use "
            "those with --set data.annotations=true, or whole recordings with --set data.annotations=false."
        )
    marked = located(stack(sheet.source, annotations), here)
    rows = {path: row for row, path in enumerate(sheet.paths())}
    if unmarked := len(rows.keys() - set(marked.paths())):
        notes.append(f"{unmarked} recordings have no marked stretch, and are not used.")
    inherited = {
        "folder" if name == "label" else name: [values[rows[path]] if path in rows else "" for path in marked.paths()]
        for name, values in sheet.columns.items()
    }
    return marked.with_columns({name: values for name, values in inherited.items() if not marked.named(name)})


def _with_lists(sheet: Sheet, nearby: Nearby, here: Locator, data: DataSettings, notes: list[str]) -> Sheet:
    for role, lists in nearby.lists.items():
        if lists and not getattr(data, role) and not sheet.usual(role):
            notes.append(f"The {role} is taken from {listing(dict.fromkeys(base_name(one.source) for one in lists))}.")
            sheet = sheet.with_columns({role: listed_values(role, lists, sheet.paths(), here)})
    return sheet
