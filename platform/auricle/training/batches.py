"""Batches of features: gathered from memory, or streamed from Parquet."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from auricle import hardware
from auricle.features.table import Columns, FeatureTable
from auricle.models.nodes import Inputs, Nodes

WINDOW_BYTES = 256 << 20
RUNS_PER_WINDOW = 16


def shared_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """On the processor, a view of Ray's read-only shared memory. Nothing here writes to it."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array).to(device, non_blocking=True)


class Batches:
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


class StreamedBatches(Batches):
    """Features too large for memory. A thread reads one window of batches ahead of training."""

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
            source = Batches(columns, self.device)
            yield from (source.take(np.searchsorted(window, rows)) for rows in group)

    def _read(self, windows: list[np.ndarray]) -> Iterator[Columns]:
        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(self.table.load, windows[0])
            for window in windows[1:]:
                columns, ahead = ahead.result(), reader.submit(self.table.load, window)
                yield columns
            yield ahead.result()


_on_gpu: dict[str, Batches] = {}


def open_batches(features: FeatureTable | Columns, key: str | None) -> Batches:
    """With a `key`, what was copied to a GPU stays there for as long as that key is asked for."""
    device = hardware.device()
    if isinstance(features, FeatureTable):
        return StreamedBatches(features, device)
    if key is None or device.type == "cpu":
        return Batches(features, device)
    if key not in _on_gpu:
        _on_gpu.clear()
        _on_gpu[key] = Batches(features, device)
    return _on_gpu[key]
