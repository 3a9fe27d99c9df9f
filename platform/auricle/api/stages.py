"""The stages after `Request.resolve`. Each is a call from one typed value to the next:

load -> settle -> extract -> split -> fit (or search) -> `controls` -> `storing.score` -> publish
"""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from auricle import console, processor
from auricle.api.request import DEMO, Request
from auricle.corpus.columns import covariates
from auricle.corpus.copies import sound_keys
from auricle.corpus.corpus import Corpus
from auricle.corpus.decoder import Decoder
from auricle.corpus.labels import known_class
from auricle.corpus.loading import load_corpus
from auricle.corpus.locate import as_shown, bare, base_name, suffix
from auricle.corpus.media import AUDIO_SUFFIXES, Recording, Unreadable, describe
from auricle.corpus.overlaps import refuse_overlap
from auricle.corpus.shuffling import shuffled
from auricle.corpus.subjects import ask_for_subject, subject_candidates
from auricle.corpus.values import natural
from auricle.errors import OutOfTime, UserError, bullets
from auricle.evaluation.coverage import class_gaps
from auricle.evaluation.dataset import Dataset, assemble, identifying_input, unit_numbers
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import MAX_FITS, Fold, fold_seeds
from auricle.evaluation.record import NO_SUBJECTS, Kind
from auricle.evaluation.runs import Run
from auricle.evaluation.splits import Split, Splitter
from auricle.evaluation.subgroups import subgroups
from auricle.execution.choice import choose_executor
from auricle.execution.executor import Executor
from auricle.execution.fitter import Fitter, Wanted, fit_together
from auricle.experiment.config import Experiment
from auricle.features.extraction import Extracted, ExtractionPlan, plan_extraction, with_guessed_seconds
from auricle.features.spec import FeatureSpec
from auricle.features.store import FeatureStore, clip_keys
from auricle.models import Auto
from auricle.models.baselines.classical import Columns
from auricle.reporting.tracking import Tracker
from auricle.storage.files import Spread
from auricle.storage.keys import fingerprint
from auricle.storage.stamps import stamps
from auricle.storage.workspace import Workspace

DEFAULT_SEEDS = 3


def refusing_auto(experiment: Experiment) -> Experiment:
    if isinstance(experiment.model, Auto):
        raise UserError("The model auto is a search. Use `auricle sweep --model auto`, or take --model probe.")
    return experiment


def load(request: Request, experiment: Experiment) -> Corpus:
    spread = spread_for(request, experiment)
    corpus = for_experiment(load_corpus(experiment.data, request.frames, spread), experiment)
    return in_canonical_order(hashed(corpus, experiment, spread))


def load_as_listed(request: Request, experiment: Experiment) -> Corpus:
    """It starts no Ray."""
    return for_experiment(load_corpus(experiment.data, request.frames), experiment)


def spread_for(request: Request, experiment: Experiment) -> Spread | None:
    return _spread_of(choose_executor(experiment.compute, request.workspace))


def _spread_of(executor: Executor) -> Spread | None:
    """Without workers, files are best read by this process's own threads and decoders."""
    return executor.spread if executor.uses_ray else None


def hashed(corpus: Corpus, experiment: Experiment, spread: Spread | None = None) -> Corpus:
    """With the digest of each recording's file, and of each array that an input reads from beside it."""
    read = [spec.encoder.source(one) for spec in experiment.inputs.values() for one in corpus.recordings]
    return corpus.hashed([*corpus.recordings, *read], spread)


def for_experiment(corpus: Corpus, experiment: Experiment) -> Corpus:
    return _with_arrays(_with_positive(corpus, experiment), experiment)


def _with_positive(corpus: Corpus, experiment: Experiment) -> Corpus:
    if (given := experiment.scoring.positive) is None:
        return corpus
    if not experiment.model.task(corpus.task).classes:
        raise UserError(f"--positive names the class {given!r}, but this run predicts no classes. Leave it out.")
    return replace(
        corpus, task=replace(corpus.task, positive=known_class(given, list(corpus.task.classes), "--positive"))
    )


def _with_arrays(corpus: Corpus, experiment: Experiment) -> Corpus:
    """The recordings that have every array which an input reads from beside them."""
    causes = {}
    for spec in experiment.inputs.values():
        read = enumerate(map(spec.encoder.source, corpus.recordings))
        beside = {row: one.path for row, one in read if one.path != corpus.recordings[row].path}
        present = stamps(beside.values())
        for row, path in beside.items():
            if path not in present:
                causes[row] = f"it has no {as_shown(base_name(path))} beside it"
    if causes and not experiment.data.skip_bad:
        named = bullets(f"{name}: {cause}" for name, cause in corpus.listed(causes))
        raise UserError(f"{len(causes)} recordings lack their embeddings:{named}Add them, or give --skip-bad.")
    return corpus.without(causes)


def in_canonical_order(corpus: Corpus) -> Corpus:
    """By subject and content, so that neither the order of a table's rows nor its files' names change a result."""
    corpus = corpus.hashed(corpus.recordings)
    content, blank = corpus.digests, [""] * len(corpus)
    subjects, splits, folds = (
        blank if column is None else column for column in (corpus.subjects, corpus.splits, corpus.folds)
    )
    rank = {subject: at for at, subject in enumerate(sorted(set(subjects), key=lambda name: (natural(name), name)))}
    return corpus.sorted_by(
        [
            (rank[subject], content[one.path], one.start, one.end or math.inf, side, fold, one.path)
            for one, subject, side, fold in zip(corpus.recordings, subjects, splits, folds)
        ]
    )


def settle(experiment: Experiment, corpus: Corpus) -> Experiment:
    """Fill in what the corpus decides, and refuse what can't work, before any feature is computed."""
    experiment = settle_protocol(experiment, corpus)
    if question := subject_question(experiment, corpus):
        raise UserError(question)
    clips = np.array(clip_keys(sources(experiment, corpus), corpus.digests), object)
    key = _split_key(experiment, clips)
    folds = corpus.handed_on[key] = corpus.handed_on.get(key) or _made_split(corpus, clips, experiment)
    for gap in folds.notes:
        console.say(f"Note: {gap}")
    check_scoring(experiment, folds.splitter, folds.folds)
    return settle_inputs(settle_model(experiment, folds.splitter, folds.folds), corpus)


def check_scoring(experiment: Experiment, splitter: Splitter, folds: list[Fold]) -> None:
    corpus, scoring = splitter.corpus, experiment.scoring
    if scoring.point and scoring.positive is None:
        raise UserError(f"An operating point of {scoring.point} is for one class. Name it with --positive CLASS.")
    if scoring.level == "subject" and corpus.subjects is None:
        raise UserError("--level subject needs subjects. Name their column with --subject.")
    if scoring.level == "subject" and not corpus.subjects_have_one_label():
        raise UserError(
            "--level subject needs one label a subject, but some have recordings of different classes. "
            "Use --level recording; its intervals and tests still go by subject."
        )
    tested = np.concatenate([fold.test for fold in folds])
    for given in scoring.by:
        subgroups(corpus, given, splitter.groups, scoring.level, tested)
    if (fits := scoring.permutations * len(folds) * (experiment.seeds or DEFAULT_SEEDS)) > MAX_FITS:
        raise UserError(
            f"The permutations need {fits:,} fits, past the limit of {MAX_FITS:,}. Lower --permutations or --seeds."
        )


def settle_model(experiment: Experiment, splitter: Splitter, folds: list[Fold]) -> Experiment:
    corpus, is_known = splitter.corpus, np.zeros(len(splitter.corpus), bool)
    for fold in folds:
        is_known[fold.train] = is_known[fold.validation] = True
    rows = np.flatnonzero(is_known)
    if experiment.scoring.level == "subject":
        rows = rows[np.unique(splitter.groups[rows], return_index=True)[1]]
    if not (task := experiment.model.task(corpus.task)).classes:
        return experiment
    return replace(experiment, model=experiment.model.settled(task, corpus.labels[rows]))


def sources(experiment: Experiment, corpus: Corpus) -> list[Recording]:
    """The files that tell recordings apart."""
    return list(map(identifying_input(experiment.inputs, corpus).encoder.source, corpus.recordings))


def subject_question(experiment: Experiment, corpus: Corpus) -> str | None:
    """What to ask before making folds without subjects, if anything in the corpus could be one."""
    is_answered = corpus.subjects is not None or experiment.data.subject is not None
    if is_answered or experiment.protocol.name in ("split", "folds"):
        return None
    return ask_for_subject(candidates) if (candidates := subject_candidates(corpus)) else None


def protocol_of(experiment: Experiment, corpus: Corpus) -> str:
    """Its name, once the corpus's own split or folds are known to be fit for it."""
    name = experiment.protocol.resolved(corpus)
    if (sides := experiment.protocol.given_sides(corpus)) is not None:
        refuse_overlap(corpus, sides, name.removesuffix("s"))
    return name


def settle_protocol(experiment: Experiment, corpus: Corpus) -> Experiment:
    task = experiment.model.task(corpus.task)
    if not task.outputs:
        raise UserError(
            f"The model {experiment.model.name} predicts classes. Name their column with --label, or take another."
            if corpus.task.rating
            else f"The model {experiment.model.name} predicts a number. Name its column with --rating."
        )
    if experiment.covariates:
        covariates(corpus, experiment.covariates)  # for its errors
    elif isinstance(experiment.model, Columns):
        raise UserError("The model columns learns from the table alone. Name its inputs, as in --covariates age,sex.")
    for metric in experiment.metrics:
        if not metric.applies_to(task):
            raise UserError(f"The metric {metric.name} takes {metric.takes}, which this model doesn't predict here.")
    return experiment.with_protocol(protocol_of(experiment, corpus))


def settle_inputs(experiment: Experiment, corpus: Corpus) -> Experiment:
    """With the weights found, and without a video input if no recording has a picture."""
    needs = experiment.model.needs()
    inputs = {
        name: replace(spec, encoder=spec.encoder.pinned())
        for name, spec in experiment.inputs.items()
        if not needs[name].optional or spec.encoder.modality != "video" or has_pictures(corpus)
    }
    return replace(experiment, inputs=inputs)


def has_pictures(corpus: Corpus) -> bool:
    with Decoder() as decoder:
        for recording in corpus.recordings:
            with suppress(Unreadable):  # extraction reports it
                may_have = suffix(recording.path) not in {*AUDIO_SUFFIXES, ".npy"}
                if may_have and decoder.call(describe, recording).has_video:
                    return True
    return False


def extract(corpus: Corpus, experiment: Experiment, executor: Executor, deadline: float = math.inf) -> Dataset:
    """Compute the features that the workspace lacks, unless it shows that they would end past the `deadline`."""
    extracted, copies = experiment.inputs_and_copies()
    inputs, plan = plan_features(corpus, extracted, executor)
    workspace, unreadable = executor.workspace, dict[str, str]()
    if plan.missing:
        if time.monotonic() > deadline:
            raise OutOfTime
        workspace.require_writable()
        # First, so that a cluster that is refused leaves nothing behind.
        batches = executor.extract(with_guessed_seconds(plan))
        for folder, spec in plan.specs.items():
            FeatureStore(workspace, folder).describe(spec)
        with console.progress("Features", len(plan.missing)) as advance:
            for batch in _in_time(batches, len(plan.missing), deadline):
                unreadable |= batch.unreadable
                advance(batch.recordings)
    dataset = assemble(corpus, inputs, plan.keys, unreadable, workspace, experiment.data.skip_bad, copies)
    return replace(dataset, computed=len(plan.missing))


def _in_time(batches: Iterator[Extracted], recordings: int, deadline: float) -> Iterator[Extracted]:
    """The pace is taken from the first batch on, since that one also waits for the encoder to load."""
    first, done = None, 0
    for batch in batches:
        yield batch
        now, done = time.monotonic(), done + batch.recordings
        since, before = first = first or (now, done)
        pace = (now - since) / (done - before) if done >= 3 * before else 0
        if done < recordings and now + pace * (recordings - done) > deadline:
            raise OutOfTime


def dataset_for_fits(corpus: Corpus, experiment: Experiment, executor: Executor) -> Dataset:
    """The features, with the covariates, the copies and any shuffle of the labels."""
    dataset = extract(corpus, experiment, executor)
    corpus, table = dataset.corpus, dataset.table
    if experiment.covariates:
        table = replace(table, covariates=covariates(corpus, experiment.covariates))
    if experiment.data.shuffle_labels is not None:
        corpus = shuffled(corpus, experiment.data.shuffle_labels, experiment.protocol.given_sides(corpus))
    sounds = sound_keys(sources(experiment, corpus), corpus.digests, _spread_of(executor))
    return replace(dataset, corpus=corpus, table=table, sounds=sounds)


def plan_features(
    corpus: Corpus, inputs: dict[str, FeatureSpec], executor: Executor
) -> tuple[dict[str, FeatureSpec], ExtractionPlan]:
    """`auto` becomes one precision for all nodes: that of the features already stored, or else the workers' own."""

    def planned(precision: str) -> tuple[dict[str, FeatureSpec], ExtractionPlan]:
        chosen = {name: spec.in_precision(precision) if name in undecided else spec for name, spec in inputs.items()}
        return chosen, plan_extraction(corpus.recordings, chosen.values(), executor.workspace, corpus.digests)

    undecided = {name for name, spec in inputs.items() if spec.encoder.precision == "auto"}
    if not undecided:
        return planned("float32")
    reduced, full = planned("bfloat16"), planned("float32")
    left_reduced, left_full = (sum(map(len, plan.missing.values())) for _, plan in (reduced, full))
    if left_reduced != left_full:
        return reduced if left_reduced < left_full else full
    has_bfloat16 = executor.has_bfloat16() if left_full else processor.has_bfloat16()
    return reduced if has_bfloat16 else full


def split(dataset: Dataset, experiment: Experiment) -> Split:
    """The folds of `settle` stand, unless recordings have since been left out, relabelled or found to be copies."""
    settled = dataset.corpus.handed_on.pop(_split_key(experiment, dataset.sounds), None)
    dataset.corpus.handed_on.clear()
    return settled or _made_split(dataset.corpus, dataset.sounds, experiment)


def _split_key(experiment: Experiment, clips: np.ndarray) -> str:
    return fingerprint(experiment.protocol.dump(), unit_numbers(None, clips))


def _made_split(corpus: Corpus, clips: np.ndarray, experiment: Experiment) -> Split:
    splitter = Splitter(corpus, clips, experiment.protocol)
    folds = splitter.folds()
    return Split(splitter, folds, tuple(class_gaps(corpus, folds, splitter.groups)))


def wanted(fitter: Fitter, experiment: Experiment, folds: Split) -> Wanted:
    """Every fold and seed."""
    return Wanted(
        fitter, experiment.fit_spec(fitter.dataset), fold_seeds(folds.folds, experiment.seeds or DEFAULT_SEEDS)
    )


def fit(fitter: Fitter, experiment: Experiment, folds: Split) -> Fitted:
    """Train those that have no record yet."""
    (fitted,) = fit_together([wanted(fitter, experiment, folds)], "Fits")
    return fitted


def notes(experiment: Experiment, dataset: Dataset, workspace: Workspace, folds: Split | None = None) -> list[str]:
    """What every result must say."""
    demo_folder = bare(workspace.path(f"{DEMO}/"))
    generated = ["The data are generated."] if str(experiment.data.path).startswith(demo_folder) else []
    encoders = [spec.encoder for spec in experiment.inputs.values()]
    random = sorted({encoder.name for encoder in encoders if getattr(encoder, "weights", "") == "random"})
    untrained = [f"The encoder {name} has random weights, not pretrained ones." for name in random]
    no_subjects = [NO_SUBJECTS] if folds and dataset.corpus.subjects is None else []
    of_folds = [*folds.splitter.notes, *folds.notes] if folds else []
    of_model = [*_unused_rating(experiment, dataset.corpus), *experiment.model.notes()]
    return [*no_subjects, *generated, *dataset.corpus.notes, *of_folds, *of_model, *untrained]


def _unused_rating(experiment: Experiment, corpus: Corpus) -> list[str]:
    could_learn_one = experiment.model.task(replace(corpus.task, rating=True)).rating
    if experiment.data.rating and corpus.task.rating and not could_learn_one:
        return [f"{experiment.model.name} learns the labels alone. For the rating, give --rating without --label."]
    names = [name for name in corpus.unused_columns() if name.lower() == "rating"]
    if not could_learn_one or experiment.data.rating or corpus.task.rating:
        return []
    return [f"The column {name!r} is not a target; --rating {name} makes it one." for name in names]


def run_start(experiment: Experiment, kind: Kind) -> str:
    return experiment.name or f"{experiment.model.name}-{kind}"


def publish(run: Run, experiment: Experiment) -> None:
    Tracker(run.workspace, experiment.tracking).publish(run)
