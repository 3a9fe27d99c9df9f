"""From INPUT and its options to one sheet: open, add the test rows, read the paths, join, filter."""

import os
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from auricle.corpus.corpus import DataSettings
from auricle.corpus.files import located, read_file
from auricle.corpus.filtering import Condition, keep_matching
from auricle.corpus.folders import read_folder
from auricle.corpus.joining import join_table
from auricle.corpus.locate import Locator, as_shown, base_name, is_media, kind_of, media_files, parent
from auricle.corpus.names import SPLITS, side_in
from auricle.corpus.nearby import BESIDE_RECORDINGS
from auricle.corpus.pattern import Pattern, apply_pattern
from auricle.corpus.readers import textgrid
from auricle.corpus.readers.tables import frame_table, read_table
from auricle.corpus.recipes import audioset, delta
from auricle.corpus.shaping import recordings_sheet
from auricle.corpus.sheet import Sheet, stack
from auricle.corpus.values import missing_marks
from auricle.errors import UserError, listing

Frames = Mapping[str, pd.DataFrame]  # DataFrames, under the names that stand for them in the settings
_IS_TEST = "from --test"


def gather(data: DataSettings, frames: Frames, notes: list[str]) -> tuple[Sheet, DataSettings, frozenset[str]]:
    """The sheet, the settings as they are completed by a recipe or --test, and every path that a row named."""
    if data.path is None:
        raise UserError("No data is named. Give a label table or a folder, with --data if INPUT is an experiment file.")
    conditions = list(map(Condition.parse, data.where))
    sheet, data = _open(data.path, data, frames, notes)
    if data.test:
        sheet = _with_test_rows(sheet, _open(data.test, data, frames, notes)[0], data)
    sheet, named = replace(sheet, marks=missing_marks(data.missing)), frozenset(sheet.paths())
    # A file that doesn't fit the pattern can be left out by its name.
    sheet = keep_matching(sheet, [one for one in conditions if one.is_on_files(sheet)], data, notes)
    if data.pattern:
        sheet = apply_pattern(sheet, Pattern.parse(data.pattern))
    for location in data.join:
        table = frame_table(location, frames[location]) if location in frames else read_table(_existing(location))
        sheet = join_table(sheet, table, data, notes)
    sheet = keep_matching(sheet, [one for one in conditions if not one.is_on_files(sheet)], data, notes)
    _refuse_mixed_tiers(sheet, conditions)
    return (*_with_test_split(sheet, data), named) if data.test else (sheet, data, named)


def _existing(typed: str) -> str:
    if kind_of(location := os.path.expanduser(typed)) is None:
        raise UserError(f"{typed} does not exist. Give the path of a label table, a folder or an experiment file.")
    return location


def _open(typed: str, data: DataSettings, frames: Frames, notes: list[str]) -> tuple[Sheet, DataSettings]:
    if typed in frames:
        locator = Locator(data.root or ".")
        sheet = located(recordings_sheet(frame_table(typed, frames[typed]), data, locator, notes), locator)
        return sheet if data.root else replace(sheet, roots=()), data
    is_folder = kind_of(location := _existing(typed)) == "folder"
    if not is_folder and is_media(location):
        raise UserError(f"{typed} is one recording. Give its folder, or a label table.")
    locator = Locator(data.root or location) if is_folder else _locator_for(location, data)
    if data.recipe == "audioset" or (not is_folder and audioset.is_segments_file(location)):
        sheet, data = audioset.read(location, locator.root, data, notes)
    elif data.recipe == "delta":
        sheet, data = delta.read(location, data, locator, notes)
    else:
        sheet = read_folder(location, data, notes) if is_folder else read_file(location, data, locator, notes)
        if not len(sheet):
            raise UserError(f"{typed} lists no recordings. Add a row for each.")
        return sheet, data
    return located(sheet, locator), data


def _locator_for(table: str, data: DataSettings) -> Locator:
    """A folder such as meta/ lies beside the recordings' own."""
    folder, side = parent(table), side_in(base_name(table))
    if not data.root and BESIDE_RECORDINGS.search(base_name(folder)) and not media_files(folder):
        return Locator(parent(folder), folder, side)
    return Locator(data.root or folder, side=side)


def _with_test_rows(sheet: Sheet, test: Sheet, data: DataSettings) -> Sheet:
    """Whatever split the test table states for itself, all of its rows are tested."""
    if own_split := test.named(data.split) if data.split else test.find("split", None):
        test = replace(test, columns={name: values for name, values in test.columns.items() if name != own_split})
    parts = [part.with_columns({_IS_TEST: [mark] * len(part)}) for part, mark in ((sheet, "no"), (test, "yes"))]
    return stack(sheet.source, parts)


def _with_test_split(sheet: Sheet, data: DataSettings) -> tuple[Sheet, DataSettings]:
    is_test = [mark == "yes" for mark in sheet.columns.pop(_IS_TEST)]
    if all(is_test) or not any(is_test):
        raise UserError(
            f"--where keeps no row of {as_shown(sheet.source if any(is_test) else str(data.test))}. Loosen it."
        )
    column = sheet.find("split", data.split)
    if column and not data.split and not any(cell.lower() in SPLITS for cell in sheet.columns[column]):
        column = None
    sides = sheet.columns[column] if column else ["train"] * len(sheet)
    for row, side in enumerate(sides):
        if SPLITS.get(side.lower()) == "test" and not is_test[row]:
            remedy = f"Leave those out with --where '{column}!={side}', or train on them with --set data.split=none"
            raise sheet.fault(row, str(column), f"The test rows are those of --test. {remedy}.")
    column = column or ("split" if not sheet.named("split") else "split by --test")
    sheet = sheet.with_columns({column: ["test" if tested else side for tested, side in zip(is_test, sides)]})
    return sheet, data.model_copy(update={"split": column, "fold": data.fold or "none"})


def _refuse_mixed_tiers(sheet: Sheet, conditions: list[Condition]) -> None:
    """Words and phones, say, are not classes of one task."""
    from_praat = sheet.origins[0].source.lower().endswith(textgrid.SUFFIX)
    tiers = list(dict.fromkeys(sheet.columns[textgrid.TIER])) if from_praat else []
    if len(tiers) > 1 and not any(one.column.lower() == textgrid.TIER for one in conditions):
        raise UserError(
            f"{sheet.source} has the tiers {listing(tiers)}. Choose with --where 'tier={tiers[0]}', "
            "or take all with --where 'tier=*'."
        )
