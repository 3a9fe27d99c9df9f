"""What a warm Ray worker does with a batch of fits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from auricle.cluster.runtime import Compute, require_shared
from auricle.evaluation.records import Records
from auricle.features.table import Columns, FeatureTable
from auricle.models.baselines.classical import Classical
from auricle.training.config import Fit, Outcome, Recipe


@dataclass(frozen=True)
class Work:
    """What all fits of one recipe share."""

    recipe: Recipe
    targets: np.ndarray  # for each chunk
    features: Any  # a Ray reference
    records: Records
    compute: Compute


def run_fits(work: Work, features: FeatureTable | Columns, fits: list[Fit], gpu_share: float) -> list[Outcome]:
    """Each fit is stored as soon as it ends, so that losing this worker or the driver loses none.

    The features come as an argument: a task that waits in `ray.get` lends its CPU, and Ray starts one worker more.
    """
    require_shared(work.records.workspace)
    finished = []
    for outcomes in (
        _classical(work, features, fits)
        if isinstance(work.recipe.model, Classical)
        else _neural(work, features, fits, gpu_share)
    ):
        work.records.write(outcomes)
        finished += outcomes
    return finished


def _classical(work: Work, features: FeatureTable | Columns, fits: list[Fit]) -> Iterator[list[Outcome]]:
    from auricle.training.classical import fit_classical

    columns = features.load() if isinstance(features, FeatureTable) else features
    return ([fit_classical(work.recipe, columns, work.targets, fit)] for fit in fits)


def _neural(work: Work, features: FeatureTable | Columns, fits: list[Fit], gpu_share: float) -> Iterator[list[Outcome]]:
    from auricle.precision import prepare_worker
    from auricle.training.feed import open_feed
    from auricle.training.fitting import stack_size, stacks, train_stack

    prepare_worker(work.compute.cpus)
    feed, size = open_feed(features, work.features.hex()), 1
    if len(fits) > 1 and work.recipe.stackable and not isinstance(features, FeatureTable):
        size = work.compute.stack or stack_size(work.recipe, feed, gpu_share)
    return (train_stack(work.recipe, feed, work.targets, stack) for stack in stacks(work.recipe, fits, size))
