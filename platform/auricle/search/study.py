"""Optuna's side of a search, as a function of the fit records alone.

Trial n is proposed from, and raced against, the trials up to n - lag. The sequence is then the same however
trials are timed, so a rerun replays it from the records, and goes on where they end.
"""

import time
from collections.abc import Callable

import optuna
from optuna.trial import TrialState

from auricle.evaluation.runner import NotStored, Runner
from auricle.search.racing import Course, Trial
from auricle.search.space import Space

RANDOM_TRIALS = 6
PROPOSALS = 20

Entry = tuple[Trial, Trial | None]  # a trial and its rival


class Study:
    def __init__(
        self,
        course: Course,
        space: Space,
        runner: Runner,
        trials: int,
        concurrency: int,
        report: Callable[[Trial], None],
    ) -> None:
        self.course, self.space, self.runner, self.budget, self.report = course, space, runner, trials, report
        self.concurrency, self.lag = concurrency, concurrency + 1
        search = course.experiment.search
        self.deadline = time.monotonic() + (search.time or float("inf"))
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=search.sampler_seed, n_startup_trials=RANDOM_TRIALS)
        self.optuna = optuna.create_study(sampler=sampler, direction="maximize")
        self.optuna.enqueue_trial(space.first)
        if not space.own.items() <= space.first.items():  # so that a search doesn't end below where it began
            self.optuna.enqueue_trial(space.own)
        self.asked: list[optuna.Trial] = []
        self.finished: dict[int, Trial] = {}
        self.told = 0
        self.closed = False

    @property
    def trials(self) -> list[Trial]:
        return [self.finished[number] for number in sorted(self.finished)]

    def finish(self, trial: Trial) -> None:
        self.finished[trial.number] = trial
        self.report(trial)

    def next_to_train(self) -> Entry | None:
        """Replay what the records allow. None means wait for a running trial, or that the study is closed."""
        while not self.closed and len(self.asked) - len(self.finished) < self.concurrency:
            number = len(self.asked)
            known = max(min(number, 1), number + 1 - self.lag)  # all wait for the first, to have a rival
            self.closed = number >= self.budget
            if self.closed or any(earlier not in self.finished for earlier in range(self.told, known)):
                return None
            while self.told < known:
                self._tell(self.finished[self.told])
            self.asked.append(self._propose())
            leaders = self.course.ranked([self.finished[earlier] for earlier in range(known)], "heat_score")
            entry = Trial(number, self.asked[-1].params), leaders[0] if leaders else None
            replay = self.runner.counted_apart(may_train=False)
            try:
                self.finish(self.course.race(replay, *entry))
                self.runner.tally.add(replay.tally)
            except NotStored:
                self.closed = number > 0 and time.monotonic() > self.deadline
                return None if self.closed else entry
        return None

    def _propose(self) -> optuna.Trial:
        """In a small space TPE returns to its favourites, which would teach it nothing."""
        for _ in range(PROPOSALS):
            proposed = self.optuna.ask(self.space.distributions)
            if all(proposed.params != earlier.params for earlier in self.asked):
                return proposed
            self.optuna.tell(proposed, state=TrialState.FAIL)
        return self.optuna.ask(self.space.distributions)

    def _tell(self, trial: Trial) -> None:
        asked, sign = self.asked[trial.number], self.course.sign
        if trial.heat_score is not None:
            self.optuna.tell(asked, sign * trial.heat_score)
        else:
            # TPE ranks pruned trials below all complete ones, then by how far they got, then by this value.
            # A failed trial is told as the worst of them: as FAIL it would be ignored, and proposed again.
            if trial.estimate is not None:
                asked.report(sign * trial.estimate, trial.fits)
            self.optuna.tell(asked, state=TrialState.PRUNED)
        self.told += 1
