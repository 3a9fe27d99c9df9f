"""From a table, a folder or a recipe to a validated corpus."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from auricle.corpus import labels as labelling
from auricle.corpus.corpus import Corpus, DataSettings
from auricle.corpus.folders import SPLITS, read_folder
from auricle.corpus.locate import Locator, media_files
from auricle.corpus.media import Recording
from auricle.corpus.readers.cells import simplify
from auricle.corpus.recipes import audioset, delta
from auricle.corpus.sheet import Sheet, frame_sheet, read_sheet
from auricle.corpus.task import Task
from auricle.errors import UserError, bullets, listing
from auricle.storage.files import is_remote

_USUAL_COLUMNS = {
    "subject": [f"{who}{end}" for who in ("subject", "speaker", "participant", "patient") for end in ("", "id")],
    "split": ["split", "subset", "partition"],
    "fold": ["fold"],
    "start": ["start", "starttime", "startseconds", "onset"],
    "end": ["end", "endtime", "endseconds", "offset", "stop"],
    "rating": ["rating", "annoyance"],
    "coarse": ["coarse"],
}


def load_corpus(data: DataSettings, frame: pd.DataFrame | None = None) -> Corpus:
    """`frame` stands in for the table at `data.path`. Its paths start from the current folder."""
    notes: list[str] = []
    if frame is not None:
        sheet, root = frame_sheet(frame, data.file), "."
    elif data.path is not None:
        sheet, root, data = _open(data.path, data, notes)
    else:
        raise UserError("No data is named. Give a label table or a folder, with --data if INPUT is an experiment file.")
    corpus = _interpret(sheet, data, notes)
    locator = Locator(data.root or root)
    recordings, missing = list(corpus.recordings), {}
    for row, recording in enumerate(recordings):
        try:
            recordings[row] = replace(recording, path=locator.find(recording.name))
        except FileNotFoundError as error:
            missing[row] = str(error)
    if missing and not data.skip_bad:
        raise UserError(
            f"{len(missing)} of the files in {sheet.source} can't be found under {locator.root}:"
            + bullets(f"{recordings[row].name}: {cause}" for row, cause in missing.items())
            + "Correct the paths, name their folder with --set data.root=FOLDER, or leave them out with --skip-bad."
        )
    return replace(corpus, recordings=recordings).without(missing)


def _open(path: str, data: DataSettings, notes: list[str]) -> tuple[Sheet, str, DataSettings]:
    """The table, the folder that its paths start from, and the settings as a recipe completes them."""
    if is_remote(path):
        base, mark, query = path.partition("?")
        try:
            return read_sheet(path, data.file), base.rpartition("/")[0] + mark + query, data
        except OSError as error:
            raise UserError(f"{path} can't be read: {error}. Check the URI and your credentials.") from None
    source = Path(path).expanduser()
    if not source.exists():
        raise UserError(f"{path} does not exist. Give the path of a label table, a folder or an experiment file.")
    folder = source if source.is_dir() else source.parent
    if not source.is_dir() and folder.resolve().name.lower() in ("meta", "metadata"):
        folder = folder if media_files(str(folder)) else folder.resolve().parent  # beside audio/
    root = data.root or str(folder)
    if data.recipe == "audioset" or audioset.is_segments_file(source):
        sheet, data = audioset.read(source, root, data, notes)
    elif data.recipe == "delta":
        sheet, data = delta.read(source, data)
    else:
        sheet = read_folder(source, data.file) if source.is_dir() else read_sheet(str(source), data.file)
    return sheet, root, data


def _interpret(sheet: Sheet, data: DataSettings, notes: list[str]) -> Corpus:
    usual = dict(_USUAL_COLUMNS)
    if simplify(sheet.file_column) == "slicefilename":
        usual["start"] = usual["end"] = []  # UrbanSound8K's times are in the recording that a slice was cut from
    elif not data.start and not sheet.find("start", None, usual["start"]):
        usual["end"] = ["end", "endtime", "endseconds"]  # an offset with no onset is not an end
    column = {role: sheet.find(role, getattr(data, role), names) for role, names in usual.items()}
    label_columns = labelling.label_columns(sheet, data.label, {sheet.file_column, *column.values()})
    column |= {role: None for role, name in column.items() if name in label_columns and not getattr(data, role)}
    if not label_columns and not (column["rating"] and (data.rating or data.label)):
        raise UserError(f"{sheet.source} has no column 'label'. Name one with --label: {listing(sheet.columns, 30)}.")
    if column["subject"] and not data.subject and simplify(column["subject"]) != "subject":
        notes.append(f"Subjects are taken from the column {column['subject']!r}; --subject none turns that off.")
    if len(label_columns) > 1 and not data.label:
        notes.append(f"Classes are taken from the 0/1 columns {listing(label_columns)}.")

    def texts(role: str) -> np.ndarray | None:
        if (name := column[role]) is None:
            return None
        values = sheet.filled(name)
        if role == "fold":
            values = [re.sub(r"^(\d+)[.,]0$", r"\1", value) for value in values]
        spelling = labelling.unify(values, data.match_case, f"{role}s", notes)
        return np.array([spelling[value] for value in values], object)

    labels, multilabel = labelling.read_labels(sheet, label_columns, data, notes)
    found = sorted({name for row in labels for name in row}, key=lambda name: (labelling.natural(name), name))
    found = label_columns if len(label_columns) > 1 else found
    classes = labelling.chosen_classes(data.classes, found) if data.classes else found
    if label_columns and len(classes) < 2 - multilabel:
        raise UserError(
            f"The labels in {sheet.source} are all {listing(classes)!r}. Choose another column with --label."
        )
    hierarchy = delta.HIERARCHY if data.hierarchy == "delta" else data.hierarchy
    if hierarchy is None and (coarse_names := texts("coarse") if not multilabel else None) is not None:
        hierarchy = labelling.hierarchy_from_column(labels, list(coarse_names))
    elif hierarchy is None and data.coarse and column["coarse"]:
        hierarchy = labelling.hierarchy_from_column(labels, sheet.columns[column["coarse"]])
    coarse, parents = labelling.parents(classes, hierarchy) if hierarchy and classes else ((), ())
    rating, rows = column["rating"], range(len(sheet.lines))
    if rating and not data.rating and not all(re.fullmatch(r"[-+\d.,eE]+", v) for v in sheet.columns[rating]):
        notes.append(f"The column {rating!r} is not a number in every row, so it is not used as a rating.")
        rating = None
    used = {
        sheet.file_column,
        *label_columns,
        *(column[role] for role in ("subject", "start", "end", "coarse")),
        rating,
    }
    corpus = Corpus(
        recordings=_recordings(sheet, column["start"], column["end"]),
        task=Task(tuple(classes), multilabel, coarse, parents, rating is not None),
        labels=labelling.class_matrix(labels, classes, sheet.source),
        ratings=np.array([sheet.number(row, rating) for row in rows], np.float32) if rating else None,
        subjects=texts("subject"),
        splits=_splits(sheet, column["split"], required=bool(data.split), notes=notes),
        folds=texts("fold"),
        other=pd.DataFrame({name: values for name, values in sheet.columns.items() if name not in used}),
    )
    corpus = _without_repeats(corpus, sheet, notes)
    if data.classes:
        corpus = corpus.select(np.flatnonzero(corpus.labels.any(axis=1)))
    return replace(corpus, notes=tuple(notes))


def _recordings(sheet: Sheet, start_column: str | None, end_column: str | None) -> list[Recording]:
    def seconds(row: int, column: str | None) -> float | None:
        return sheet.number(row, column) if column and sheet.columns[column][row] else None

    recordings = []
    for row, name in enumerate(sheet.filled(sheet.file_column)):
        start, end = seconds(row, start_column) or 0.0, seconds(row, end_column)
        if start < 0 or (end is not None and end <= start):
            column = start_column if start < 0 else end_column
            raise sheet.fault(row, str(column), "A stretch starts at 0 or later and ends after its start.")
        recordings.append(Recording(name, name, start, end))
    return recordings


def _splits(sheet: Sheet, column: str | None, required: bool, notes: list[str]) -> np.ndarray | None:
    if column is None:
        return None
    values = [SPLITS.get(value.lower()) for value in sheet.columns[column]]
    if not any(values) and not required:
        notes.append(f"The column {column!r} does not hold train, validation or test, so it is not used as a split.")
        return None
    if None in values:
        raise sheet.fault(values.index(None), column, "It must be train, validation or test.")
    return np.array(values, object)


def _without_repeats(corpus: Corpus, sheet: Sheet, notes: list[str]) -> Corpus:
    """Count a recording once. In a multi-label table, its rows add up to its labels."""
    first: dict[tuple[object, ...], int] = {}
    sides = [values for values in (corpus.subjects, corpus.splits, corpus.folds) if values is not None]
    for row, recording in enumerate(corpus.recordings):
        earlier = first.setdefault((recording, *(values[row] for values in sides)), row)
        if earlier == row:
            continue
        rated_twice = corpus.ratings is not None and corpus.ratings[earlier] != corpus.ratings[row]
        if rated_twice or (not corpus.task.multilabel and (corpus.labels[earlier] != corpus.labels[row]).any()):
            remedy = "Keep one row" if rated_twice else "Keep one row, or set data.multilabel=true to use both"
            raise sheet.fault(row, sheet.file_column, f"Line {sheet.lines[earlier]} labels it differently. {remedy}.")
        corpus.labels[earlier] |= corpus.labels[row]
    if len(first) < len(corpus):
        notes.append(f"{len(corpus) - len(first)} rows repeat an earlier recording, which counts once.")
    return corpus.select(np.array(list(first.values())))
