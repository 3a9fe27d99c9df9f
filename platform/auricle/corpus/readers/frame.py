"""A pandas DataFrame."""

from itertools import chain

import pandas as pd

from auricle.corpus.readers.cells import MAX_ROWS, RawRows, within_limit

SOURCE = "The DataFrame"


def read(frame: pd.DataFrame) -> RawRows:
    """Rows are numbered as `iloc` numbers them. A named index counts as a column."""
    within_limit(len(frame), MAX_ROWS, "rows", SOURCE)
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    return enumerate(chain([frame.columns], frame.itertuples(index=False, name=None)), -1)
