"""The racing policy, with no training, and the same search on Ray Tune."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import auricle
from auricle.corpus.task import Task
from auricle.evaluation.metrics import METRICS
from auricle.evaluation.predictions import Predictions
from auricle.search.racing import RaceSchedule, judge
from support import trained


@pytest.mark.parametrize(
    ("units", "seeds", "racing", "rungs"),
    [
        ([1] * 74, 10, True, (24, 48, 96, 148)),
        ([1] * 6, 1, True, (3, 6)),
        ([15] * 5, 3, True, (2, 4, 10)),
        ([80], 3, True, (1, 2)),
        ([1] * 74, 10, False, (740,)),
    ],
)
def test_rungs_by_hand(units, seeds, racing, rungs):
    assert RaceSchedule.plan(units, seeds, racing, 0.7).rungs == rungs


def fits(errors):
    """One subject a fold, whose rating is missed by its error."""
    task = Task((), rating=True)
    return [
        Predictions(task, np.zeros((1, 1)), np.full((1, 1, 1), error), np.array([fold]), np.array([fold]))
        for fold, error in enumerate(errors)
    ]


@given(st.integers(0, 99))
def test_a_trial_stops_only_if_it_is_behind_on_the_same_folds(seed):
    rng, schedule = np.random.default_rng(seed), RaceSchedule.plan([1] * 30, 1, True, 0.7)
    rival = rng.uniform(1, 9, 30)  # folds differ far more than trials do
    for handicap in (0.5, 0, -0.5):
        own = rival[:10] + handicap * rng.uniform(0.5, 1.5, 10)
        verdict = judge(schedule, METRICS["mae"], fits(own), fits(rival))
        assert verdict == (handicap > 0, pytest.approx((own - rival[:10]).mean()))


@pytest.mark.cluster
def test_tune_stops_trials_at_their_rungs_and_agrees_with_a_local_search(vectors, small, tmp_path, monkeypatch):
    from auricle.execution.ray_tasks import RayTaskExecutor
    from auricle.search.tuning import RacingScheduler

    processes = set()
    decisions, side_by_side, decide, fit = {}, [], RacingScheduler.on_trial_result, RayTaskExecutor.fit

    def watched_decision(self, controller, trial, result):
        decision = decide(self, controller, trial, result)
        decisions.setdefault(trial.trial_id, []).append((result["fits"], result["score"], decision))
        processes.add(result["pid"])
        return decision

    def watched_fit(self, requests, alone=True):
        side_by_side.append(len(requests))
        return fit(self, requests, alone)

    monkeypatch.setattr(RacingScheduler, "on_trial_result", watched_decision)
    monkeypatch.setattr(RayTaskExecutor, "fit", watched_fit)
    options = small | {"protocol": "loso", "seeds": 6, "trials": 8, "set": {"training.epochs": 8}}
    here = auricle.sweep(vectors, **options)
    on_tune = auricle.sweep(vectors, **options | {"local": False, "workspace": tmp_path / "tune"})
    assert (on_tune["search"], on_tune["metrics"], on_tune.fits) == (here["search"], here["metrics"], here.fits)

    # Trial 1 starts beside trial 0. If it reaches a rung first, it gives up its process until it can be judged.
    assert len(decisions) in (8, 9) and side_by_side == [2, 2, 1]  # semi-finalists, finalists, the probe
    for reports in decisions.values():
        sizes, scores, verdicts = zip(*reports)
        assert sizes in [(0, 24), *((0, 4, 8, 16, 24)[first:end] for first in (0, 1) for end in range(1, 6))]
        assert all(0 <= score <= 1 for score in scores) and verdicts == ("CONTINUE",) * (len(sizes) - 1) + ("NOOP",)
    assert any(reports[-1][0] < 24 for reports in decisions.values()) and len(processes) <= 2

    decisions.clear()
    assert trained(auricle.sweep(vectors, **options | {"local": False})) == 0 and not decisions
