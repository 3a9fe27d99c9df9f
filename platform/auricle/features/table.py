"""A corpus's chunks with each input's features: indexed on disk, or loaded for training."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from auricle.errors import UserError
from auricle.features.store import NOTHING, table_index, table_values
from auricle.features.view import STATISTICS, View


@dataclass(frozen=True)
class Column:
    """One input for many chunks. Plain arrays, so that Ray keeps one copy for all of a node's workers."""

    values: np.ndarray  # [all nodes, width]
    offsets: np.ndarray  # [chunks + 1]
    first: np.ndarray  # [chunks], seconds
    step: np.ndarray


Columns = dict[str, Column]


@dataclass(frozen=True)
class FeatureTable:
    views: dict[str, View]
    places: dict[str, pd.DataFrame]  # for each input, a row of the store's index for each chunk
    recording: np.ndarray  # [chunks], ascending
    read: Callable[[str], list[np.ndarray]]  # a shard's values

    @classmethod
    def join(
        cls,
        views: dict[str, View],
        indexes: dict[str, pd.DataFrame],
        keys: dict[str, list[str]],
        read: Callable[[str], list[np.ndarray]],
    ) -> "FeatureTable":
        """The first input decides which chunks there are. Where another lacks one, it has no nodes."""
        places: dict[str, pd.DataFrame] = {}
        for name, view in views.items():
            clips = pd.DataFrame({"clip": keys[view.folder]}).reset_index(names="recording")
            index = indexes[view.folder]
            found = clips.merge(index[index["chunk"] != NOTHING], on="clip").sort_values(["recording", "chunk"])
            if found["width"].nunique() > 1:
                raise UserError(f"The {name} features have widths {sorted(set(found['width']))}. Give all files one.")
            if places:
                found = next(iter(places.values()))[["recording", "chunk"]].merge(found, how="left")
            places[name] = found.fillna({"nodes": 0, "first": 0.0, "step": 0.0}).reset_index(drop=True)
        return cls(views, places, next(iter(places.values()))["recording"].to_numpy(np.int64), read)

    @classmethod
    def in_memory(cls, views: dict[str, View], tables: dict[str, pa.Table], keys: list[str]) -> "FeatureTable":
        """From one shard for each view's folder that was never stored."""
        indexes = {folder: table_index(table, folder) for folder, table in tables.items()}
        return cls.join(views, indexes, dict.fromkeys(tables, keys), lambda folder: table_values(tables[folder]))

    @property
    def chunks(self) -> pd.DataFrame:
        return next(iter(self.places.values()))

    def nodes(self, name: str) -> np.ndarray:
        counts = self.places[name]["nodes"].to_numpy(np.int64)
        return counts.clip(max=1) if self.views[name].form == "statistics" else counts

    @cached_property
    def widths(self) -> dict[str, int]:
        """The width of each input's values as they are loaded."""
        joined = {name: len(view.statistics) if view.form == "statistics" else 1 for name, view in self.views.items()}
        return {name: int(np.nan_to_num(place["width"].max())) * joined[name] for name, place in self.places.items()}

    @property
    def nbytes(self) -> int:
        return sum(4 * int(self.nodes(name).sum()) * width for name, width in self.widths.items())

    def load(self, rows: np.ndarray | None = None) -> Columns:
        rows = np.arange(len(self.recording)) if rows is None else rows
        columns, copies = {}, dict[str, list[tuple[str, int, int]]]()
        for name, width in self.widths.items():
            place, offsets = self.places[name].iloc[rows], np.concatenate([[0], self.nodes(name)[rows].cumsum()])
            first, step = place[["first", "step"]].to_numpy(np.float32).T
            columns[name] = Column(np.empty((offsets[-1], width), np.float32), offsets, first.copy(), step.copy())
            for at, (shard, row, nodes) in enumerate(zip(place["shard"], place["row"], place["nodes"])):
                if nodes:
                    copies.setdefault(shard, []).append((name, at, int(row)))
        for shard, wanted in copies.items():
            stored = self.read(shard)
            for name, at, row in wanted:
                view, column, values = self.views[name], columns[name], stored[row]
                if view.form == "statistics":
                    values = values[[STATISTICS.index(statistic) for statistic in view.statistics]].reshape(1, -1)
                column.values[column.offsets[at] : column.offsets[at + 1]] = values
        return columns
