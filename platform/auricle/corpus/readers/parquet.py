"""Parquet tables, and Hugging Face's with their recordings and names of classes inside."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from auricle.corpus.readers.cells import MAX_ROWS, MAX_TABLE_BYTES, RawRows, within_limit
from auricle.corpus.readers.embedded import unpacked
from auricle.corpus.values import ABSENT
from auricle.storage.files import open_file

ROWS_AT_ONCE = 256


def read(location: str) -> RawRows:
    with open_file(location) as file:
        table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        within_limit(table.metadata.num_rows, MAX_ROWS, "rows", location)
        within_limit(_bytes_of_text(table.metadata), MAX_TABLE_BYTES, "bytes", location)
        names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
        classes, line = _class_names(table.schema_arrow), 0
        yield line, names
        for batch in table.iter_batches(ROWS_AT_ONCE, columns=names):
            for record in batch.to_pylist():
                yield (line := line + 1), [_named(unpacked(cell), classes.get(name)) for name, cell in record.items()]


def _bytes_of_text(metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    columns = (group.column(at) for group in groups for at in range(group.num_columns))
    return sum(column.total_uncompressed_size for column in columns if not column.path_in_schema.endswith(".bytes"))


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column of class numbers, or of lists of them."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    items = {name: one[0] if isinstance(one, list) else one.get("feature", one) for name, one in features.items()}
    return {name: one["names"] for name, one in items.items() if isinstance(one, dict) and "names" in one}


def _named(cell: Any, classes: list[str] | None) -> Any:
    if classes is None or cell is None:
        return cell
    if isinstance(cell, list):
        return [_named(number, classes) for number in cell]
    if cell >= len(classes):
        raise ValueError(f"the class {cell} is not among its {len(classes)} names")
    return classes[cell] if cell >= 0 else ABSENT  # -1 hides a test label
