"""From a table, a folder or a manifest to a validated corpus."""

from dataclasses import replace

import numpy as np
import pandas as pd

from auricle.corpus import labels as labelling
from auricle.corpus.corpus import Corpus, DataSettings
from auricle.corpus.hierarchy import hierarchy_from_column, parents
from auricle.corpus.inputs import Frames, gather
from auricle.corpus.locate import NO_SUCH_FILE, as_shown, bare, join, media_files, near_miss
from auricle.corpus.names import SPLITS
from auricle.corpus.recipes import delta
from auricle.corpus.repeats import merge_repeated_rows, without_copies
from auricle.corpus.roles import Roles, find_roles
from auricle.corpus.sheet import Sheet
from auricle.corpus.stretches import read_stretches
from auricle.corpus.tabulate import FIRST_COLUMNS
from auricle.corpus.task import Task
from auricle.corpus.values import ABSENT
from auricle.errors import UserError, bullets, listing
from auricle.storage.files import Spread

MOST_SUGGESTIONS = 20
_NOBODY = ("none", "unknown")  # as a subject, it would make one person of many


def load_corpus(data: DataSettings, frames: Frames | None = None, spread: Spread | None = None) -> Corpus:
    """A DataFrame's paths start from the current folder."""
    notes: list[str] = []
    sheet, data, named_paths = gather(data, frames or {}, notes)
    roles = find_roles(sheet, data, notes)
    sheet = labelling.labelled_rows(sheet, roles.labels, roles.rating, data, notes)
    corpus = replace(_interpret(sheet, roles, data, notes), roots=sheet.roots, named_paths=named_paths)
    rows = merge_repeated_rows(corpus, sheet, data, notes)
    if data.classes:
        rows = rows[corpus.labels[rows].any(axis=1)]
    if not len(rows):
        raise UserError(f"No recording of {sheet.source} is left. {' '.join(notes)}")
    corpus = replace(corpus.select(rows), notes=tuple(map(as_shown, notes)))
    missing = {at: problem for at, row in enumerate(rows) if (problem := sheet.origins[row].problem)}
    corpus = _without_missing(corpus, missing, sheet, data)
    return without_copies(corpus.hashed(corpus.recordings, spread), spread) if data.skip_duplicates else corpus


def _interpret(sheet: Sheet, roles: Roles, data: DataSettings, notes: list[str]) -> Corpus:
    labels, found, multilabel = labelling.read_labels(sheet, roles.labels, data, notes)
    classes = labelling.chosen_classes(data.classes, found) if data.classes else found
    if roles.labels and len(classes) < 2 - multilabel:
        raise UserError(
            f"The labels in {sheet.source} are all {listing(classes)!r}. Choose another column with --label."
        )
    hierarchy = delta.HIERARCHY if data.hierarchy == "delta" else data.hierarchy
    if hierarchy is None and roles.coarse and not multilabel:
        hierarchy = hierarchy_from_column(labels, list(_names(sheet, roles.coarse, "coarse", data, notes)))
    elif hierarchy is None and roles.coarse and data.coarse:
        hierarchy = hierarchy_from_column(labels, sheet.values(roles.coarse))
    coarse, above = parents(classes, hierarchy) if hierarchy and classes else ((), ())
    used = {sheet.file_column, *roles.labels, roles.subject, roles.split, roles.fold, *roles.times.used}
    used |= {name for name in FIRST_COLUMNS if name in sheet.columns and sheet.is_empty(name)}
    other = pd.DataFrame({name: cells for name, cells in sheet.columns.items() if name not in used}).replace(ABSENT, "")
    return Corpus(
        recordings=read_stretches(sheet, roles.times, data),
        task=Task(tuple(classes), multilabel, coarse, above, roles.rating is not None),
        labels=labelling.class_matrix(labels, classes, sheet.source),
        ratings=np.array([sheet.number(row, roles.rating) for row in range(len(sheet))], "f4")
        if roles.rating
        else None,
        subjects=_names(sheet, roles.subject, "subject", data, notes) if roles.subject else None,
        splits=_splits(sheet, roles.split) if roles.split else None,
        folds=_names(sheet, roles.fold, "fold", data, notes) if roles.fold else None,
        other=other,
        target_columns=tuple(name for name in dict.fromkeys((roles.rating, roles.coarse)) if name and name in other),
        missing_marks=sheet.marks,
        decimal_commas=frozenset(sheet.decimal_commas),
    )


def _names(sheet: Sheet, column: str, role: str, data: DataSettings, notes: list[str]) -> np.ndarray:
    if role == "subject" and data.missing is None:
        sheet = replace(sheet, marks=sheet.marks | set(_NOBODY))
    absent = next((cell for cell in sheet.columns[column] if cell and cell != ABSENT and sheet.is_missing(cell)), "")
    values = sheet.filled(column, f"Fill them in, or leave them out with --where '{column}!={absent}'")
    spelling = labelling.unify(values, data.match_case, f"{role}s", notes)
    return np.array([spelling[value] for value in values], object)


def _splits(sheet: Sheet, column: str) -> np.ndarray:
    values = [SPLITS.get(cell.lower()) for cell in sheet.columns[column]]
    if None in values:
        row = values.index(None)
        remedy = f"Leave such rows out with --where '{column}!={sheet.values(column)[row]}'"
        rule = f"It must be train, validation or test. {remedy}, or ignore the split with --set data.split=none."
        raise sheet.fault(row, column, rule)
    return np.array(values, object)


def unlisted_recordings(corpus: Corpus) -> dict[str, str]:
    """The recordings in the corpus's folders that no row names: each one's path, with its name from there."""
    found = {join(root, name): name for root in corpus.roots for name in media_files(root)}
    return {path: as_shown(name) for path, name in found.items() if {path, bare(path)}.isdisjoint(corpus.named_paths)}


def _without_missing(corpus: Corpus, causes: dict[int, str], sheet: Sheet, data: DataSettings) -> Corpus:
    unlisted = list(unlisted_recordings(corpus).values()) if causes else []
    for row in [row for row, cause in causes.items() if cause == NO_SUCH_FILE][:MOST_SUGGESTIONS]:
        if meant := near_miss(corpus.recordings[row].name, unlisted):
            causes[row] += f"; did you mean {meant}?"
    if causes and (not data.skip_bad or len(causes) == len(corpus)):
        column = f" If {sheet.file_column!r} is not their column, give --set data.file=COLUMN."
        raise UserError(
            f"{len(causes)} of the files in {sheet.source} can't be found under {listing(sheet.roots) or '.'}:"
            + bullets(f"{corpus.recordings[row].name}: {cause}" for row, cause in causes.items())
            + "Correct the paths, name their folder with --set data.root=FOLDER, or leave them out with --skip-bad."
            + column * (len(causes) == len(corpus))
        )
    return corpus.without(causes)
