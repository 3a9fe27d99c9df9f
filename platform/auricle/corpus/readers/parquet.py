"""Parquet tables."""

import pyarrow as pa
import pyarrow.parquet as pq

from auricle.corpus.readers.cells import MAX_ROWS, RawRows, record_rows, within_limit


def read(content: bytes, location: str) -> RawRows:
    table = pq.ParquetFile(pa.BufferReader(content))
    within_limit(table.metadata.num_rows, MAX_ROWS, "rows", location)
    return record_rows(table.read().to_pylist())
