"""Scalers and the covariates' weights, from a fit's training rows alone."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from auricle.features.table import COVARIATES
from auricle.models.nodes import Inputs
from auricle.training import covariates
from auricle.training.batches import Source
from auricle.training.spec import Fit, FitSpec
from auricle.training.stack import State

ROWS_AT_ONCE = 128


def _in_batches(source: Source, rows: np.ndarray) -> Iterator[Inputs]:
    return source.batches([rows[at : at + ROWS_AT_ONCE] for at in range(0, len(rows), ROWS_AT_ONCE)])


def _scalers(names: list[str], source: Source, rows: np.ndarray) -> State:
    sums: dict[str, Tensor] = {}
    counts = dict.fromkeys(names, 0)
    for inputs in _in_batches(source, rows):
        for name in names:
            real = inputs[name].values[inputs[name].mask].double()
            sums[name] = sums.get(name, 0) + torch.stack([real.sum(0), real.square_().sum(0)])
            counts[name] += len(real)
    state: State = {}
    for name in names:
        mean, square = sums[name] / max(1, counts[name])
        deviation = (square - mean.square()).clamp(min=0).sqrt()
        varies = deviation > 1e-6 * mean.abs() + 1e-12
        state |= {f"inputs.{name}.mean": mean, f"inputs.{name}.scale": torch.where(varies, 1 / deviation, 1)}
    return state


def _covariates(spec: FitSpec, source: Source, rows: np.ndarray, targets: np.ndarray) -> State:
    known = torch.cat([inputs[COVARIATES].values[:, 0] for inputs in _in_batches(source, rows)]).cpu().numpy()
    centre, scale = covariates.centre_and_scale(known)
    weights = covariates.linear_outputs(covariates.standardised(known, centre, scale), targets, spec)
    parts = {"centre": centre, "weight": weights[:-1] * scale[:, None], "bias": weights[-1]}
    return {f"covariates.{name}": torch.from_numpy(values) for name, values in parts.items()}


def fit_scalers(state: State, spec: FitSpec, source: Source, targets: np.ndarray, fits: list[Fit]) -> None:
    names = [
        name for name, features in spec.inputs.items() if spec.training.standardise and not features.encoder.finetune
    ]
    by_fold: dict[bytes, State] = {}
    each: list[State] = []
    for fit in fits:
        labelled = fit.labelled_as(fit.train)
        if (fold := fit.train.tobytes() + labelled.tobytes()) not in by_fold:
            by_fold[fold] = _scalers(names, source, fit.train) if names else {}
            if spec.task.rating:
                ratings = targets[labelled, -1]
                by_fold[fold]["rating_scale"] = torch.tensor([ratings.mean(), ratings.std() or 1.0])
            if spec.covariates and not spec.starts_from_probe:
                by_fold[fold] |= _covariates(spec, source, fit.train, targets[labelled])
        each.append(by_fold[fold])
    for name in each[0]:
        state[name].copy_(torch.stack([own[name] for own in each]))
