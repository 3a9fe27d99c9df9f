"""The table's other columns, such as age and sex, as numbers or categories."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from auricle.corpus.corpus import Corpus
from auricle.corpus.labels import unify
from auricle.corpus.names import simplify
from auricle.corpus.values import plain, to_number, unpadded
from auricle.errors import UserError, choose_from, listing

MOSTLY = 0.8  # a column with this share of numbers is meant to hold numbers
MOST_CATEGORIES = 100


def find_column(columns: pd.DataFrame, name: str, option: str) -> str:
    alike = [one for one in columns if simplify(one) == simplify(name)]
    if name not in columns and len(alike) != 1:
        known = choose_from(name, list(columns)) if len(columns.columns) else "Add one, or bring it in with --join."
        raise UserError(
            f"{option} names {name!r}, which is not among the table's columns besides the file, the label, "
            f"the subject and the split. {known}"
        )
    return name if name in columns else alike[0]


def _cells(corpus: Corpus, name: str) -> pd.Series:
    cells = corpus.other[name].astype(object)
    return cells.mask(cells.isin([cell for cell in cells.unique() if cell.casefold() in corpus.missing_marks]))


def _numbers(corpus: Corpus, name: str, cells: pd.Series) -> pd.Series:
    known = {}
    for cell in cells.dropna().unique():
        with suppress(ValueError):
            known[cell] = to_number(cell, name in corpus.decimal_commas)
    return cells.map(known).astype(float)


def as_typed(corpus: Corpus, name: str) -> pd.Series:
    """For showing: numbers if all are, and no id would lose a digit by it; otherwise the text."""
    cells = _cells(corpus, name)
    numbers = _numbers(corpus, name, cells)
    is_id = any(cell != unpadded(cell) for cell in cells.dropna().unique()) or numbers.abs().max() >= 2**53
    if is_id or numbers.count() < max(1, cells.count()):
        return cells.astype("string")
    return numbers.convert_dtypes(convert_floating=False)


def as_values(corpus: Corpus, name: str, option: str | None = None) -> pd.Series:
    """For computing: floats, or text in one spelling. For an `option`, a stray word among numbers is an error."""
    cells = _cells(corpus, name)
    numbers = _numbers(corpus, name, cells)
    if numbers.count() <= MOSTLY * cells.count():
        texts = cells.map({cell: plain(cell) for cell in cells.dropna().unique()})
        return texts.map(unify(list(texts.dropna()), False, name, [])).astype(object)
    if option and len(strays := cells[numbers.isna()].dropna().unique()):
        raise UserError(
            f"The column {name!r} of {option} holds numbers, but also {listing(map(repr, strays), 4)}. "
            "Write those as numbers, or list them in data.missing."
        )
    return numbers


def covariates(corpus: Corpus, names: Sequence[str]) -> np.ndarray:
    """[recordings, width]: each number as it is, and a 0/1 column for each category. What is missing is NaN."""
    parts = []
    for given in names:
        name = find_column(corpus.unused_columns(), given, "--covariates")
        values = as_values(corpus, name, "--covariates")
        if not values.count():
            raise UserError(f"The column {name!r} of --covariates is empty. Fill it in, or leave it out.")
        if values.dtype == float:
            parts.append(values.to_numpy()[:, None])
        elif values.nunique() <= MOST_CATEGORIES:
            parts.append(np.where(values.isna().to_numpy()[:, None], np.nan, pd.get_dummies(values)))
        else:
            raise UserError(
                f"The column {name!r} of --covariates has {values.nunique()} different words; "
                f"the limit is {MOST_CATEGORIES}. Give numbers, or merge categories."
            )
    return np.hstack(parts, dtype=np.float32)
