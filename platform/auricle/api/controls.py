"""The further fits that a score is judged by: inner folds, the probe, the covariates alone, and permuted labels."""

from dataclasses import dataclass, replace

from auricle import console
from auricle.api import stages
from auricle.errors import UserError
from auricle.evaluation.calibration import FEWEST_UNITS, Block, blocks
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import Fold, fold_seeds
from auricle.evaluation.metrics import choose_metric
from auricle.evaluation.permutations import Outcome, permutation_test, permuted
from auricle.evaluation.splits import Split
from auricle.execution.fitter import FitLog, Fitter, fit_inner
from auricle.experiment.config import Experiment
from auricle.models import Probe
from auricle.models.base import ModelConfig
from auricle.models.baselines.classical import Columns, Majority
from auricle.settings import Tree
from auricle.training.config import TrainingConfig
from auricle.training.learners import fit_code, learner_of

FITS_IN_A_BATCH, ROWS_IN_A_BATCH = 4000, 20_000_000  # of permutations, whose folds are held together
GUESSED = "The covariates alone predict no better than a constant guess, so that guess stands for them."


@dataclass(frozen=True)
class Controls:
    alone: Fitted | None = None  # the covariates without the sound
    permutation: Tree | None = None
    probe: Fitted | None = None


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


def calibrate(fitter: Fitter, experiment: Experiment, fitted: Fitted, plan: list[Block]) -> Fitted:
    """One seed of each inner fold serves all seeds."""
    inner = fit_inner([(fitter, experiment.fit_spec(fitter.dataset), plan)]) if plan else []
    return calibrated_by(inner, experiment, fitted, plan)


def calibrated_by(inner: list[Fitted], experiment: Experiment, fitted: Fitted, plan: list[Block]) -> Fitted:
    """`inner` has the fits of each block of the plan."""
    by_folds = [([fold.name for fold in block.folds], part) for block, part in zip(plan, inner)]
    return replace(fitted, inner=by_folds, point=experiment.scoring.point) if plan else fitted


def fit_probe(fitter: Fitter, experiment: Experiment, fitted: Fitted) -> Fitted | None:
    """The baseline beside a network, on its features and folds. Its fits don't count among the run's."""
    spec = experiment.fit_spec(fitter.dataset)
    if not experiment.baseline or not learner_of(spec.model).by_gradient or spec.tunes_encoder:
        return None
    training = TrainingConfig(**spec.training.model_dump(include={"class_weight", "standardise"}))
    probe = replace(spec, model=Probe(), training=training, task=fitted.task, code=fit_code(Probe()), loss=None)
    return replace(fitter, log=FitLog()).fit(probe, fold_seeds(fitted.folds, 1))


def fit_columns(fitter: Fitter, experiment: Experiment, split: Split, fitted: Fitted, plan: list[Block]) -> Fitted:
    """The `fitted` regression on the covariates, or a constant guess if that does better.

    Where groups are matched for age, leaving a subject out makes its age point to the other class. The regression
    is then always wrong, and anything would seem to gain on it.
    """
    guessing = stages.settle_model(_with_model(experiment, Majority()), split.splitter, split.folds)
    guessed = fitter.fit(guessing.fit_spec(fitter.dataset), fitted.places)
    metric, level = choose_metric(fitted.task, None), experiment.scoring.level
    learnt, constant = (metric.values(one.uncalibrated(level)).mean() for one in (fitted, guessed))
    if learnt >= constant:
        return calibrate(fitter, experiment, fitted, plan)
    return replace(calibrate(fitter, guessing, guessed, plan), notes=(GUESSED,))


def _with_model(experiment: Experiment, model: ModelConfig) -> Experiment:
    return replace(experiment, model=model, loss=None, code=fit_code(model))


def fit_covariates_alone(fitter: Fitter, experiment: Experiment, split: Split, plan: list[Block]) -> Fitted | None:
    if not experiment.covariates or isinstance(experiment.model, Columns):
        return None
    alone = _with_model(experiment, Columns())
    if not experiment.model.task(fitter.dataset.corpus.task).classes:  # it predicts the rating, whatever else there is
        corpus = fitter.dataset.corpus
        rated = replace(corpus, task=corpus.task.keep(classes=False, rating=True))
        fitter = replace(fitter, dataset=replace(fitter.dataset, corpus=rated))
    fitted = fitter.fit(alone.fit_spec(fitter.dataset), fold_seeds(split.folds, 1), "Fits of the covariates alone")
    return fit_columns(fitter, alone, split, fitted, plan if experiment.scoring.point else [])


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
