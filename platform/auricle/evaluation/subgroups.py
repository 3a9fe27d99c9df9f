"""--by: the rows of each sex, age band or site."""

from itertools import pairwise

import numpy as np
import pandas as pd

from auricle.corpus.columns import as_values, find_column
from auricle.corpus.corpus import Corpus
from auricle.corpus.values import is_number, natural, to_number
from auricle.errors import UserError
from auricle.evaluation.config import Level

MOST_GROUPS = 50
MOST_UNBINNED, BINS = 6, 3
MISSING, MIXED = "(missing)", "(mixed)"


def subgroups(corpus: Corpus, given: str, units: np.ndarray, level: Level, tested: np.ndarray) -> tuple[str, pd.Series]:
    """The column's name, and each recording's group as an ordered category. `given` may be age, or age:40:65."""
    name, edges = _name_and_edges(corpus, given)
    values = as_values(corpus, name, "--by")
    if values.dtype != float and edges:
        raise UserError(f"--by {given} has limits, but the column {name!r} holds no numbers. Give --by {name}.")
    if level == "subject":
        values = _of_subjects(values, units)
    groups = _bins(values, edges, units, tested) if values.dtype == float else _categories(values)
    if len(groups.cat.categories) > MOST_GROUPS:
        raise UserError(
            f"--by {name} makes {len(groups.cat.categories)} groups; the limit is {MOST_GROUPS}. Merge some."
        )
    return name, groups.cat.set_categories(list(dict.fromkeys([*groups.cat.categories, MISSING]))).fillna(MISSING)


def _name_and_edges(corpus: Corpus, given: str) -> tuple[str, list[float]]:
    name, *edges = (part.strip() for part in given.split(":"))
    if given in corpus.other or not all(map(is_number, edges)):
        name, edges = given, []
    return find_column(corpus.other, name, "--by"), sorted({to_number(edge) for edge in edges})


def _of_subjects(values: pd.Series, units: np.ndarray) -> pd.Series:
    """An age may change between visits."""
    grouped = values.groupby(units)
    if values.dtype == float:
        return grouped.transform("first").mask(grouped.transform("nunique") > 1, grouped.transform("mean"))
    return grouped.transform("first").mask(grouped.transform("nunique") > 1, MIXED)


def _categories(values: pd.Series) -> pd.Series:
    return values.astype(pd.CategoricalDtype(sorted(values.dropna().unique(), key=natural)))


def _bins(values: pd.Series, edges: list[float], units: np.ndarray, tested: np.ndarray) -> pd.Series:
    if edges:
        between = (f"{low:g} to under {high:g}" for low, high in pairwise(edges))
        names = [f"under {edges[0]:g}", *between, f"{edges[-1]:g} and over"]
        return pd.cut(values, [-np.inf, *edges, np.inf], right=False, labels=names)
    seen = pd.DataFrame({"unit": units, "value": values}).iloc[tested].dropna().drop_duplicates()["value"]
    if seen.nunique() <= MOST_UNBINNED:
        limits = np.sort(seen.unique())
    else:  # thirds of the tested subjects
        limits = np.unique(np.quantile(seen, np.arange(1, BINS + 1) / BINS, method="inverted_cdf"))
    least = [seen[seen > low].min() for low in (-np.inf, *limits)]
    names = [f"{low:.12g}" if low == high else f"{low:.6g} to {high:.6g}" for low, high in zip(least, limits)]
    return pd.cut(values, [-np.inf, *limits], labels=names, ordered=False).cat.set_categories(
        list(dict.fromkeys(names))
    )
