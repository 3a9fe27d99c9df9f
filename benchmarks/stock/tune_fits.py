"""Fits the stock way: one Tune trial each, on reused actors, with cached features in Ray's shared memory.

python -m stock.tune_fits JOB.pickle RESULT.json
"""

import copy
import json
import math
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

_graphs: dict[str, list[Any]] = {}


def _dataset(config: Any, features: dict[str, np.ndarray], steps: dict[str, float], labels: np.ndarray) -> list[Any]:
    """Built once for each graph shape on each actor."""
    import torch

    from stock.models import clip_graph, vector_graph

    key = repr([value for name, value in config.dump().items() if name.endswith(("span", "dilation"))])
    if key not in _graphs:
        tensors = {name: torch.from_numpy(values) for name, values in features.items()}
        if config.name == "hetero":
            times = {name: (np.arange(values.shape[1]) + 0.5) * steps[name] for name, values in features.items()}
            shape = clip_graph({name: x[0] for name, x in tensors.items()}, times, config)
        graphs = []
        for row, label in enumerate(labels):
            if config.name == "hetero":
                graph = copy.copy(shape)
                for name, x in tensors.items():
                    graph[name].x = x[row]
            else:
                graph = vector_graph(2, **{name: x[row, 0] for name, x in tensors.items()})
            graph.y = torch.tensor([label])
            graphs.append(graph)
        _graphs.clear()
        _graphs[key] = graphs
    return _graphs[key]


def _fit(config: dict[str, int], job: dict[str, Any]) -> None:
    import torch
    from ray import tune
    from torch_geometric.loader import DataLoader

    from stock.models import StockHetero, StockMemory, focal_loss

    torch.optim.AdamW([torch.zeros(1)])  # its first use imports more, which must not be scaled up with the fits
    started = time.time()
    model, training, seed, (train, validation, test) = job["fits"][config["number"]]
    features, labels = job["features"], job["labels"]
    graphs, classes = _dataset(model, features, job["steps"], labels), labels.max() + 1
    torch.manual_seed(seed)
    network = (StockHetero if model.name == "hetero" else StockMemory)(
        model, {k: x.shape[-1] for k, x in features.items()}, classes
    )
    known = {name: torch.from_numpy(values[train]).flatten(0, 1) for name, values in features.items()}
    scalers = {name: torch.std_mean(values, 0) for name, values in known.items()}
    del known

    def run(batch: Any) -> torch.Tensor:
        for name, (deviation, mean) in scalers.items():
            store, key = (batch[name], "x") if model.name == "hetero" else (batch, name)
            store[key] = (store[key] - mean) / deviation
        return network(batch)

    @torch.no_grad()
    def said(rows: np.ndarray) -> np.ndarray:
        network.eval()
        return torch.cat(
            [run(batch).argmax(1) for batch in DataLoader([graphs[row] for row in rows], 2 * training.batch_size)]
        ).numpy()

    steps = math.ceil(len(train) / training.batch_size)
    loader = DataLoader([graphs[row] for row in train], math.ceil(len(train) / steps), shuffle=True)
    adam = torch.optim.AdamW(network.parameters(), 1.0, weight_decay=training.weight_decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: training.rate(step, steps))
    weights = torch.from_numpy(training.class_weights(np.eye(classes)[labels[train]], False)).float()
    best, kept = -1.0, {}
    for _ in range(training.epochs):
        network.train()
        for batch in loader:
            adam.zero_grad()
            focal_loss(run(batch), batch.y, weights, training.focal_gamma, training.label_smoothing).backward()
            adam.step()
            schedule.step()
        if (accuracy := (said(validation) == labels[validation]).mean()) >= best:
            best, kept = accuracy, copy.deepcopy(network.state_dict())
    network.load_state_dict(kept)
    tune.report({"right": json.dumps((said(test) == labels[test]).tolist()), "started": started, "ended": time.time()})


def main(job_file: str, result_file: str) -> None:
    from auricle.execution.private_ray import LOOPBACK_ONLY, private_environment

    os.environ.update(LOOPBACK_ONLY | {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_AIR_NEW_OUTPUT": "0"})
    os.environ.update(private_environment())
    import ray
    from ray import tune

    job = pickle.loads(Path(job_file).read_bytes())
    ray.init(address="local", include_dashboard=False, log_to_driver=False)
    with tempfile.TemporaryDirectory() as scratch:
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(_fit, job=job), {"cpu": 1}),
            param_space={"number": tune.grid_search(list(range(len(job["fits"]))))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()
        fits = sorted((result.metrics for result in results), key=lambda metrics: metrics["config"]["number"])
    Path(result_file).write_text(
        json.dumps([{k: fit[k] for k in ("right", "started", "ended", "pid")} for fit in fits])
    )


if __name__ == "__main__":
    from stock.tune_fits import main as by_name  # so that actors import this module, and keep its cache

    by_name(*sys.argv[1:])
