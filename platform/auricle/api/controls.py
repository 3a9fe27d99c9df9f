"""The further fits that a score is judged by: inner folds, the covariates alone, and permuted labels."""

from dataclasses import dataclass, replace

import numpy as np

from auricle import console
from auricle.errors import UserError
from auricle.evaluation.calibration import FEWEST_UNITS, Block, blocks
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import MAX_FITS, Fold, fold_seeds
from auricle.evaluation.metrics import choose_metric
from auricle.evaluation.permutations import Outcome, permutation_test, permuted
from auricle.evaluation.splits import Split
from auricle.execution.fitter import Fitter
from auricle.experiment.config import Experiment
from auricle.models.baselines.classical import Columns
from auricle.settings import Tree
from auricle.training.learners import fit_code

FITS_IN_A_BATCH, ROWS_IN_A_BATCH = 4000, 20_000_000  # of permutations, whose folds are held together


@dataclass(frozen=True)
class Controls:
    alone: Fitted | None = None  # the covariates without the sound
    permutation: Tree | None = None


def plan_calibration(experiment: Experiment, split: Split, folds: list[Fold] | None = None) -> list[Block]:
    """Nothing, if no class is screened for or too few subjects are left to do it with."""
    if experiment.scoring.positive is None:
        return []
    folds = folds or split.folds
    # Under the nested protocol, each fold has settings of its own.
    groups = [[fold] for fold in folds] if experiment.protocol.name == "nested" else [folds]
    found = [block for group in groups for block in blocks(split.splitter, group)]
    if all(block.inner for block in found):
        return found
    if experiment.scoring.point:
        raise UserError(
            f"An operating point is chosen on the {split.splitter.unit} outside each test fold, and needs "
            f"{FEWEST_UNITS} of them. Add some, or leave out --operating-point."
        )
    return []


def calibrate(
    fitter: Fitter, experiment: Experiment, fitted: Fitted, plan: list[Block], winners: dict[str, Tree] | None = None
) -> Fitted:
    """One seed of each inner fold serves all seeds. `winners` has each outer fold's settings after a nested search."""
    inner = []
    for group in ([[block] for block in plan] if winners else [plan]) if plan else []:
        settings = experiment.tried(winners[group[0].folds[0].name]) if winners else experiment
        places = fold_seeds([fold for block in group for fold in block.inner], 1)
        whole = fitter.fit(settings.fit_spec(fitter.dataset), places, "Inner fits")
        parts = whole.parts([len(block.inner) for block in group])
        inner += [([fold.name for fold in block.folds], part) for block, part in zip(group, parts)]
    return replace(fitted, inner=inner, point=experiment.scoring.point)


def fit_covariates_alone(fitter: Fitter, experiment: Experiment, fitted: Fitted, plan: list[Block]) -> Fitted | None:
    if not experiment.covariates or isinstance(experiment.model, Columns):
        return None
    baseline = replace(experiment, model=Columns(), loss=None, code=fit_code(Columns()))
    spec = replace(baseline.fit_spec(fitter.dataset), task=fitted.task.keep(rating=not fitted.task.classes))
    alone = fitter.fit(spec, fold_seeds(fitted.folds, 1), "Fits of the covariates alone")
    return calibrate(fitter, baseline, alone, plan if experiment.scoring.point else [])


def permute(fitter: Fitter, experiment: Experiment, split: Split, fitted: Fitted) -> Tree | None:
    """The fits of many permutations train side by side, and share stacks."""
    if not (count := experiment.scoring.permutations):
        return None
    spec, level, seeds = experiment.fit_spec(fitter.dataset), experiment.scoring.level, fitted.places[-1].seed + 1
    metric, outcomes = choose_metric(fitted.task, None), list[Outcome]()
    # The size leaves out the seeds, so that more of them find the fits of fewer.
    size = max(1, min(FITS_IN_A_BATCH, ROWS_IN_A_BATCH // len(fitter.dataset.table.recording)) // len(split.folds))
    with console.progress("Fits of permutations", count * len(fitted.places)) as advance:
        for first in range(0, count, size):
            each = [
                fold_seeds(permuted(split.splitter, n).folds, seeds) for n in range(first, min(count, first + size))
            ]
            places = [place for own in each for place in own]
            whole = replace(fitter, batch=first).fit(spec, places, advance=advance)
            outcomes += [Outcome.of(part.predictions(level), metric) for part in whole.parts(list(map(len, each)))]
    return permutation_test(Outcome.of(fitted.uncalibrated(level), metric), outcomes, metric, level)


def require_within_limit(experiment: Experiment, folds: int, seeds: int) -> None:
    if (fits := int(np.prod([experiment.scoring.permutations, folds, seeds]))) > MAX_FITS:
        raise UserError(
            f"The permutations need {fits:,} fits, past the limit of {MAX_FITS:,}. Lower --permutations or --seeds."
        )
