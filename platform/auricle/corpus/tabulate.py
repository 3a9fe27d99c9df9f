"""A corpus as the plain table that would be read as the same corpus."""

import csv
import json
import re
from typing import TextIO

import numpy as np
import pandas as pd

from auricle.corpus.corpus import Corpus
from auricle.corpus.locate import as_shown, bare
from auricle.corpus.names import simplify
from auricle.corpus.values import spreadsheet_text

FIRST_COLUMNS = ("file", "start", "end", "subject", "label", "split", "fold")


def tabulate(corpus: Corpus) -> pd.DataFrame:
    """Paths are absolute, so that the table can be saved anywhere. A role that no column has is empty."""
    recordings, blank = corpus.recordings, [""] * len(corpus)
    has_stretches = any(one.start or one.end for one in recordings)
    subjects, splits, folds = (blank if one is None else one for one in (corpus.subjects, corpus.splits, corpus.folds))
    first = [
        [as_shown(bare(one.path)) for one in recordings],
        [_time(one.start) for one in recordings] if has_stretches else blank,
        [_time(one.end) for one in recordings],
        subjects,
        _label_cells(corpus),
        splits,
        folds,
    ]
    columns = dict(zip(FIRST_COLUMNS, first))
    for name, cells in corpus.other.items():
        while simplify(name) in map(simplify, columns):
            name += " (other)"
        columns[name] = cells.tolist()
    return pd.DataFrame(columns, dtype=str)


def _time(seconds: float | None) -> str:
    return "" if seconds is None else np.format_float_positional(seconds, trim="-")


def _label_cells(corpus: Corpus) -> list[str]:
    """Names joined by semicolons, unless those could be read in another way."""
    classes, kinds = np.array(corpus.task.classes, object), pd.Series(map(bytes, np.packbits(corpus.labels, axis=1)))
    first = kinds.drop_duplicates()
    names = {kind: list(classes[corpus.labels[row] > 0]) for row, kind in first.items()}
    shows_lists = any(len(found) > 1 for found in names.values())
    marks = r"^\[|;" if shows_lists else r"^\[|[;|]|,\S"
    is_plain = (shows_lists or all(names.values()) or not len(classes)) and not any(
        re.search(marks, one) for one in classes
    )
    parts = [part.strip().casefold() for name in classes for part in name.split(",")]
    if is_plain and (shows_lists or len(set(parts)) == len(parts)):
        cells = {kind: ";".join(found) for kind, found in names.items()}
    else:
        cells = {kind: json.dumps(found, ensure_ascii=False) for kind, found in names.items()}
    return [cells[kind] for kind in kinds]


def write_csv(table: pd.DataFrame, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(spreadsheet_text, table.columns))
    writer.writerows(zip(*(map(spreadsheet_text, table[name].tolist()) for name in table.columns)))
