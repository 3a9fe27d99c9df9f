"""A pandas DataFrame."""

import pandas as pd

from auricle.corpus.readers.cells import MAX_ROWS, RawRows, within_limit
from auricle.corpus.readers.embedded import unpacked


def read(frame: pd.DataFrame, name: str) -> RawRows:
    """Rows are numbered as `iloc` numbers them. A named index counts as a column."""
    within_limit(len(frame), MAX_ROWS, "rows", name)
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    yield -1, frame.columns
    for line, cells in enumerate(frame.itertuples(index=False, name=None)):
        yield line, map(unpacked, cells)
