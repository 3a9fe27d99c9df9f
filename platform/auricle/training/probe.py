"""Solving a probe: standardise, regress, choose the penalty by leaving subjects out, and find the logits."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from auricle.training.covariates import standardised
from auricle.training.ridge import Reader, Ridge, blocks
from auricle.training.spec import Fit, FitSpec

PENALTIES = 10 ** np.arange(-3, 2.1, 0.5)  # times the features' total variance
USUAL = 4  # the place among them of 0.1
SLOPES = (1.0, 100.0)  # from a regression's outputs to logits
SLOPE_STEPS = 40


@dataclass(frozen=True)
class SolvedProbe:
    """Its outputs are logits, and the rating in its own units."""

    centre: np.ndarray
    weight: np.ndarray  # [width, outputs]
    bias: np.ndarray
    rows: np.ndarray  # that it learnt from
    left_out: np.ndarray  # [rows, outputs], each without its subject
    # Of the classes, or without them, of the rating.
    penalty: float
    explained: float  # the share of their variance, with each subject left out

    def outputs(self, read: Reader, rows: np.ndarray) -> np.ndarray:
        parts = (np.nan_to_num(read(rows[block]) - self.centre) @ self.weight for block in blocks(len(rows)))
        return np.concatenate(list(parts)) + self.bias

    def in_standard_units(self, mean: float, deviation: float) -> "SolvedProbe":
        """With the rating as a network puts it out."""
        shift, scale = np.zeros(len(self.bias)), np.ones(len(self.bias))
        shift[-1], scale[-1] = mean, deviation
        bias, left_out = (self.bias - shift) / scale, (self.left_out - shift) / scale
        return replace(self, weight=self.weight / scale, bias=bias, left_out=left_out)

    def tensors(self) -> dict[str, np.ndarray]:
        """Those of a `LinearProbe`."""
        return {"centre": self.centre, "weight": self.weight, "bias": self.bias}


def solve_probe(
    spec: FitSpec, read: Reader, targets: np.ndarray, fit: Fit, penalty: float | None = None
) -> SolvedProbe:
    """`read` gives the vectors of any of the table's rows, with the covariates last."""
    task, rows = spec.task, fit.learnable(len(targets))
    known = targets[fit.labelled_as(rows)].astype(float)
    class_weights = spec.training.class_weights(known[:, task.class_columns], task.multilabel)
    weights = known[:, task.class_columns] @ class_weights if task.single_label else np.ones(len(rows))
    centre, scale, variance = _scaling(spec, read, rows, weights)
    ridge = Ridge(lambda at: standardised(read(rows[at]), centre, scale), len(centre), known, weights)
    penalties = PENALTIES * variance if penalty is None else np.array([penalty])
    left_out = ridge.left_out(groups := _groups(fit, rows), penalties)
    # Augmented copies are left out with their originals, and only originals are scored.
    scored = np.where(rows < len(targets) // (1 + fit.copies), weights, 0)

    parts = []
    for kind, columns in _parts(spec).items():
        own, wanted = left_out[..., columns], known[:, columns]
        errors = np.array([np.bincount(groups, scored * np.square(one - wanted).sum(1)) for one in own])
        best, spread = _chosen_penalty(errors), scored @ np.square(wanted - ridge.intercept[columns]).sum(1)
        slope, offset = (1.0, 0.0) if kind == "rating" else _link(own[best], wanted, scored, kind == "one class")
        if kind == "classes":
            offset = offset + np.log(class_weights)
        weight, bias = ridge.coefficients(penalties[best])[:, columns], ridge.intercept[columns]
        outputs = slope * scale[:, None] * weight, slope * bias + offset, slope * own[best] + offset
        parts.append((outputs, penalties[best], 1 - errors[best].sum() / spread if spread else 0.0))
    weight, bias, held_out = (np.hstack(found) for found in zip(*(outputs for outputs, _, _ in parts)))
    return SolvedProbe(centre, weight, bias, rows, held_out, *parts[0][1:])


def _parts(spec: FitSpec) -> dict[str, slice]:
    """The outputs of each kind, which share a penalty."""
    task = spec.task
    parts = {
        "one class" if task.single_label else "classes": task.class_columns,
        "coarse classes": task.coarse_columns,
        "rating": slice(task.outputs - task.rating, task.outputs),
    }
    return {kind: columns for kind, columns in parts.items() if columns.stop > columns.start}


def _groups(fit: Fit, rows: np.ndarray) -> np.ndarray:
    """With one subject alone there is nothing to leave out but its rows."""
    units = rows if fit.units is None or not np.ptp(fit.units[rows]) else fit.units[rows]
    return np.unique(units, return_inverse=True)[1]


def _chosen_penalty(errors: np.ndarray) -> int:
    """From [penalties, subjects]: the nearest to the usual one that is within a standard error of the best.

    On a weak signal the very best changes from fold to fold, and against the subject that the fold leaves out.
    """
    excess = errors - errors[errors.sum(1).argmin()]
    near_best = np.flatnonzero(excess.mean(1) <= excess.std(1) / np.sqrt(max(1, excess.shape[1] - 1)))
    return int(near_best[np.abs(near_best - USUAL).argmin()]) if len(near_best) else 0


def _scaling(
    spec: FitSpec, read: Reader, rows: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each column's weighted mean, what it is multiplied by, and the total variance after that."""
    origin = np.nan_to_num(read(rows[:1])[0]).astype(float)  # near the mean, so that the squares lose no digits
    sums, counts, squares = np.zeros((2, len(origin))), np.zeros((2, len(origin))), np.zeros(len(origin))
    for block in blocks(len(rows)):
        values, both = read(rows[block]) - origin, np.stack([np.ones(len(block)), weights[block]])
        counts += both.sum(1, keepdims=True)
        if spec.covariates:
            counts -= both @ np.isnan(values)
            values = np.nan_to_num(values)
        sums += both @ values
        squares += np.einsum("ij,ij->j", values, values)
    mean, weighted_mean = sums / counts.clip(min=1e-12)
    variance = (squares / counts[0].clip(min=1) - np.square(mean)).clip(min=0)
    varies, sound = variance > np.square(1e-6 * (origin + mean)) + 1e-24, len(origin) - spec.covariates
    scale = varies / np.sqrt(np.where(varies, variance, 1))
    if not spec.training.standardise:
        scale[:sound] = varies[:sound]
    if spec.covariates:  # together they weigh as much as the sound, which would otherwise drown them
        scale[sound:] *= max(1, (variance * np.square(scale))[:sound].sum() / spec.covariates) ** 0.5
    return origin + weighted_mean, scale, float(variance @ np.square(scale)) or 1.0


def _link(outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, one_class: bool) -> tuple[float, np.ndarray]:
    """The slope and the offsets that make left-out outputs the likeliest logits. With one class a row, no offsets."""
    shares, doubt, classes = weights / weights.sum(), 1 / (np.count_nonzero(weights) + 2), labels.shape[1]
    # As in Platt's scaling, the labels are a little in doubt, so that a clean separation has a finite slope.
    labels = labels * (1 - doubt) + doubt / (classes if one_class else 2)
    prevalence = shares @ labels
    centred, prior = (outputs.astype(float), 0) if one_class else (outputs - prevalence, special.logit(prevalence))

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.exp(line[0]) * centred + (0 if one_class else prior + line[1:])
        normaliser = np.logaddexp.reduce(logits, 1, keepdims=True) if one_class else np.logaddexp(0, logits)
        excess = shares[:, None] * (np.exp(logits - normaliser) - labels)
        gradient = np.r_[np.exp(line[0]) * (excess * centred).sum(), excess.sum(0)]
        return shares @ (normaliser.sum(1) - (labels * logits).sum(1)), gradient[: len(line)]

    start = np.r_[np.log(4), np.zeros(0 if one_class else classes)]
    bounds = [tuple(np.log(SLOPES)), *[(None, None)] * (len(start) - 1)]
    line = optimize.minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": SLOPE_STEPS}).x
    slope = float(np.exp(line[0]))
    return slope, np.zeros(classes) if one_class else prior + line[1:] - slope * prevalence
