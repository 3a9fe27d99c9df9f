"""One search: Optuna's proposals and each trial's race, as a function of the fit records alone.

Trial n is proposed from, and raced against, the trials up to n - lag; the first few are raced against trial 0.
The sequence is then the same however trials are timed, so a rerun replays it from the records, and goes on where
they end.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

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
    deadline: float  # on the monotonic clock
    concurrency: int


@dataclass(frozen=True)
class Proposal:
    """A trial that is still in the race."""

    number: int
    parameters: Tree
    rungs: tuple[int, ...]  # those that it has yet to reach
    trained: bool = False  # by this command


class Study:
    def __init__(self, race: Race, space: Space, budget: Budget, on_finish: Callable[[Trial, bool], None]) -> None:
        """`on_finish` gets each trial as it leaves the race, and whether it was merely replayed."""
        self.race, self.space, self.budget, self.on_finish = race, space, budget, on_finish
        self.finished: dict[int, Trial] = {}
        self.reached: dict[int, Rung] = {}
        self._closed = False  # to new trials
        self._ready: deque[Proposal] = deque()
        self._ahead: list[tuple[Proposal, Rung]] = []  # at a rung before trial 0, their rival, has finished
        self._leaders: list[Trial | None] = [None]  # the best among the first 0, 1, 2, ... trials
        self._proposed: set[str] = set()
        self._asked: list[optuna.Trial] = []
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=race.experiment.search.sampler_seed, n_startup_trials=RANDOM_TRIALS)
        self._optuna = optuna.create_study(sampler=sampler, direction="maximize")
        self._optuna.enqueue_trial(space.first)
        if not space.own.items() <= space.first.items():  # so that a search doesn't end below where it began
            self._optuna.enqueue_trial(space.own)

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
        while not self._ready and (proposal := self._propose()):
            self._replay(proposal)
            if self._ready and proposal.number > 0 and time.monotonic() > self.budget.deadline:
                self._ready.clear()
                self._asked.pop()
                self._closed = True
        return replace(self._ready.popleft(), trained=True) if self._ready else None

    def put_back(self, proposal: Proposal) -> None:
        self._ready.appendleft(proposal)

    def report(self, proposal: Proposal, rung: Rung) -> Proposal | None:
        """Judge a trial at its rung, and give it back if it goes on. The caller then trains it, or puts it back."""
        trial = self.race.trial_at(proposal.number, proposal.parameters, rung)
        if rung.error or len(proposal.rungs) == 1:
            self._finish(trial, rung, proposal)
            return None
        if 0 not in self.finished:
            self._ahead.append((proposal, rung))
            return None
        if rival := self._rival(proposal.number):
            own, theirs = rung.predictions, self.reached[rival.number].predictions
            verdict = racing.judge(self.race.schedule, self.race.metric, own, theirs)
            if verdict.behind:
                assert rival.race_score is not None
                self._finish(replace(trial, estimate=rival.race_score + verdict.difference), rung, proposal)
                return None
        return replace(proposal, rungs=proposal.rungs[1:])

    def keep(self, trial: Trial, rung: Rung) -> None:
        self.finished[trial.number], self.reached[trial.number] = trial, rung

    def _finish(self, trial: Trial, rung: Rung, proposal: Proposal) -> None:
        self.keep(trial, rung)
        self.on_finish(trial, not proposal.trained)
        if trial.number == 0:
            for waiting, reached in self._ahead:
                if survivor := self.report(waiting, reached):
                    self._replay(survivor)

    def _replay(self, proposal: Proposal | None) -> None:
        """Take a trial as far as the records go. If it is still in the race then, it is ready to train."""
        while proposal:
            try:
                self.race.spec(proposal.parameters)
            except UserError as error:  # values that are valid alone, but not together
                self.report(proposal, Rung(0, str(error)))
                return
            if (rung := self.race.replay(proposal.parameters, proposal.rungs[0])) is None:
                self._ready.append(proposal)
                return
            proposal = self.report(proposal, rung)

    def _known_to(self, number: int) -> int:
        """How many trials this one is proposed from."""
        return max(0, number - self.budget.concurrency)

    def _rival(self, number: int) -> Trial | None:
        if known := self._known_to(number):
            return self._leaders[known]
        return self.finished[0] if self.finished[0].race_score is not None else None

    def _propose(self) -> Proposal | None:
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
        self._asked.append(self._ask())
        rungs = self.race.schedule.rungs
        has_rival = number > 0 and (not self._known_to(number) or self._leaders[-1])
        return Proposal(number, self._asked[-1].params, rungs if has_rival else rungs[-1:])

    def _ask(self) -> optuna.Trial:
        """In a small space TPE returns to its favourites, which would teach it nothing."""
        for _ in range(PROPOSALS):
            proposed = self._optuna.ask(self.space.distributions)
            if (values := repr(sorted(proposed.params.items()))) not in self._proposed:
                self._proposed.add(values)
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
