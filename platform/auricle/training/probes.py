"""Fits of the probe. They need no torch, unless one is saved."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from auricle.features.table import Column, FeatureTable
from auricle.storage.checkpoints import Checkpoints
from auricle.training.direct import DirectLearner
from auricle.training.spec import Fit, FitResult

if TYPE_CHECKING:
    from auricle.models.probe.config import Probe
    from auricle.training.probe import SolvedProbe

PENALTY, EXPLAINED = "penalty", "explained"  # among a result's details


class ProbeLearner(DirectLearner):
    saves = True

    def fit(self, group: list[Fit]) -> list[FitResult]:
        import auricle.training.probe  # noqa: F401  # loads the libraries whose threads are limited

        return super().fit(group)

    def _fit(self, fit: Fit) -> FitResult:
        return self._solved(fit)[0]

    def fit_resumably(self, fit: Fit, checkpoints: Checkpoints) -> tuple[FitResult, bytes]:
        import torch
        from safetensors.torch import save

        from auricle.training.network import Network

        with self._thread_pools.limit(limits=self.allowance.threads):
            result, probe = self._solved(fit)
        network = Network(self.spec)
        network.model.load_state_dict({name: torch.from_numpy(values) for name, values in probe.tensors().items()})
        return result, save(network.state_dict())

    def _solved(self, fit: Fit) -> tuple[FitResult, "SolvedProbe"]:
        from scipy import special

        from auricle.training.probe import solve_probe

        started, task = time.perf_counter(), self.spec.task
        probe = solve_probe(self.spec, self._vectors, self.targets, fit, cast("Probe", self.spec.model).penalty)
        outputs = probe.outputs(self._vectors, fit.test)
        scores = special.expit(outputs)
        if task.single_label:
            scores[:, task.class_columns] = special.softmax(outputs[:, task.class_columns], 1)
        if task.rating:
            scores[:, -1] = outputs[:, -1]
        details = {PENALTY: np.array([probe.penalty], "f4"), EXPLAINED: np.array([probe.explained], "f4")}
        return replace(self._result(fit, scores, time.perf_counter() - started), details=details), probe

    def _vectors(self, rows: np.ndarray) -> np.ndarray:
        """Streamed features are read for these rows alone."""
        columns = self.features
        if isinstance(columns, FeatureTable):
            columns, rows = columns.load(rows), np.arange(len(rows))
        names = self.spec.widths_with_covariates
        return np.hstack([(_pooled if name in self.spec.node_inputs else _only)(columns[name], rows) for name in names])


def _only(column: Column, rows: np.ndarray) -> np.ndarray:
    return column.values[column.offsets[rows]]


def _pooled(column: Column, rows: np.ndarray) -> np.ndarray:
    """The mean and the deviation of each chunk's nodes, or zeros where it has none."""
    pooled = np.zeros((len(rows), 2, column.values.shape[1]), np.float32)
    for at, row in enumerate(rows):
        if len(nodes := column.values[column.offsets[row] : column.offsets[row + 1]]):
            pooled[at] = nodes.mean(0), nodes.std(0)
    return pooled.reshape(len(rows), -1)
