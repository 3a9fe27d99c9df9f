"""After the race: the best trials of each study get every seed. All studies' finalists train side by side."""

import math
from collections.abc import Callable

import numpy as np

from auricle.search import racing
from auricle.search.race import Step, run_rungs
from auricle.search.racing import Trial, ranked
from auricle.search.study import Study


def run_finals(studies: list[Study], advance: Callable[[int], None]) -> None:
    rankings = {study: ranked(study.trials, study.race.metric, "race_score") for study in studies}
    # A leader's lucky seeds stop good trials too, so stopped ones get this second chance.
    hopefuls = {
        study: ranked(study.trials, study.race.metric, "estimate")
        for study in studies
        if study.race.schedule.semi_final_fits > study.race.schedule.rungs[-1]
    }
    for study, promoted in _promote(hopefuls, _semi_final, advance).items():
        sign = study.race.metric.sign
        rankings[study] = sorted(promoted, key=lambda trial: -sign * float(np.mean(trial.seed_scores)))
    _promote(rankings, _final, advance)


def _semi_final(study: Study) -> tuple[int, int]:
    return racing.semi_final_places(len(study.trials)), study.race.schedule.semi_final_fits


def _final(study: Study) -> tuple[int, int]:
    return racing.FINALISTS, study.race.schedule.all_fits


def _promote(
    rankings: dict[Study, list[Trial]], stage: Callable[[Study], tuple[int, int]], advance: Callable[[int], None]
) -> dict[Study, list[Trial]]:
    """Train the first of each ranking further. `stage` gives the places and the fits. One that fails is replaced."""
    waiting = {study: racing.without_repeats(ranking) for study, ranking in rankings.items()}
    promoted: dict[Study, list[Trial]] = {study: [] for study in rankings}
    while True:
        chosen = []
        for study, queue in waiting.items():
            free = stage(study)[0] - len(promoted[study])
            chosen += [(study, trial) for trial in queue[:free]]
            del queue[:free]
        if not chosen:
            return promoted
        steps = []
        for study, trial in chosen:
            _, dataset, spec = study.candidates(trial.parameters, math.inf)
            steps.append(Step(study.race, dataset, spec, stage(study)[1]))
        rungs = run_rungs(steps)
        for (study, trial), rung in zip(chosen, rungs):
            study.keep(study.race.trial_at(trial.number, trial.parameters, rung), rung)
            promoted[study] += [] if rung.error else [study.finished[trial.number]]
        advance(len(chosen))
