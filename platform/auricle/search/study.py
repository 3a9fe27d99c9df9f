"""One search: Optuna's proposals and each trial's race, as a function of the fit records alone.

Trial n is proposed from, and raced against, the trials up to n - lag; the first few are raced against the anchor, which
has the experiment's own settings. The sequence is then the same however trials are timed, so a rerun replays it from
the records, and goes on where they end.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import optuna
from optuna.trial import TrialState

from auricle.errors import OutOfTime, UserError
from auricle.search import racing
from auricle.search.race import Candidate, Candidates, Race, Rung
from auricle.search.racing import GLIMPSE, Trial, glimpse_epochs, ranked
from auricle.search.space import Space
from auricle.settings import Tree

RANDOM_TRIALS = 6
PROPOSALS = 20


@dataclass(frozen=True)
class Budget:
    trials: int
    deadline: float  # on the monotonic clock
    concurrency: int
    sampler_seed: int


@dataclass(frozen=True)
class Proposal:
    """A trial that is still in the race."""

    number: int
    parameters: Tree
    rungs: tuple[int, ...]  # those that it has yet to reach
    candidate: Candidate
    trained: bool = False  # by this command


class Study:
    def __init__(
        self, race: Race, space: Space, candidates: Candidates, budget: Budget, on_finish: Callable[[Trial, bool], None]
    ) -> None:
        """`on_finish` gets each trial as it leaves the race, and whether it was merely replayed."""
        self.race, self.space, self.budget, self.on_finish = race, space, budget, on_finish
        self.candidates = candidates
        self.anchor = int(space.starts_elsewhere and min(budget.trials, budget.concurrency) > 1)
        self.finished: dict[int, Trial] = {}
        self.reached: dict[int, Rung] = {}
        self._glimpses: dict[int, Rung] = {}
        self._closed = False  # to new trials
        self._ready: deque[Proposal] = deque()
        self._ahead: list[tuple[Proposal, Rung]] = []  # at a rung before the anchor, their rival, has finished
        self._leaders: list[Trial | None] = [None]  # the best among the first 0, 1, 2, ... trials
        self._proposed: set[str] = set()
        self._asked: list[optuna.Trial] = []
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=budget.sampler_seed, n_startup_trials=RANDOM_TRIALS)
        self._optuna = optuna.create_study(sampler=sampler, direction="maximize")
        for start in space.starts():
            self._optuna.enqueue_trial(start)

    @property
    def trials(self) -> list[Trial]:
        return [self.finished[number] for number in sorted(self.finished)]

    @property
    def is_over(self) -> bool:
        """As of the last `take`."""
        return self._closed and len(self.finished) == len(self._asked)

    def take(self) -> Proposal | None:
        """A trial to bring to its next rung and `report`, after replaying what the records allow.

        None means wait for a running trial, or that the study is over.
        """
        while not self._ready and (parameters := self._propose()) is not None:
            number = len(self._asked) - 1
            try:
                self._enter(number, parameters, math.inf if number <= self.anchor else self.budget.deadline)
            except OutOfTime:
                self._asked.pop()
                self._closed = True
        return replace(self._ready.popleft(), trained=True) if self._ready else None

    def _enter(self, number: int, parameters: Tree, deadline: float) -> None:
        try:
            candidate = self.candidates(parameters, deadline)
        except UserError as error:  # values that are valid alone, but not together, or features that can't be had
            rung = Rung(0, str(error))
            self._finish(self.race.trial_at(number, parameters, rung), rung, replayed=True)
            return
        schedule = self.race.schedule
        has_rival = number != self.anchor and (self._known_to(number) <= self.anchor or self._leaders[-1])
        glimpse = (GLIMPSE,) if schedule.glimpses and glimpse_epochs(candidate.spec) else ()
        self._replay(Proposal(number, parameters, glimpse + schedule.rungs[0 if has_rival else -1 :], candidate))
        if self._ready and time.monotonic() > deadline:
            self._ready.clear()
            raise OutOfTime

    def put_back(self, proposal: Proposal) -> None:
        self._ready.appendleft(proposal)

    def report(self, proposal: Proposal, rung: Rung) -> Proposal | None:
        """Judge a trial at its rung, and give it back if it goes on. The caller then trains it, or puts it back."""
        trial = self.race.trial_at(proposal.number, proposal.parameters, rung)
        if rung.error or len(proposal.rungs) == 1:
            self._finish(trial, rung, not proposal.trained)
            return None
        if is_glimpse := proposal.rungs[0] == GLIMPSE:
            self._glimpses[proposal.number] = rung
        if proposal.number != self.anchor and self.anchor not in self.finished:
            self._ahead.append((proposal, rung))
            return None
        rival, rungs = self._rival(proposal.number), self._glimpses if is_glimpse else self.reached
        if rival and rival.number in rungs:
            theirs = rungs[rival.number].predictions
            verdict = racing.judge(self.race.schedule, self.race.metric, rung.predictions, theirs, is_glimpse)
            # No trial can beat a perfect score, so a network needn't go on to try.
            is_unbeatable = is_glimpse and rival.race_score == 1 and self.race.metric.is_at_most_one
            if verdict.behind or is_unbeatable:
                assert rival.race_score is not None
                gap = min(0.0, verdict.difference) if is_unbeatable else verdict.difference
                self._finish(replace(trial, estimate=rival.race_score + gap), rung, not proposal.trained)
                return None
        return replace(proposal, rungs=proposal.rungs[1:])

    def keep(self, trial: Trial, rung: Rung) -> None:
        self.finished[trial.number] = replace(trial, is_anchor=trial.number == self.anchor)
        self.reached[trial.number] = rung

    def _finish(self, trial: Trial, rung: Rung, replayed: bool) -> None:
        self.keep(trial, rung)
        self.on_finish(self.finished[trial.number], replayed)
        if trial.number == self.anchor:
            for waiting, reached in self._ahead:
                if survivor := self.report(waiting, reached):
                    self._replay(survivor)

    def _replay(self, proposal: Proposal | None) -> None:
        """Take a trial as far as the records go. If it is still in the race then, it is ready to train."""
        while proposal:
            if (rung := self.race.replay(proposal.candidate, proposal.rungs[0])) is None:
                self._ready.append(proposal)
                return
            proposal = self.report(proposal, rung)

    def _known_to(self, number: int) -> int:
        """How many trials this one is proposed from."""
        return max(0, number - self.budget.concurrency)

    def _rival(self, number: int) -> Trial | None:
        if (known := self._known_to(number)) > self.anchor:
            return self._leaders[known]
        anchor = self.finished.get(self.anchor)
        return anchor if anchor and anchor.race_score is not None else None

    def _propose(self) -> Tree | None:
        number = len(self._asked)
        self._closed = self._closed or number >= self.budget.trials
        untold = range(len(self._leaders) - 1, self._known_to(number))
        busy = number - len(self.finished) >= self.budget.concurrency
        if self._closed or busy or any(earlier not in self.finished for earlier in untold):
            return None
        for trial in (self.finished[earlier] for earlier in untold):
            self._tell(trial)
            best = ranked([trial, *filter(None, self._leaders[-1:])], self.race.metric, "race_score")
            self._leaders.append(best[0] if best else None)
        asked, parameters = self._ask()
        self._asked.append(asked)
        return parameters

    def _ask(self) -> tuple[optuna.Trial, Tree]:
        """In a small space TPE returns to its favourites, which would teach it nothing."""
        for _ in range(PROPOSALS):
            parameters = self.space.suggest(proposed := self._optuna.ask())
            if (values := repr(sorted(parameters.items()))) not in self._proposed:
                self._proposed.add(values)
                return proposed, parameters
            self._optuna.tell(proposed, state=TrialState.FAIL)
        return (proposed := self._optuna.ask()), self.space.suggest(proposed)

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
