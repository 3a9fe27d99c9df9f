"""The records of fits: a folder for each configuration, and a Parquet file for each group of finished fits.

Small files are later merged. That takes no lock: a file is deleted only once its records are in a newer file, whose
name is never used again. So a record may be in two files, and readers look again when a file has gone.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from auricle.errors import Damaged, RunFailed, StorageError, UserError
from auricle.storage.files import in_slices, in_threads
from auricle.storage.keys import fingerprint
from auricle.storage.workspace import Workspace

Row = dict[str, Any]
_Reader = Callable[[pq.ParquetFile], pa.Table | None]

FULL_BYTES = 32 << 20  # a merged file ends here, and one of half this size is merged no further
FEWEST_MERGED = 6
READ_AT_ONCE = 32  # files, unless they are large

_NUMBERS = pa.list_(pa.float32())
_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "fold": pa.string(),
        "seed": pa.int64(),
        "outputs": pa.int32(),
        "scores": _NUMBERS,
        "curves": _NUMBERS,
        "details": pa.map_(pa.string(), _NUMBERS),
        "parameters": pa.int64(),
        "seconds": pa.float64(),
        "error": pa.string(),
        "provenance": pa.string(),
        "model": pa.string(),
    }
)
_MERGED = "/merged-"


@dataclass(frozen=True)
class Records:
    workspace: Workspace
    folder: str

    def write(self, rows: list[Row]) -> None:
        name = self._file([row["key"] for row in rows])
        self.workspace.write_table(name, pa.Table.from_pylist(rows, _SCHEMA), "fits", use_dictionary=False)

    def read(self, keys: set[str]) -> list[Row]:
        """The records that there are of these fits."""
        rows: list[Row] = []
        for files in self._listings():
            for _, table in self._tables(files, partial(_with_keys, keys)):
                rows += _as_rows(table)
            if keys <= {row["key"] for row in rows}:
                break
        # Of a fit that was trained twice, the same record wins whichever files hold the two.
        quickest_last = sorted(rows, key=lambda row: row["seconds"], reverse=True)
        return list({(row["key"], row.get("model")): row for row in quickest_last}.values())

    def read_group(self, keys: list[str]) -> list[Row]:
        """The records of these fits if they were written together and aren't merged yet. It lists no folder."""
        table = self._table(partial(_with_keys, set(keys)), self._file(keys))
        return [] if table is None else _as_rows(table)

    def merge(self) -> None:
        """Join small files into large ones. It only saves time, so a folder that can't be changed stays as it is."""
        with suppress(UserError, RunFailed):
            held, size = dict[str, pa.Table](), 0
            for name, table in self._tables(_worth_merging(self._files()), _unless_kept):
                held[name], size = table, size + table.nbytes
                if size >= FULL_BYTES:
                    self._replace(held)
                    held, size = {}, 0
            if len(held) > 1:
                self._replace(held)

    def _replace(self, tables: dict[str, pa.Table]) -> None:
        joined = pa.concat_tables(tables.values(), promote_options="default")
        by_time = joined.select(["key", "seconds"]).to_pandas().sort_values("seconds", kind="stable")
        if len(distinct := by_time.drop_duplicates("key")) < len(joined):
            joined = joined.take(distinct.index.to_numpy())
        name = f"{self.folder}{_MERGED}{secrets.token_hex(12)}.parquet"
        # Without compression, a file's size says how much memory it takes to read.
        self.workspace.write_table(name, joined, "fits", compression="none", use_dictionary=False)
        list(in_threads(self.workspace.delete, in_slices(list(tables), 1)))

    def _file(self, keys: list[str]) -> str:
        return f"{self.folder}/{fingerprint(keys)}.parquet"

    def _files(self) -> dict[str, int]:
        return self.workspace.files(self.folder, ".parquet")

    def _listings(self) -> Iterator[dict[str, int]]:
        """The files, and then any that merges have moved their records to meanwhile."""
        yield (seen := self._files())
        while merged := {name: size for name, size in self._files().items() if _MERGED in name and name not in seen}:
            seen = seen | merged
            yield merged

    def _tables(self, files: dict[str, int], read: _Reader) -> Iterator[tuple[str, pa.Table]]:
        """What `read` takes from each file. Small ones are read side by side, and large ones in turn."""
        small = [name for name, size in files.items() if size * READ_AT_ONCE < FULL_BYTES]
        large = sorted(files.keys() - small)
        for names in [*in_slices(small, READ_AT_ONCE), *in_slices(large, 1)]:
            tables = in_threads(partial(self._table, read), names)
            yield from ((name, table) for name, table in zip(names, tables) if table is not None)

    def _table(self, read: _Reader, name: str) -> pa.Table | None:
        try:
            with self.workspace.open_table(name, "fits") as file:
                return read(file)
        except Damaged:  # its fits are in a merged file, or are trained again
            return None
        except StorageError:
            if self.workspace.exists(name):
                raise
            return None  # it was merged while it was being read


def _worth_merging(files: dict[str, int]) -> dict[str, int]:
    """The smallest files, up to the last that those before it outweigh.

    A file is thus rewritten only into one of twice its size, so a record is rewritten a few times at most.
    """
    names = sorted((name for name, size in files.items() if 2 * size < FULL_BYTES), key=files.__getitem__)
    before = accumulate((files[name] for name in names), initial=0)
    count = max((at + 1 for at, (name, total) in enumerate(zip(names, before)) if files[name] <= total), default=0)
    return {name: files[name] for name in names[:count]} if count >= FEWEST_MERGED else {}


def _unless_kept(file: pq.ParquetFile) -> pa.Table | None:
    """The record of a saved model is written anew, under its old name, when that model is trained again."""
    table = file.read(use_threads=False)
    return None if "model" in table.column_names and table["model"].null_count < len(table) else table


def _with_keys(keys: set[str], file: pq.ParquetFile) -> pa.Table | None:
    wanted = [key in keys for key in file.read(["key"], use_threads=False)["key"].to_pylist()]
    if not any(wanted):
        return None
    table = file.read(use_threads=False)
    return table if all(wanted) else table.filter(wanted)


def _as_rows(table: pa.Table) -> list[Row]:
    """The numbers come as arrays, which take an eighth of the memory of lists."""
    rows = table.drop_columns(["scores", "curves", "details"]).to_pylist()
    for row, scores, curves, details in zip(rows, table["scores"], table["curves"], table["details"]):
        named = [(entry["key"].as_py(), _as_array(entry["value"])) for entry in details.values]
        row |= {"scores": _as_array(scores), "curves": _as_array(curves), "details": named}
    return rows


def _as_array(numbers: pa.ListScalar) -> np.ndarray:
    return numbers.values.to_numpy(zero_copy_only=False, writable=True)  # a copy, so that the table can be freed
