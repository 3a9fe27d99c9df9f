"""A search's trials with their features, which are extracted when a trial first needs them."""

from dataclasses import replace

from auricle.api import stages
from auricle.corpus.task import Task
from auricle.errors import UserError
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.splits import Split
from auricle.execution.fitter import Fitter
from auricle.experiment.config import Experiment, changes_inputs
from auricle.experiment.layers import varied
from auricle.search.race import Candidate
from auricle.settings import Tree


class LazyCandidates:
    def __init__(self, given: Experiment, first: Experiment, fitter: Fitter, split: Split) -> None:
        """`first` is `given` with the features of the `fitter`, whose recordings and folds all trials share."""
        self.given, self.first, self.fitter, self.split = (
            given.with_protocol(str(first.protocol.name)),
            first,
            fitter,
            split,
        )
        self._datasets: dict[str, Dataset | UserError] = {}

    def __call__(self, parameters: Tree, deadline: float) -> Candidate:
        if not any(map(changes_inputs, parameters)):
            experiment, dataset = self.first.tried(parameters), self.fitter.dataset
            return Candidate(experiment, dataset, experiment.fit_spec(dataset))
        experiment = varied(self.given, parameters)
        if experiment.model.task(self.fitter.dataset.corpus.task).keep(rating=True) != self._task:
            raise UserError(f"The model {experiment.model.name} can't predict these targets.")
        dataset = self._dataset(experiment, deadline)
        experiment = replace(experiment, inputs=dataset.table.inputs)
        experiment = stages.settle_model(experiment, self.split.splitter, self.split.folds)
        return Candidate(experiment, dataset, experiment.fit_spec(dataset))

    @property
    def _task(self) -> Task:
        return self.first.model.task(self.fitter.dataset.corpus.task).keep(rating=True)

    def _dataset(self, experiment: Experiment, deadline: float) -> Dataset:
        key = repr([{name: spec.dump() for name, spec in experiment.inputs.items()}, experiment.augment])
        if key not in self._datasets:
            try:
                self._datasets[key] = self._extracted(experiment, deadline)
            except UserError as error:
                self._datasets[key] = error
        if isinstance(found := self._datasets[key], UserError):
            raise found
        return found

    def _extracted(self, experiment: Experiment, deadline: float) -> Dataset:
        shared = self.fitter.dataset
        corpus = stages.hashed(stages.for_experiment(shared.corpus, experiment), experiment)
        own = stages.extract(corpus, stages.settle_inputs(experiment, corpus), self.fitter.executor, deadline)
        if left_out := own.corpus.left_out[len(shared.corpus.left_out) :]:
            raise UserError("Its features leave out {}, which the first trial has: {}.".format(*left_out[0]))
        if experiment.scoring.level == "chunk" and not own.has_chunks_of(shared):
            raise UserError("Its chunks are not the first trial's, so they can't be compared. Use --level recording.")
        return replace(shared, table=replace(own.table, covariates=shared.table.covariates), stored=own.stored)
