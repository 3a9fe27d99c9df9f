"""Fit records: one Parquet row for each finished fit, in a folder for each recipe and data set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from auricle.cluster.storage import Workspace, in_threads
from auricle.settings import fingerprint
from auricle.training.config import Outcome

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
    }
)


def _row(outcome: Outcome) -> dict[str, Any]:
    arrays = {"scores": outcome.scores.ravel(), "curves": outcome.curves.ravel(), "outputs": outcome.scores.shape[-1]}
    return vars(outcome) | arrays | {"details": list(outcome.details.items())}


def _outcome(row: dict[str, Any]) -> Outcome:
    scores, curves, outputs = row.pop("scores"), row.pop("curves"), row.pop("outputs")
    return Outcome(
        scores=np.array(scores, np.float32).reshape(2, len(scores) // max(1, 2 * outputs), outputs),
        curves=np.array(curves, np.float32).reshape(3, len(curves) // 3),
        details={name: np.array(values, np.float32) for name, values in row.pop("details")},
        **row,
    )


@dataclass
class Records:
    workspace: Workspace
    folder: str

    def write(self, outcomes: list[Outcome]) -> None:
        table = pa.Table.from_pylist(list(map(_row, outcomes)), _SCHEMA)
        name = fingerprint([outcome.key for outcome in outcomes])
        self.workspace.write_table(f"{self.folder}/{name}.parquet", table, "fits")

    def read(self, keys: set[str]) -> dict[str, Outcome]:
        def matching(name: str) -> list[Outcome]:
            table = self.workspace.read_table(name, "fits")
            return list(map(_outcome, table.filter([key in keys for key in table["key"].to_pylist()]).to_pylist()))

        files = self.workspace.files(self.folder, ".parquet")
        return {outcome.key: outcome for outcomes in in_threads(matching, files) for outcome in outcomes}
