"""What a process does with its fits, under any executor."""

import time
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from auricle.errors import ModelFailed, RunFailed, StorageError, UserError, out_of_memory
from auricle.execution.executor import FitJob
from auricle.storage.checkpoints import Checkpoints
from auricle.training.learner import Allowance, Features
from auricle.training.learners import learner_of
from auricle.training.spec import Fit, FitResult

PAUSE_SECONDS = 1
SMALLER = "lower training.batch_size or the model's width"


def fit_all(job: FitJob, features: Features, fits: list[Fit], allowance: Allowance) -> Iterator[list[FitResult]]:
    return (_fit_to_keep if job.keeper else _fit_groups)(job, features, fits, allowance)


def _fit_to_keep(job: FitJob, features: Features, fits: list[Fit], allowance: Allowance) -> Iterator[list[FitResult]]:
    for fit in fits:
        checkpoints = Checkpoints.begin(job.records.workspace, fit.key)
        try:
            result = fit_resumably(job, features, fit, allowance, checkpoints)
        except ModelFailed as failure:
            result = FitResult.failed(fit, str(failure))
        else:
            checkpoints.clear()
        yield [result]


def _fit_groups(job: FitJob, features: Features, fits: list[Fit], allowance: Allowance) -> Iterator[list[FitResult]]:
    """Each group is stored as soon as it ends, so a second try of the same work trains only what the first left."""
    job.records.workspace.require_visible()
    remaining = {fit.key: fit for fit in fits}
    try:
        with job.spec.code.running(), _sorting_errors():
            learner = learner_of(job.spec.model)(job.spec, features, job.targets, allowance)
            for group in learner.groups(fits):
                stored = job.records.read_group([fit.key for fit in group])
                results = list(map(FitResult.from_row, stored)) or learner.fit(group)
                if not stored:
                    job.records.write([result.to_row() for result in results])
                for fit in group:
                    del remaining[fit.key]
                yield results
    except ModelFailed as failure:
        yield [FitResult.failed(fit, str(failure)) for fit in remaining.values()]


def fit_resumably(
    job: FitJob, features: Features, fit: Fit, allowance: Allowance, checkpoints: Checkpoints, leads: bool = True
) -> FitResult:
    """One long fit. The worker that leads stores it, so that it doesn't depend on the driver's survival."""
    job.records.workspace.require_visible()
    with job.spec.code.running(), _sorting_errors():
        learner = learner_of(job.spec.model)(job.spec, features, job.targets, allowance)
        result, weights = learner.fit_resumably(fit, checkpoints)
    if leads and job.keeper and not result.error:
        result = replace(result, model=job.keeper.save(job.spec, weights))
    if leads:
        job.records.write([result.to_row()])
    return result


@contextmanager
def pause_after_storage_errors() -> Iterator[None]:
    """Ray retries at once, before an outage has had time to pass."""
    try:
        yield
    except StorageError:
        time.sleep(PAUSE_SECONDS)
        raise


@contextmanager
def _sorting_errors() -> Iterator[None]:
    """Tell a model's faults, which count against it, from all others, which never do."""
    try:
        yield
    except (UserError, RunFailed, BdbQuit):
        raise
    except OSError as error:
        raise StorageError(
            f"A fit could not use a file: {error}. Finished work is kept; run the command again."
        ) from error
    except Exception as error:
        raise ModelFailed(
            f"it ran out of memory; {SMALLER}" if out_of_memory(error) else traceback.format_exc()
        ) from error
