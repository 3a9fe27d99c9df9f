"""The open trials of some studies, handed out in batches to whatever trains them."""

from collections import deque
from typing import NamedTuple

from auricle.search.race import Rung, Step, run_rungs
from auricle.search.study import Proposal, Study


class Entry(NamedTuple):
    study: int
    proposal: Proposal


class OpenTrials:
    def __init__(self, studies: list[Study], at_once: int) -> None:
        """`at_once` trials, of all studies together, keep the workers busy."""
        self.studies, self.at_once = studies, at_once
        self._turns = deque(range(len(studies)))

    @property
    def is_over(self) -> bool:
        return all(study.is_over for study in self.studies)

    def take(self, most: int) -> list[Entry]:
        """The studies take turns, so that under a time limit each gets its share."""
        batch: list[Entry] = []
        passed = 0
        while len(batch) < most and passed < len(self._turns):
            turn = self._turns[0]
            self._turns.rotate(-1)
            if proposal := self.studies[turn].take():
                batch.append(Entry(turn, proposal))
            passed = 0 if proposal else passed + 1
        return batch

    def report(self, batch: list[Entry], rungs: list[Rung]) -> list[Entry]:
        """Those that go on."""
        judged = [(at, self.studies[at].report(proposal, rung)) for (at, proposal), rung in zip(batch, rungs)]
        return [Entry(at, proposal) for at, proposal in judged if proposal]

    def put_back(self, batch: list[Entry]) -> None:
        for at, proposal in reversed(batch):
            self.studies[at].put_back(proposal)

    def run_here(self, most: int) -> None:
        """Without Tune: one batch after another, from this process."""
        while batch := self.take(most):
            steps = [
                Step(self.studies[at].race, one.candidate.dataset, one.candidate.spec, one.rungs[0])
                for at, one in batch
            ]
            self.put_back(self.report(batch, run_rungs(steps)))
