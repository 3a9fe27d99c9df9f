"""Fits the stock way on one device, one after another.

The features stay on the device, a batch's edge lists are collated once for each size, Adam is fused, and no step waits
for its loss. So it is faster than PyG's DataLoader would be.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from stock.models import StockHetero, StockHgrl, StockMemory, clip_graph, focal_loss, vector_graph


@contextmanager
def tensor_cores() -> Iterator[None]:
    """TensorFloat-32 products, which is the usual way to speed up edge lists that are summed in float32."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else before)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


class StockFits:
    def __init__(
        self, model: Any, features: dict[str, np.ndarray], steps: dict[str, float], labels: np.ndarray, device: Any
    ) -> None:
        """`features` are [recordings, nodes, width], and `steps` the seconds between nodes."""
        self.model, self.device, self.labels, self.classes = model, device, labels, int(labels.max()) + 1
        self.features = {name: torch.from_numpy(values).to(device) for name, values in features.items()}
        self.wanted = torch.from_numpy(labels).to(device)
        if model.name == "hetero":
            times = {name: (np.arange(values.shape[1]) + 0.5) * steps[name] for name, values in features.items()}
            self.graph = clip_graph({name: torch.from_numpy(x[0]) for name, x in features.items()}, times, model)
        else:
            self.graph = vector_graph(self.classes if model.name == "hgrl" else 2)
        self.collated: dict[int, Batch] = {}

    def _network(self) -> torch.nn.Module:
        widths = {name: values.shape[-1] for name, values in self.features.items()}
        if self.model.name == "hgrl":
            return StockHgrl(self.model, widths["audio"], [self.classes])
        return (StockHetero if self.model.name == "hetero" else StockMemory)(self.model, widths, self.classes)

    def _batch(self, features: dict[str, Tensor], rows: Tensor) -> Batch:
        if len(rows) not in self.collated:
            self.collated[len(rows)] = Batch.from_data_list([self.graph] * len(rows)).to(self.device)
        batch = self.collated[len(rows)]
        for name, values in features.items():
            store, key = (batch[name], "x") if self.model.name == "hetero" else (batch, name)
            store[key] = values[rows].flatten(0, 1)
        return batch

    def fit(self, training: Any, seed: int, sides: list[np.ndarray]) -> np.ndarray:
        """Whether each test row is right. `sides` are the training, validation and test rows."""
        torch.manual_seed(seed)
        train, validation, test = (torch.from_numpy(rows).to(self.device) for rows in sides)
        network, scaled = self._network().to(self.device), {}
        for name, values in self.features.items():
            deviation, mean = torch.std_mean(values[train], (0, 1))
            scaled[name] = (values - mean) / deviation

        @torch.no_grad()
        def right(rows: Tensor) -> Tensor:
            network.eval()
            said = [network(self._batch(scaled, part)).argmax(1) for part in rows.split(2 * training.batch_size)]
            return torch.cat(said) == self.wanted[rows]

        steps = math.ceil(len(train) / training.batch_size)
        adam = torch.optim.AdamW(network.parameters(), 1.0, weight_decay=training.weight_decay, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: training.rate(step, steps))
        by_class = training.class_weights(np.eye(self.classes)[self.labels[sides[0]]], False)
        shape = torch.from_numpy(by_class).float().to(self.device), training.focal_gamma, training.label_smoothing
        best, kept = -1.0, {}
        for _ in range(training.epochs):
            network.train()
            for rows in train[torch.randperm(len(train), device=self.device)].tensor_split(steps):
                adam.zero_grad()
                focal_loss(network(self._batch(scaled, rows)), self.wanted[rows], *shape).backward()
                adam.step()
                schedule.step()
            if (accuracy := right(validation).float().mean().item()) >= best:
                best, kept = accuracy, copy.deepcopy(network.state_dict())
        network.load_state_dict(kept)
        return right(test).cpu().numpy()
