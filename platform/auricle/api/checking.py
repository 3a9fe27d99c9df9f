"""Auditing a corpus, and stating what a run on it would cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from auricle import cards, console
from auricle.api import controls, stages
from auricle.api.request import Input, Location, Request, command
from auricle.api.results import Audit
from auricle.corpus import audit
from auricle.corpus.copies import sound_keys
from auricle.corpus.corpus import Corpus
from auricle.corpus.decoder import in_decoders
from auricle.corpus.likeness import SILENT_PEAK
from auricle.corpus.loading import unlisted_recordings
from auricle.corpus.media import Unreadable, describe
from auricle.errors import UserError
from auricle.evaluation.confounds import candidates, confounds
from auricle.evaluation.coverage import class_gaps
from auricle.evaluation.folds import Fold, fold_seeds
from auricle.evaluation.splits import Split, Splitter
from auricle.execution.cost import estimate_cost, torch_import_seconds
from auricle.execution.fitter import Fitter
from auricle.execution.local import LocalExecutor
from auricle.experiment.config import Experiment
from auricle.settings import Tree
from auricle.storage.workspace import Workspace
from auricle.training.spec import FitSpec

CONFOUND_FOLDS = 5


@command
def check(
    source: Input,
    *,
    level: str | None = None,
    positive: str | int | None = None,
    operating_point: str | None = None,
    by: str | Sequence[str] | None = None,
    covariates: str | Sequence[str] | None = None,
    permutations: int | None = None,
    repeats: int | None = None,
    label: str | list[str] | None = None,
    subject: str | None = None,
    rating: str | None = None,
    data: Input | None = None,
    pattern: str | None = None,
    join: Input | Sequence[Input] | None = None,
    test: Input | None = None,
    where: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    model: object = None,
    protocol: str | None = None,
    seeds: int | None = None,
    encoder: str | None = None,
    weights: Location | None = None,
    preset: str | None = None,
    set: Mapping[str, Any] | None = None,
    skip_bad: bool = False,
    skip_unlabelled: bool = False,
    skip_duplicates: bool = False,
    name: str | None = None,
    plugin: Location | Sequence[Location] = (),
    workspace: Location | None = None,
    local: bool = False,
    address: str | None = None,
    tracking: str | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Audit:
    """Find what would spoil a result, without training anything that is kept. It starts no Ray."""
    request = Request.read(locals() | {"skip_bad": True})
    experiment = request.resolve(*(variant.set for variant in request.source.variants[:1]))
    listed = stages.load_as_listed(request, experiment)
    experiment = stages.settle_protocol(experiment, listed)
    heard, causes = _listen(listed, experiment)
    corpus = stages.in_canonical_order(stages.hashed(listed.without(causes), experiment))
    assert corpus.positions is not None
    sounds = list(np.array(list(heard.values()))[corpus.positions]) if heard else []
    files = sound_keys(stages.sources(experiment, corpus), corpus.digests)
    splitter = Splitter(corpus, files, experiment.protocol)
    folds, estimate, problems = _plan(experiment, splitter, sounds, request.workspace)
    names = list(map(str, listed.recordings))
    return Audit(
        recordings=len(corpus),
        subjects=None if corpus.subjects is None else len(np.unique(corpus.subjects)),
        seconds=sum(one.seconds for one in sounds),
        unreadable=[{"file": file, "cause": cause} for file, cause in corpus.left_out],
        unlisted=list(unlisted_recordings(listed).values()),
        silent=[names[row] for row, one in heard.items() if one.peak < SILENT_PEAK],
        clipped=[names[row] for row, one in heard.items() if one.clipped > audit.CLIPPED_SHARE],
        duplicates=_duplicates(corpus, audit.duplicates(corpus.recordings, files, sounds)),
        classes=_class_counts(corpus, np.arange(len(corpus))),
        protocol=experiment.protocol.name,
        folds=[_fold(corpus, fold) for fold in folds],
        confounds=_confounds(experiment, splitter, sounds),
        estimate=estimate,
        notes=[*problems, *listed.notes, *splitter.notes],
    )


def _listen(corpus: Corpus, experiment: Experiment) -> tuple[dict[int, audit.Heard], dict[int, str]]:
    """What each recording holds, or why it can't be read. Embeddings and silent films have no sound to audit."""
    encoders = [spec.encoder for spec in experiment.inputs.values()]
    heard, causes = dict[int, audit.Heard](), dict[int, str]()
    if not any(encoder.modality == "audio" and encoder.name != "precomputed" for encoder in encoders):
        return heard, causes
    with console.progress("Listening", len(corpus)) as advance:
        for row, result in enumerate(in_decoders(audit.listen, [(one,) for one in corpus.recordings])):
            if isinstance(result, Unreadable):
                causes[row] = str(result)
            else:
                heard[row] = result
            advance(1)
    return heard, causes


def _plan(
    experiment: Experiment, splitter: Splitter, sounds: list[audit.Heard], workspace: Workspace
) -> tuple[list[Fold], Tree | None, list[str]]:
    """The folds and their cost, or what stands in the way. Neither may cost the user the rest of the audit."""
    if question := stages.subject_question(experiment, splitter.corpus):
        return [], None, [question]
    try:
        folds = splitter.folds()
    except UserError as error:
        return [], None, [str(error)]
    try:
        gaps = class_gaps(splitter.corpus, folds, splitter.groups)
        stages.check_scoring(experiment, splitter, folds)
        inner = sum(len(block.inner) for block in controls.plan_calibration(experiment, Split(splitter, folds)))
    except UserError as error:
        return folds, None, [str(error)]
    try:
        settled = stages.settle_model(experiment, splitter, folds)
        return folds, _estimate(settled, splitter.corpus, folds, inner, sounds, workspace), gaps
    except UserError as error:  # such as missing weights
        return folds, None, [*gaps, f"There is no estimate: {error}"]


def _class_counts(corpus: Corpus, rows: np.ndarray) -> dict[str, int]:
    return dict(zip(corpus.task.classes, corpus.labels[rows].sum(0).tolist()))


def _fold(corpus: Corpus, fold: Fold) -> Tree:
    sizes = {side: len(getattr(fold, side)) for side in ("train", "validation", "test")}
    untrained = [name for name, count in _class_counts(corpus, fold.train).items() if not count]
    return {
        "fold": fold.name,
        **sizes,
        "test_classes": _class_counts(corpus, fold.test),
        "untrained_classes": untrained,
    }


def _duplicates(corpus: Corpus, groups: list[list[int]]) -> list[Tree]:
    """In the order of the user's table."""
    listed = [np.array(rows)[corpus.as_listed(np.array(rows))] for rows in groups]
    return [_duplicate(corpus, listed[at]) for at in corpus.as_listed(np.array([rows[0] for rows in listed], int))]


def _duplicate(corpus: Corpus, rows: np.ndarray) -> Tree:
    columns = {"subjects": corpus.subjects, "splits": corpus.splits, "folds": corpus.folds, "labels": corpus.labels}
    across = [
        name for name, values in columns.items() if values is not None and (values[rows] != values[rows[0]]).any()
    ]
    return {"files": [str(corpus.recordings[row]) for row in rows], "across": across}


def _confounds(experiment: Experiment, splitter: Splitter, heard: list[audit.Heard]) -> list[Tree]:
    corpus = splitter.corpus
    count = min(CONFOUND_FOLDS, splitter.groups.max() + 1)
    if count < 3:
        return []
    fields = {"duration": "seconds", "sample rate": "sample_rate", "channels": "channels", "level": "level"}
    measured = {name: [getattr(one, field) for one in heard] for name, field in fields.items()}
    folds, task = splitter.kfold(np.arange(len(corpus)), count), experiment.model.task(corpus.task)
    return confounds(candidates(corpus, measured, sides=True), corpus, task, folds, splitter.groups)


def _estimate(
    experiment: Experiment,
    corpus: Corpus,
    folds: list[Fold],
    inner: int,
    sounds: list[audit.Heard],
    workspace: Workspace,
) -> Tree:
    """The `inner` fits and those of permutations are taken to be still to do."""
    torch_import_seconds()  # timed now, since planning the features may import torch
    described = sounds or in_decoders(describe, [(one,) for one in corpus.recordings])
    seconds = np.array([getattr(one, "seconds", 1.0) for one in described])
    experiment, here = stages.settle_inputs(experiment, corpus), LocalExecutor(experiment.compute, workspace)
    seeds = experiment.seeds or stages.DEFAULT_SEEDS
    planned, plan = stages.plan_features(corpus, experiment.inputs_and_copies()[0], here)
    inputs = {name: planned[name] for name in experiment.inputs}
    fits, stored = len(fold_seeds(folds, seeds)) * (1 + experiment.scoring.permutations) + inner, 0
    if not plan.missing:
        dataset = stages.dataset_for_fits(corpus, experiment, here)
        places = fold_seeds(stages.split(dataset, experiment).folds, seeds)
        stored = len(Fitter(dataset, here).stored(experiment.fit_spec(dataset), places))
    task = experiment.model.task(corpus.task)
    spec = FitSpec(experiment.model, experiment.training, inputs, {}, task, experiment.code, experiment.loss)
    with cards.given(here.card):
        local, copies = here.compute.local, len(experiment.augment.each_copy())
        cost = estimate_cost(corpus, seconds, spec, folds, fits - stored, sorted(plan.missing), local, copies)
    return {"fits": fits, "stored_fits": stored, **cost}
