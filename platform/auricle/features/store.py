"""Features in Parquet: a folder for each spec, a row for each chunk, keyed by the recording's content."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from auricle.corpus.media import Recording
from auricle.errors import Damaged, RunFailed, UserError, Vanished
from auricle.features.spec import FeatureSpec
from auricle.storage.digests import digests
from auricle.storage.files import in_threads
from auricle.storage.keys import clip_key, fingerprint
from auricle.storage.workspace import Workspace

NOTHING = -1  # the chunk number that marks a recording with no chunks
_SHARD = re.compile(r"/[0-9a-f]{24}\.parquet$")
_PROVENANCE_KEY = b"auricle.provenance"
_INDEX = ["clip", "chunk", "start", "seconds", "first", "step", "nodes", "width"]
FEW_SHARDS = 4  # so few are opened as quickly as their index


class Encoded(NamedTuple):
    index: int  # type: ignore[assignment]
    start: float  # seconds into the recording
    seconds: float
    first: float  # the first node's centre, in seconds into the chunk
    step: float
    values: np.ndarray  # [nodes, width]


def clip_keys(recordings: list[Recording], hashed: Mapping[str, str] | None = None) -> list[str]:
    content = digests((recording.path for recording in recordings), hashed)
    return [clip_key(content[one.path], one.start, one.end) for one in recordings]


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
    return table.select(_INDEX).to_pandas().assign(shard=shard, row=np.arange(len(table)), provenance=None)


@dataclass(frozen=True)
class FeatureStore:
    workspace: Workspace
    folder: str

    def describe(self, spec: FeatureSpec) -> None:
        run = replace(spec, encoder=spec.extracting)
        settings = {**run.dump(), "statistics": None, "form": spec.form}
        self.workspace.write_json(f"{self.folder}/_settings.json", settings, "features")

    def write(self, clips: list[tuple[str, str, list[Encoded]]], provenance: str) -> None:
        name = f"{self.folder}/{fingerprint([key for key, _, _ in clips])}.parquet"
        table = to_table(clips).replace_schema_metadata({_PROVENANCE_KEY: provenance})
        options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "row_group_size": 64}
        self.workspace.write_table(name, table, "features", **options)

    def index(self) -> pd.DataFrame:
        """Where each stored chunk is and what made it, without its values.

        The folder's listing says which shards there are. The stored index only saves opening those that are unchanged.
        """
        listed = self.workspace.listing(self.folder)
        stamps = {name: f"{name} {info.size} {info.mtime_ns}" for name, info in listed.items() if _SHARD.search(name)}
        parts = self._stored_index(list(stamps.values())) if self._index_file in listed else []
        indexed = {stamp for part in parts for stamp in part["stamp"].unique().to_pylist()}
        new = [(name, stamp) for name, stamp in stamps.items() if stamp not in indexed]
        parts += [part for part in in_threads(lambda job: self._shard_index(*job), new) if part is not None]
        if not parts:
            return pd.DataFrame(columns=[*_INDEX, "shard", "row", "provenance"])
        table = pa.concat_tables(parts)
        if len(new) > FEW_SHARDS:
            with suppress(UserError, RunFailed):  # the workspace may be read-only
                self.workspace.write_table(self._index_file, table, "features", write_page_checksum=True)
        index = table.drop_columns("stamp").sort_by("shard").to_pandas(categories=["provenance"])
        return index.drop_duplicates(["clip", "chunk"])  # two runs may have written the same clip

    @property
    def _index_file(self) -> str:
        """Readers of the folder, and of its *.parquet, pass over this name."""
        return f"{self.folder}/_shards.index"

    def _stored_index(self, stamps: list[str]) -> list[pa.Table]:
        """Its rows for the shards that are as they were."""
        try:
            with self.workspace.open_table(self._index_file, "features") as file:
                table = file.read(use_threads=False).select([*_INDEX, "shard", "stamp", "provenance", "row"])
        except (Damaged, RunFailed):
            return []
        return [table.filter(pc.is_in(table["stamp"], pa.array(stamps, pa.string())))]

    def _shard_index(self, shard: str, stamp: str) -> pa.Table | None:
        try:
            table = _read_shard(self.workspace, shard, _INDEX).combine_chunks()
        except Vanished:
            return None
        made = table.schema.metadata.get(_PROVENANCE_KEY, b"").decode()
        for name, value in {"shard": shard, "stamp": stamp, "provenance": made}.items():
            table = table.append_column(name, pa.repeat(value, len(table)))
        return table.append_column("row", pa.array(np.arange(len(table)))).replace_schema_metadata()


def _read_shard(workspace: Workspace, shard: str, columns: list[str]) -> pa.Table:
    try:
        return workspace.read_table(shard, "features", columns)
    except Damaged as error:
        workspace.delete([shard])  # so that its recordings are extracted again
        raise Vanished(f"{error} Run the same command again to extract it anew.") from None


def read_values(workspace: Workspace, shard: str) -> list[np.ndarray]:
    return table_values(_read_shard(workspace, shard, ["nodes", "width", "values"]))
