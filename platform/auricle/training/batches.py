"""Batches of features, from the device's memory, from the host's or from Parquet. All three give the same ones."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from auricle import hardware
from auricle.features.table import COVARIATES, Columns, FeatureTable
from auricle.models.nodes import Inputs, Nodes

FULL_SHUFFLE_BYTES = 2 << 30  # larger features are shuffled in windows, wherever they are
WINDOW_BYTES = 256 << 20
RUNS_PER_WINDOW = 16
FEATURES_SHARE = 0.5  # of a worker's budget on a card, at most


def shared_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """On the processor, a view of Ray's read-only shared memory. Nothing here writes to it."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array).to(device, non_blocking=True)


class Source(ABC):
    bytes_on_card = 0

    def __init__(self, device: torch.device, lengths: dict[str, np.ndarray], nbytes: int) -> None:
        self.device, self.lengths, self.nbytes = device, lengths, nbytes
        self.chunks = len(next(iter(lengths.values())))
        self.window = max(1, WINDOW_BYTES * self.chunks // max(1, nbytes))

    @abstractmethod
    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Inputs]:
        """For each array of rows, those chunks on the device. Its shape leads each tensor's."""

    def shuffle(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(rows) if self.nbytes <= FULL_SHUFFLE_BYTES else self._in_windows(rows, rng)

    def _in_windows(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Runs of neighbours in random order, mixed within each window. Neighbours share a shard, which saves reads."""
        run = rows // max(1, self.window // RUNS_PER_WINDOW)
        order = rows[np.argsort(rng.permutation(run.max() + 1)[run], kind="stable")]
        return np.concatenate(
            [rng.permutation(order[at : at + self.window]) for at in range(0, len(rows), self.window)]
        )


class Batches(Source):
    """Loaded features. With `in_host`, they stay in the host's memory, and only each batch goes to the device."""

    def __init__(self, columns: Columns, device: torch.device, in_host: bool = False) -> None:
        super().__init__(device, {name: np.diff(c.offsets) for name, c in columns.items()}, _nbytes(columns))
        self.home = hardware.PROCESSOR if in_host else device
        self.bytes_on_card = self.nbytes if self.home.type == "cuda" else 0
        self.values = {name: shared_tensor(column.values, self.home) for name, column in columns.items()}
        self.layouts = {
            name: [shared_tensor(part, self.home) for part in (c.offsets, self.lengths[name], c.first, c.step)]
            for name, c in columns.items()
        }

    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Inputs]:
        return map(self.take, batches)

    def take(self, rows: np.ndarray) -> Inputs:
        inputs, at = {}, torch.from_numpy(rows).to(self.home, non_blocking=True)[..., None]
        for name, (offsets, lengths, first, step) in self.layouts.items():
            counts = self.lengths[name][rows]
            position = torch.arange(max(1, counts.max()), device=self.home)
            # Padding repeats a chunk's own nodes, so that nothing of another chunk enters a fit.
            mask = position < (length := lengths[at])
            gathered = self._gather(self.values[name], offsets[at] + position % length.clamp(min=1))
            if not counts.all():
                gathered *= (length > 0)[..., None]
            parts = gathered, mask, first[at] + position * step[at]
            inputs[name] = Nodes(*(part.to(self.device) for part in parts))
        return inputs

    def _gather(self, values: Tensor, index: Tensor) -> Tensor:
        if not len(values):  # no chunk here has this input
            values = values.new_zeros(1, values.shape[1])
        # A card copies pinned memory several times as fast.
        gathered = values.new_empty(index.numel(), values.shape[1], pin_memory=self.home != self.device)
        torch.index_select(values, 0, index.flatten().clamp(max=len(values) - 1), out=gathered)
        return gathered.unflatten(0, index.shape)


class StreamedBatches(Source):
    """Features too large for memory. A thread reads one window of batches ahead of training."""

    def __init__(self, table: FeatureTable, device: torch.device) -> None:
        super().__init__(device, {name: table.nodes(name) for name in table.inputs}, table.nbytes)
        self.table = table

    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Inputs]:
        size = max(1, self.window // batches[0].size)
        groups = [batches[at : at + size] for at in range(0, len(batches), size)]
        windows = [np.unique(np.concatenate([rows.ravel() for rows in group])) for group in groups]
        for group, window, columns in zip(groups, windows, self._read(windows)):
            source = Batches(columns, self.device, in_host=True)
            yield from (source.take(np.searchsorted(window, rows)) for rows in group)

    def _read(self, windows: list[np.ndarray]) -> Iterator[Columns]:
        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(self.table.load, windows[0])
            for window in windows[1:]:
                columns, ahead = ahead.result(), reader.submit(self.table.load, window)
                yield columns
            yield ahead.result()


def _nbytes(columns: Columns) -> int:
    """As their table counts them."""
    return sum(column.values.nbytes for name, column in columns.items() if name != COVARIATES)


def open_batches(features: FeatureTable | Columns, key: str | None, gpu_share: float) -> Source:
    """With a `key`, what was copied to a card stays there for as long as that key is asked for, and fits the share."""
    device = hardware.device()
    if (key, gpu_share) not in hardware.kept:
        hardware.kept.clear()
    if isinstance(features, FeatureTable):
        return StreamedBatches(features, device)
    if (key, gpu_share) in hardware.kept:
        return hardware.kept[key, gpu_share]
    if device.type == "cuda" and _nbytes(features) <= FEATURES_SHARE * hardware.budget(device, gpu_share):
        with suppress(torch.OutOfMemoryError):  # another program may be using the card
            source = Batches(features, device)
            if key is not None:
                hardware.kept[key, gpu_share] = source
            return source
    return Batches(features, device, in_host=True)
