"""Seeded simulations of the samples that users have. `python benchmarks/honesty.py` runs them at length."""

import numpy as np
import pytest

from auricle.corpus.task import Task
from auricle.evaluation.metrics import METRICS
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.statistics import estimates
from simulation import DESIGNS, coverage_and_false_positives


@pytest.mark.parametrize(
    "design",
    [
        pytest.param(design, marks=() if at == len(designs) // 2 else pytest.mark.cluster, id=str(design)[7:-1])
        for designs in DESIGNS.values()
        for at, design in enumerate(designs)
    ],
)
def test_intervals_cover_and_equal_models_are_rarely_found_different(design):
    coverage, false_positives = coverage_and_false_positives(design, 600)
    assert coverage.min() >= 0.93
    assert false_positives.max() <= 0.06


@pytest.mark.parametrize(("subjects", "takes"), [(6, 30), (74, 1)])
def test_intervals_of_errors_cover_with_heavy_tails(subjects, takes):
    def drawn(subjects, takes):
        units = np.repeat(np.arange(subjects), takes)
        truth, error = rng.normal(size=subjects), 0.6 * rng.standard_t(5, subjects)
        guess = (truth + error)[units] + rng.normal(0, 0.3, len(units))
        return Predictions(Task((), rating=True), truth[units, None], guess[None, :, None], units, units)

    rng, names = np.random.default_rng(0), ("r2", "mse", "mae")
    truths, samples = [METRICS[name].values(drawn(400_000, 1)).item() for name in names], []
    for _ in range(600):
        found = estimates(drawn(subjects, takes))
        samples.append(
            [found[n]["low"] is None or found[n]["low"] <= t <= found[n]["high"] for n, t in zip(names, truths)]
        )
    assert np.mean(samples, 0).min() >= 0.93
