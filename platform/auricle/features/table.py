"""A corpus's chunks with each input's features: indexed on disk, or loaded for training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from auricle.errors import UserError
from auricle.features.spec import FeatureSpec
from auricle.features.store import NOTHING, table_index, table_values
from auricle.storage.provenance import Provenance, distinct


@dataclass(frozen=True)
class Column:
    """One input for many chunks. Plain arrays, so that Ray keeps one copy for all of a node's workers."""

    values: np.ndarray  # [all nodes, width]
    offsets: np.ndarray  # [chunks + 1]
    first: np.ndarray  # [chunks], seconds
    step: np.ndarray


Columns = dict[str, Column]
COVARIATES = "table columns"  # the input that holds them; no model names one so


@dataclass(frozen=True)
class FeatureTable:
    inputs: dict[str, FeatureSpec]
    places: dict[str, pd.DataFrame]  # for each input, a row of the store's index for each chunk
    recording: np.ndarray  # [chunks], ascending
    starts: np.ndarray  # [chunks], seconds into the recording
    unmatched: dict[int, str]  # recordings that have no chunks because their inputs don't line up, and why
    read: Callable[[str], list[np.ndarray]]  # a shard's values
    covariates: np.ndarray | None = None  # [recordings, width]
    copies: int = 0  # augmented ones. Their rows follow the chunks', one copy of all after another.

    @classmethod
    def join(
        cls,
        inputs: dict[str, FeatureSpec],
        indexes: dict[str, pd.DataFrame],
        keys: dict[str, list[str]],
        read: Callable[[str], list[np.ndarray]],
    ) -> "FeatureTable":
        """Match each input's chunks to the recordings'. Where an input lacks one, it has no nodes there."""
        stored = {
            name: _stored_chunks(name, spec, indexes[spec.folder], keys[spec.folder]) for name, spec in inputs.items()
        }
        chunks, unmatched = _common_chunks(inputs, stored)
        places = {}
        for name, found in stored.items():
            # A vector for a whole recording goes with each of its chunks.
            whole = chunks["recording"].isin(found.loc[found["whole"], "recording"])
            wanted = chunks[["recording"]].assign(chunk=chunks["chunk"].mask(whole, 0))
            places[name] = wanted.merge(found, how="left").fillna({"nodes": 0, "first": 0.0, "step": 0.0})
        return cls(
            inputs, places, chunks["recording"].to_numpy(np.int64), chunks["start"].to_numpy(float), unmatched, read
        )

    @classmethod
    def in_memory(cls, inputs: dict[str, FeatureSpec], tables: dict[str, pa.Table], keys: list[str]) -> "FeatureTable":
        """From one shard for each spec's folder that was never stored."""
        indexes = {folder: table_index(table, folder) for folder, table in tables.items()}
        return cls.join(inputs, indexes, dict.fromkeys(tables, keys), lambda folder: table_values(tables[folder]))

    def with_copies(self, copies: dict[str, list[str]]) -> "FeatureTable":
        """`copies` names, for each input that stays one, the inputs that become its copies."""
        places = {
            name: pd.concat([self.places[one] for one in (name, *own)], ignore_index=True) if own else self.places[name]
            for name, own in copies.items()
        }
        inputs = {name: self.inputs[name] for name in copies}
        return replace(self, inputs=inputs, places=places, copies=max(map(len, copies.values())))

    @property
    def row_recordings(self) -> np.ndarray:
        """The recording of each row, be that a chunk or a copy of one."""
        return np.tile(self.recording, 1 + self.copies)

    @cached_property
    def _stored_widths(self) -> dict[str, int]:
        return {name: int(np.nan_to_num(place["width"].max())) for name, place in self.places.items()}

    @cached_property
    def parts(self) -> dict[str, np.ndarray]:
        """For each input of statistics, the stored ones that it joins."""
        return {
            name: spec.stored_parts(width)
            for name, spec in self.inputs.items()
            if spec.form == "statistics" and (width := self._stored_widths[name])
        }

    def provenance(self) -> list[Provenance]:
        return distinct(text for place in self.places.values() for text in place["provenance"].dropna().unique())

    def nodes(self, name: str) -> np.ndarray:
        counts = self.places[name]["nodes"].to_numpy(np.int64)
        return counts.clip(max=1) if self.inputs[name].form == "statistics" else counts

    @cached_property
    def widths(self) -> dict[str, int]:
        """The width of each input's values as they are loaded."""
        return {
            name: len(self.parts[name]) * (self.inputs[name].layer_width or width) if name in self.parts else width
            for name, width in self._stored_widths.items()
        }

    @property
    def nbytes(self) -> int:
        return sum(4 * int(self.nodes(name).sum()) * width for name, width in self.widths.items())

    def load(self, rows: np.ndarray | None = None) -> Columns:
        rows = np.arange(len(self.row_recordings)) if rows is None else rows
        columns, by_shard = {}, dict[str, list[tuple[str, int, int]]]()
        for name, width in self.widths.items():
            place, offsets = self.places[name].iloc[rows], np.concatenate([[0], self.nodes(name)[rows].cumsum()])
            first, step = place[["first", "step"]].to_numpy(np.float32).T
            columns[name] = Column(np.empty((offsets[-1], width), np.float32), offsets, first.copy(), step.copy())
            for at, (shard, row, nodes) in enumerate(zip(place["shard"], place["row"], place["nodes"])):
                if nodes:
                    by_shard.setdefault(shard, []).append((name, at, int(row)))
        for shard, wanted in by_shard.items():
            stored = self.read(shard)
            for name, at, row in wanted:
                column, values = columns[name], stored[row]
                if (parts := self.parts.get(name)) is not None:
                    values = values.reshape(-1, self.widths[name] // len(parts))[parts].reshape(1, -1)
                column.values[column.offsets[at] : column.offsets[at + 1]] = values
        if self.covariates is not None:
            never = np.zeros(len(rows), np.float32)
            columns[COVARIATES] = Column(
                self.covariates[self.row_recordings[rows]], np.arange(len(rows) + 1), never, never
            )
        return columns


def _stored_chunks(name: str, spec: FeatureSpec, index: pd.DataFrame, clips: list[str]) -> pd.DataFrame:
    """The store's row for each chunk of each recording."""
    recordings = pd.DataFrame({"clip": clips}).reset_index(names="recording")
    found = recordings.merge(index[index["chunk"] != NOTHING], on="clip").sort_values(["recording", "chunk"])
    if found["width"].nunique() > 1:
        raise UserError(f"The {name} features have widths {sorted(set(found['width']))}. Give all files one.")
    only_chunk = ~found["recording"].duplicated(keep=False) & (found["chunk"] == 0)
    return found.assign(whole=only_chunk & spec.encoder.is_one_vector(found["seconds"].to_numpy(float)))


def _common_chunks(
    inputs: dict[str, FeatureSpec], stored: dict[str, pd.DataFrame]
) -> tuple[pd.DataFrame, dict[int, str]]:
    """The chunks of each recording, and the recordings whose inputs can't be matched.

    The first input that varies over a recording decides, and an input of vectors must have all of those chunks.
    """
    chunks = next(iter(stored.values()))
    for found in list(stored.values())[1:]:
        undecided = chunks.loc[chunks["whole"], "recording"]
        finer = found[found["recording"].isin(undecided) & ~found["whole"]]
        chunks = pd.concat([chunks[~chunks["recording"].isin(finer["recording"])], finer])
    chunks = chunks.sort_values(["recording", "chunk"])
    counts, unmatched = chunks.groupby("recording").size(), dict[int, str]()
    for name, found in stored.items():
        if not inputs[name].statistics:
            continue
        whole = counts.index.isin(found.loc[found["whole"], "recording"])
        own = found.groupby("recording").size().reindex(counts.index, fill_value=0).mask(whole, counts)
        for row in counts.index[(own == 0) | ((own - counts).abs() > 1)]:
            unmatched[row] = f"its input {name} has {own[row]} chunks, and another {counts[row]}; give them one length"
        # Inputs of nearly one length may differ in whether they keep a last, short chunk.
        chunks = chunks[chunks.groupby("recording").cumcount() < chunks["recording"].map(own)]
    return chunks[~chunks["recording"].isin(unmatched)].reset_index(drop=True), unmatched
