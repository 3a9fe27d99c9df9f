"""A search that ends with an ensemble. Each fold's members are chosen without that fold's test subjects."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from auricle import console
from auricle.errors import RunFailed, UserError
from auricle.evaluation import calibration
from auricle.evaluation.calibration import Block
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import Fold, fold_seeds
from auricle.evaluation.predictions import CHECKPOINTS, Predictions
from auricle.evaluation.record import EnsembleRecord
from auricle.execution.fitter import Wanted, fit_together
from auricle.search import blending
from auricle.search.correction import completed
from auricle.search.racing import ranked, without_repeats
from auricle.search.selection import Search, Selection
from auricle.search.study import Study
from auricle.settings import Tree
from auricle.storage.keys import fingerprint
from auricle.training.probes import EXPLAINED
from auricle.training.spec import FitResult

MEMBER_SEEDS = 3
VIEWS_AT_ONCE = 8
ENOUGH_ROWS, ENOUGH_UNITS = 100, 3  # to judge trials by


class View(NamedTuple):
    """A probe of some of an encoder's layers and statistics."""

    parameters: Tree
    is_joint: bool  # or else of one layer and one statistic


class Member(NamedTuple):
    parameters: Tree
    weight: float


Members = list[Member]


@dataclass(frozen=True)
class Ensembler:
    search: Search
    views: Sequence[View] = ()  # the first is the default. Without any, the trials alone make the ensemble.

    def select(self, on_trial: Callable[[Tree], object]) -> Selection:
        started, views = time.monotonic(), self._views_in_time() if self.views else ()
        # The views are probed once more, on the folds that judge the trials.
        deadline = self.search.deadline - (time.monotonic() - started)
        return Ensembler(replace(self.search, deadline=deadline), views)._select(on_trial)

    def _views_in_time(self) -> Sequence[View]:
        """Probe them a few at a time. The default is never left out."""
        search, done = self.search, 0
        with console.progress("Views", len(self.views)) as advance:
            while done < len(self.views) and (not done or time.monotonic() < search.deadline):
                views = self.views[done : done + (VIEWS_AT_ONCE if done else 1)]
                fit_together(self._wanted(views, search.split.folds))
                done += len(views)
                advance(len(views))
        return self.views[:done]

    def _wanted(self, views: Sequence[View], folds: list[Fold]) -> list[Wanted]:
        search, places = self.search, fold_seeds(folds, 1)
        return [search.candidates(view.parameters, math.inf).wanted(search.fitter, places) for view in views]

    def _select(self, on_trial: Callable[[Tree], object]) -> Selection:
        search, folds = self.search, self.search.split.folds
        blocks = {block.folds[0].name: block for block in self._blocks()}
        studies = search.studies({name: block.inner for name, block in blocks.items()}, on_trial) if blocks else {}
        trials = {
            fold.name: members
            for block, members in zip(blocks.values(), self._trials(list(studies.values()), list(blocks.values())))
            for fold in block.folds
        }
        members = [_joined(own, trials.get(fold.name, [])) for fold, own in zip(folds, self._probes(folds))]
        record = search.record("ensemble", None, studies)
        record["ensemble"] = _record(folds, members, len(self.views), self._seeds)
        fitted = self._fitted(folds, members, self._seeds)
        return Selection(search.experiment, search.fitter, fitted, record, partial(self._inner_fits, trials))

    @property
    def _seeds(self) -> int:
        return self.search.experiment.seeds or MEMBER_SEEDS

    def _blocks(self) -> list[Block]:
        """Folds that share a search, with as few of their inner folds as give enough rows."""
        search = self.search
        if self.views and (time.monotonic() > search.deadline or not search.space.dimensions):
            return []
        found = calibration.blocks(search.split.splitter, search.split.folds)
        if all(block.inner for block in found):
            return [replace(block, inner=_enough(block.inner, search.fitter.dataset.units)) for block in found]
        if self.views:
            return []
        raise UserError(
            f"An ensemble is chosen on the {search.split.splitter.unit} outside each test fold, and needs "
            f"{calibration.FEWEST_UNITS} of them. Add some, or leave out --ensemble."
        )

    def _probes(self, folds: list[Fold]) -> list[Members]:
        """For each fold, the views that its own training subjects speak for."""
        if not self.views:
            return [[] for _ in folds]
        search, each = self.search, fit_together(self._wanted(self.views, folds))
        explained = np.array([[result.details[EXPLAINED][0] for result in fitted.results] for fitted in each])
        is_joint, members = np.array([view.is_joint for view in self.views]), []
        for fold, own in zip(folds, explained.T):
            units = len(np.unique(search.fitter.dataset.units[np.r_[fold.train, fold.validation]]))
            weights = blending.view_weights(own, is_joint, 0, units)
            members.append([Member(view.parameters, w) for view, w in zip(self.views, weights.tolist()) if w])
        return members

    def _trials(self, studies: list[Study], blocks: list[Block]) -> list[Members]:
        """For each block, its best trials. Their weights add up to the share that they have earned."""
        inner = [fold for block in blocks for fold in block.inner]
        probes, chosen = iter(self._probes(inner) if inner else ()), []
        for study, block in zip(studies, blocks):
            own_probes = [next(probes) for _ in block.inner]
            ranking = without_repeats(ranked(study.trials, self.search.metric, "score"))
            if not ranking and not self.views:
                raise RunFailed(f"Every trial failed. The first: {study.trials[0].error}")
            predictions = [_in_order(study, trial.number) for trial in ranking[: blending.MOST_TRIALS]]
            best, share = blending.best_together(predictions) if ranking else [], 1.0
            if best and self.views:
                default = self._fitted(block.inner, own_probes, 1).predictions(self.search.level)
                rival = blending.blended([predictions[at] for at in best], [1] * len(best))
                share = blending.earned_share(default, rival, self.search.metric)
            chosen.append([Member(ranking[at].parameters, share / len(best)) for at in best if share])
        return chosen

    def _inner_fits(self, trials: dict[str, Members], blocks: list[Block]) -> list[Fitted]:
        """The ensemble on the folds that calibrate it."""
        folds = [fold for block in blocks for fold in block.inner]
        earned = [trials.get(block.folds[0].name, []) for block in blocks for _ in block.inner]
        members = list(map(_joined, self._probes(folds), earned))
        return self._fitted(folds, members, 1).parts([len(block.inner) for block in blocks])

    def _fitted(self, folds: list[Fold], members: list[Members], seeds: int) -> Fitted:
        """One result for each fold, from the records of its members and their seeds."""
        search, uses = self.search, defaultdict(list)
        for at, own in enumerate(members):
            for member in own:
                uses[repr(member.parameters)].append((at, member))
        wanted = []
        for used in uses.values():
            candidate = search.candidates(used[0][1].parameters, math.inf)
            own_seeds = 1 if candidate.spec.model.learner == "probe" else seeds
            wanted.append(candidate.wanted(search.fitter, fold_seeds([folds[at] for at, _ in used], own_seeds)))
        each = [one.without_coarse().on_chunks_of(search.fitter.dataset) for one in fit_together(wanted)]
        parts: list[list[tuple[FitResult, np.ndarray, float]]] = [[] for _ in folds]
        for fitted, used in zip(each, uses.values()):
            count = len(fitted.results) // len(used)
            for result, (at, member) in zip(fitted.results, used * count):
                parts[at].append((result, result.scores[CHECKPOINTS.index(fitted.checkpoint)], member.weight / count))
        results = []
        for own_parts in parts:
            sources, scores, weights = zip(*own_parts)
            mean = blending.blend(each[0].task, np.stack(scores), np.array(weights))
            key, curves = fingerprint([one.key for one in sources], weights), np.zeros((3, 0), np.float32)
            results.append(
                FitResult(key, sources[0].fold, 0, np.stack([mean, mean]), curves, {}, 0, 0, sources[0].provenance)
            )
        return replace(each[0], places=fold_seeds(folds, 1), results=results)


def _enough(folds: list[Fold], units: np.ndarray) -> list[Fold]:
    for count in range(1, len(folds)):
        rows = np.concatenate([fold.test for fold in folds[:count]])
        if len(rows) >= ENOUGH_ROWS and len(np.unique(units[rows])) >= ENOUGH_UNITS:
            return folds[:count]
    return folds


def _in_order(study: Study, number: int) -> Predictions:
    """A complete trial's predictions on its inner folds, by their rows in the corpus."""
    (pooled,) = completed([study.reached[number].predictions], study.race.schedule.folds)
    return pooled.take(np.argsort(pooled.rows, kind="stable"))


def _joined(probes: Members, trials: Members) -> Members:
    """The probes share what the trials leave."""
    left = round(1 - sum(member.weight for member in trials), 9)
    return [*(Member(member.parameters, left * member.weight) for member in probes if left), *trials]


def _record(folds: list[Fold], members: list[Members], views: int, seeds: int) -> EnsembleRecord:
    found: dict[str, Tree] = {}
    for fold, own in zip(folds, members):
        for parameters, weight in own:
            entry = found.setdefault(repr(parameters), {"parameters": parameters, "weight": 0.0, "folds": {}})
            entry["weight"] += weight / len(folds)
            entry["folds"][fold.name] = weight
    return EnsembleRecord(members=sorted(found.values(), key=lambda entry: -entry["weight"]), views=views, seeds=seeds)
