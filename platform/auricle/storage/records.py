"""The index of fit records: a folder for each configuration, and a Parquet file for each group of finished fits."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from auricle.errors import Damaged
from auricle.storage.files import in_threads
from auricle.storage.keys import fingerprint
from auricle.storage.workspace import Workspace

Row = dict[str, Any]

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


@dataclass(frozen=True)
class Records:
    workspace: Workspace
    folder: str

    def write(self, rows: list[Row]) -> None:
        name = self._file([row["key"] for row in rows])
        self.workspace.write_table(name, pa.Table.from_pylist(rows, _SCHEMA), "fits")

    def read(self, keys: set[str]) -> list[Row]:
        """The records that there are of these fits."""
        files = self.workspace.files(self.folder, ".parquet")
        return [row for rows in in_threads(lambda name: self._rows(name, keys), files) for row in rows]

    def read_group(self, keys: list[str]) -> list[Row]:
        """The records of these fits if they were written together, without a look at the rest of the folder."""
        return self._rows(self._file(keys), set(keys))

    def _file(self, keys: list[str]) -> str:
        return f"{self.folder}/{fingerprint(keys)}.parquet"

    def _rows(self, name: str, keys: set[str]) -> list[Row]:
        try:
            table = self.workspace.read_table(name, "fits")
        except Damaged:  # its fits are trained again
            return []
        return table.filter([key in keys for key in table["key"].to_pylist()]).to_pylist()
