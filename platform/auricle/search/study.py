"""One search: Optuna's proposals, each trial's race, and the finals, as a function of the fit records alone.

Trial n is proposed from, and raced against, the trials up to n - lag. The sequence is then the same however
trials are timed, so a rerun replays it from the records, and goes on where they end.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import optuna
from optuna.trial import TrialState

from auricle.errors import UserError
from auricle.search import racing
from auricle.search.race import Race, Rung
from auricle.search.racing import Trial, ranked
from auricle.search.space import Space
from auricle.settings import Tree

RANDOM_TRIALS = 6
PROPOSALS = 20


@dataclass(frozen=True)
class Budget:
    trials: int
    seconds: float | None
    concurrency: int


@dataclass(frozen=True)
class Proposal:
    """A trial that has yet to race."""

    number: int
    parameters: Tree
    rival: Trial | None
    rungs: tuple[int, ...]


class Study:
    def __init__(self, race: Race, space: Space, budget: Budget, on_finish: Callable[[Trial, bool], None]) -> None:
        """`on_finish` gets each trial as it leaves the race, and whether it was merely replayed."""
        self.race, self.space, self.budget, self.on_finish = race, space, budget, on_finish
        self.finished: dict[int, Trial] = {}
        self.reached: dict[int, Rung] = {}
        self.closed = False
        self._deadline = time.monotonic() + (budget.seconds or float("inf"))
        self._asked: list[optuna.Trial] = []
        self._told = 0
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=race.experiment.search.sampler_seed, n_startup_trials=RANDOM_TRIALS)
        self._optuna = optuna.create_study(sampler=sampler, direction="maximize")
        self._optuna.enqueue_trial(space.first)
        if not space.own.items() <= space.first.items():  # so that a search doesn't end below where it began
            self._optuna.enqueue_trial(space.own)

    @property
    def trials(self) -> list[Trial]:
        return [self.finished[number] for number in sorted(self.finished)]

    def next_to_train(self) -> Proposal | None:
        """Replay what the records allow. None means wait for a running trial, or that the study is closed."""
        while proposal := self._propose():
            if self._replay(proposal):
                continue
            self.closed = proposal.number > 0 and time.monotonic() > self._deadline
            return None if self.closed else proposal
        return None

    def goes_on(self, proposal: Proposal, rung: Rung, replayed: bool = False) -> bool:
        """Judge a trial at a rung. If it stops there, it is finished."""
        trial = self.race.trial_at(proposal.number, proposal.parameters, rung)
        if not rung.error and rung.fits < proposal.rungs[-1]:
            rival = proposal.rival
            assert rival and rival.race_score is not None
            verdict = racing.judge(
                self.race.schedule, self.race.metric, rung.predictions, self.reached[rival.number].predictions
            )
            if not verdict.behind:
                return True
            trial = replace(trial, estimate=rival.race_score + verdict.difference)
        self._keep(trial, rung)
        self.on_finish(trial, replayed)
        return False

    def run_in_turn(self) -> None:
        """One trial after another, in this process."""
        while proposal := self.next_to_train():
            for fits in proposal.rungs:
                (rung,) = self.race.run([proposal.parameters], fits)
                if not self.goes_on(proposal, rung):
                    break

    def run_finals(self, advance: Callable[[int], None]) -> None:
        """Give the best trials every seed."""
        schedule, metric = self.race.schedule, self.race.metric
        ranking = ranked(self.trials, metric, "race_score")
        if schedule.semi_final_fits > schedule.rungs[-1]:
            # A leader's lucky seeds stop good trials too, so stopped ones get this second chance.
            hopefuls, places = ranked(self.trials, metric, "estimate"), racing.semi_final_places(len(self.trials))
            promoted = self._promote(hopefuls, places, schedule.semi_final_fits, advance)
            ranking = sorted(promoted, key=lambda trial: -metric.sign * float(np.mean(trial.seed_scores)))
        self._promote(ranking, racing.FINALISTS, schedule.all_fits, advance)

    def _promote(self, ranking: list[Trial], places: int, fits: int, advance: Callable[[int], None]) -> list[Trial]:
        """Train the first of `ranking` further, all at once. One that fails gives its place to the next."""
        waiting, promoted = racing.without_repeats(ranking), list[Trial]()
        while waiting and (free := places - len(promoted)):
            chosen, waiting = waiting[:free], waiting[free:]
            for trial, rung in zip(chosen, self.race.run([trial.parameters for trial in chosen], fits)):
                self._keep(after := self.race.trial_at(trial.number, trial.parameters, rung), rung)
                promoted += [] if rung.error else [after]
            advance(len(chosen))
        return promoted

    def _keep(self, trial: Trial, rung: Rung) -> None:
        self.finished[trial.number], self.reached[trial.number] = trial, rung

    def _replay(self, proposal: Proposal) -> bool:
        """Whether the trial could be finished without training."""
        try:
            self.race.spec(proposal.parameters)
        except UserError as error:  # values that are valid alone, but not together
            return not self.goes_on(proposal, Rung(0, str(error)), replayed=True)
        for fits in proposal.rungs:
            if (rung := self.race.replay(proposal.parameters, fits)) is None:
                return False
            if not self.goes_on(proposal, rung, replayed=True):
                break
        return True

    def _propose(self) -> Proposal | None:
        number = len(self._asked)
        self.closed = self.closed or number >= self.budget.trials
        known = max(min(number, 1), number - self.budget.concurrency)  # all wait for the first, to have a rival
        busy = number - len(self.finished) >= self.budget.concurrency
        if self.closed or busy or any(earlier not in self.finished for earlier in range(self._told, known)):
            return None
        for earlier in range(self._told, known):
            self._tell(self.finished[earlier])
        self._told = known
        self._asked.append(self._ask())
        leaders = ranked([self.finished[earlier] for earlier in range(known)], self.race.metric, "race_score")
        rungs = self.race.schedule.rungs
        return Proposal(
            number, self._asked[-1].params, leaders[0] if leaders else None, rungs if leaders else rungs[-1:]
        )

    def _ask(self) -> optuna.Trial:
        """In a small space TPE returns to its favourites, which would teach it nothing."""
        for _ in range(PROPOSALS):
            proposed = self._optuna.ask(self.space.distributions)
            if all(proposed.params != earlier.params for earlier in self._asked):
                return proposed
            self._optuna.tell(proposed, state=TrialState.FAIL)
        return self._optuna.ask(self.space.distributions)

    def _tell(self, trial: Trial) -> None:
        asked, sign = self._asked[trial.number], self.race.metric.sign
        if trial.race_score is not None:
            self._optuna.tell(asked, sign * trial.race_score)
            return
        # TPE ranks pruned trials below all complete ones, then by how far they got, then by this value.
        # A failed trial is told as the worst of them: as FAIL it would be ignored, and proposed again.
        if trial.estimate is not None:
            asked.report(sign * trial.estimate, trial.fits)
        self._optuna.tell(asked, state=TrialState.PRUNED)
