"""Features in Parquet: a folder for each view, a row for each chunk, keyed by the recording's content."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from auricle.cluster.storage import Workspace, in_threads
from auricle.corpus.media import Recording
from auricle.features.digests import digests
from auricle.features.view import View
from auricle.settings import fingerprint

NOTHING = -1  # the chunk number that marks a recording with no chunks
_INDEX = ["clip", "chunk", "start", "seconds", "first", "step", "nodes", "width"]


class Encoded(NamedTuple):
    index: int  # type: ignore[assignment]
    start: float  # seconds into the recording
    seconds: float
    first: float  # the first node's centre, in seconds into the chunk
    step: float
    values: np.ndarray  # [nodes, width]


def clip_keys(recordings: list[Recording]) -> list[str]:
    content = digests(recording.path for recording in recordings)
    return [f"{content[r.path]}@{r.start}-{r.end}" if r.start or r.end else content[r.path] for r in recordings]


def _nested(values: np.ndarray) -> pa.Array:
    """One row that shares the array's memory, since a recording of hours has gigabytes of them."""
    nodes = pa.LargeListArray.from_arrays(np.arange(len(values) + 1) * values.shape[1], values.ravel())
    return pa.ListArray.from_arrays(np.array([0, len(values)], np.int32), nodes)


def to_table(clips: Iterable[tuple[str, str, list[Encoded]]]) -> pa.Table:
    """A table of (key, file name, chunks). Nested lists keep their shape in every Parquet reader."""
    nothing = [Encoded(NOTHING, 0.0, 0.0, 0.0, 0.0, np.zeros((0, 0), np.float32))]
    keys, names, chunks = zip(*((key, name, chunk) for key, name, chunks in clips for chunk in chunks or nothing))
    index, start, seconds, first, step, values = zip(*chunks)
    nodes, width = np.array([one.shape for one in values], np.int32).T
    columns = [keys, index, *(np.array(times, float) for times in (start, seconds, first, step)), nodes, width]
    return pa.table({"file": names, **dict(zip(_INDEX, columns)), "values": pa.chunked_array(map(_nested, values))})


def table_values(table: pa.Table) -> list[np.ndarray]:
    flat = table["values"].combine_chunks().flatten().flatten().to_numpy()
    nodes, width = table["nodes"].to_numpy(), table["width"].to_numpy()
    ends = (nodes.astype(np.int64) * width).cumsum()
    return [flat[end - count * wide : end].reshape(count, wide) for end, count, wide in zip(ends, nodes, width)]


def table_index(table: pa.Table, shard: str) -> pd.DataFrame:
    return table.select(_INDEX).to_pandas().assign(shard=shard, row=np.arange(len(table)))


@dataclass(frozen=True)
class FeatureStore:
    workspace: Workspace
    folder: str

    def describe(self, view: View) -> None:
        settings = {**view.dump(), "statistics": None, "form": view.form}
        self.workspace.write_json(f"{self.folder}/_settings.json", settings, "features")

    def write(self, clips: list[tuple[str, str, list[Encoded]]]) -> None:
        name = f"{self.folder}/{fingerprint([key for key, _, _ in clips])}.parquet"
        options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "row_group_size": 64}
        self.workspace.write_table(name, to_table(clips), "features", **options)

    def index(self) -> pd.DataFrame:
        """Where each stored chunk is, without its values."""
        shards = list(self.workspace.files(self.folder, ".parquet"))
        tables = list(in_threads(lambda shard: self.workspace.read_table(shard, "features", _INDEX), shards))
        if not tables:
            return pd.DataFrame(columns=[*_INDEX, "shard", "row"])
        sizes = [len(table) for table in tables]
        index = pa.concat_tables(tables).to_pandas()
        index["shard"], index["row"] = np.repeat(shards, sizes), np.concatenate([np.arange(size) for size in sizes])
        return index.drop_duplicates(["clip", "chunk"])  # two runs may have written the same clip


def read_values(workspace: Workspace, shard: str) -> list[np.ndarray]:
    return table_values(workspace.read_table(shard, "features", ["nodes", "width", "values"]))
