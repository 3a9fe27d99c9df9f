"""Batches of features: gathered from memory, or streamed from Parquet through Ray Data."""

import pickle
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from auricle import precision
from auricle.features.table import Columns, FeatureTable
from auricle.models.nodes import Inputs, Nodes

WINDOW_BYTES = 256 << 20
RUNS_PER_WINDOW = 16


def shared_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """On the processor, a view of Ray's read-only shared memory. Nothing here writes to it."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array).to(device, non_blocking=True)


class Feed:
    """Features that stay on the device."""

    def __init__(self, columns: Columns, device: torch.device) -> None:
        self.device = device
        self.lengths = {name: np.diff(column.offsets) for name, column in columns.items()}
        self.tensors = {
            name: [shared_tensor(part, device) for part in (c.values, c.offsets, self.lengths[name], c.first, c.step)]
            for name, c in columns.items()
        }

    def shuffle(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(rows)

    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Inputs]:
        return map(self.take, batches)

    def take(self, rows: np.ndarray) -> Inputs:
        """The chunks at `rows`, whose shape leads each tensor's."""
        inputs, at = {}, torch.from_numpy(rows).to(self.device, non_blocking=True)[..., None]
        for name, (values, offsets, lengths, first, step) in self.tensors.items():
            position = torch.arange(max(1, self.lengths[name][rows].max()), device=self.device)
            if not len(values):  # no chunk here has this input
                values = values.new_zeros(1, values.shape[1])
            # Padding repeats a chunk's own nodes, so that nothing of another chunk enters a fit.
            mask = position < (length := lengths[at])
            index = (offsets[at] + position % length.clamp(min=1)).clamp(max=len(values) - 1)
            gathered = values.index_select(0, index.flatten()).unflatten(0, index.shape)
            if not self.lengths[name][rows].all():
                gathered *= (length > 0)[..., None]
            inputs[name] = Nodes(gathered, mask, first[at] + position * step[at])
        return inputs


class StreamingFeed(Feed):
    """Features too large for memory. Ray Data reads one window of batches ahead of training."""

    def __init__(self, table: FeatureTable, device: torch.device) -> None:
        self.table, self.device = table, device
        self.window = max(1, WINDOW_BYTES * len(table.recording) // max(1, table.nbytes))

    def shuffle(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Runs of neighbours in random order, mixed within each window. Neighbours share a shard, which saves reads."""
        run = rows // max(1, self.window // RUNS_PER_WINDOW)
        order = rows[np.argsort(rng.permutation(run.max() + 1)[run], kind="stable")]
        return np.concatenate(
            [rng.permutation(order[at : at + self.window]) for at in range(0, len(rows), self.window)]
        )

    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Inputs]:
        size = max(1, self.window // batches[0].size)
        groups = [batches[at : at + size] for at in range(0, len(batches), size)]
        windows = [np.unique(np.concatenate([rows.ravel() for rows in group])) for group in groups]
        for group, window, columns in zip(groups, windows, self._read(windows)):
            feed = Feed(columns, self.device)
            yield from (feed.take(np.searchsorted(window, rows)) for rows in group)

    def _read(self, windows: list[np.ndarray]) -> Iterator[Columns]:
        import ray.data

        table = self.table

        def load(row: dict[str, int]) -> dict[str, bytes]:
            return {"columns": pickle.dumps(table.load(windows[row["id"]]))}

        numbers = ray.data.from_items([{"id": n} for n in range(len(windows))], override_num_blocks=len(windows))
        numbers.context.execution_options.preserve_order = True
        # Training holds every CPU, so readers ask for none.
        loaded = numbers.map(load, num_cpus=0, compute=ray.data.TaskPoolStrategy(size=1))
        return (pickle.loads(row["columns"]) for row in loaded.iter_rows())


_resident: dict[str, Feed] = {}


def open_feed(features: FeatureTable | Columns, key: str) -> Feed:
    """On a worker. Loaded columns stay on its device for as long as their key is asked for."""
    if isinstance(features, FeatureTable):
        return StreamingFeed(features, precision.device())
    if key not in _resident:
        _resident.clear()
        _resident[key] = Feed(features, precision.device())
    return _resident[key]
