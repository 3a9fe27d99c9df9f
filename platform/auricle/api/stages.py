"""The stages after `Request.resolve`. Each is a call from one typed value to the next:

load -> settle -> extract -> split -> fit (or search) -> score -> publish
"""

import math
import time
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np

from auricle import console, processor
from auricle.api.request import DEMO, Request
from auricle.corpus.copies import sound_keys
from auricle.corpus.corpus import Corpus
from auricle.corpus.decoder import Decoder
from auricle.corpus.loading import load_corpus
from auricle.corpus.locate import as_shown, bare, base_name, kind_of, suffix
from auricle.corpus.media import AUDIO_SUFFIXES, Recording, Unreadable, describe
from auricle.corpus.overlaps import refuse_overlap
from auricle.corpus.subjects import ask_for_subject, subject_candidates
from auricle.corpus.values import natural
from auricle.errors import Damaged, UserError, bullets
from auricle.evaluation import scoring
from auricle.evaluation.coverage import class_gaps
from auricle.evaluation.dataset import Dataset, assemble, identifying_input
from auricle.evaluation.record import NO_SUBJECTS, Kind, RunRecord
from auricle.evaluation.runs import TABLES, Run
from auricle.evaluation.scoring import Fitted
from auricle.evaluation.splits import Split, Splitter, fold_seeds
from auricle.execution.executor import Executor
from auricle.execution.fitter import Fitter
from auricle.experiment.config import Experiment
from auricle.features.extraction import ExtractionPlan, plan_extraction
from auricle.features.spec import FeatureSpec
from auricle.features.store import FeatureStore, clip_keys
from auricle.reporting.tracking import Tracker
from auricle.search.correction import honest_metrics
from auricle.storage import keys
from auricle.storage.code import Code
from auricle.storage.digests import digests
from auricle.storage.files import in_threads
from auricle.storage.workspace import Workspace

if TYPE_CHECKING:  # only a sweep needs Optuna
    from auricle.search.selection import Selection

DEFAULT_SEEDS = 3


def load(request: Request, experiment: Experiment) -> Corpus:
    return in_canonical_order(load_as_listed(request, experiment))


def load_as_listed(request: Request, experiment: Experiment) -> Corpus:
    return with_arrays(load_corpus(experiment.data, request.frames), experiment)


def with_arrays(corpus: Corpus, experiment: Experiment) -> Corpus:
    """The recordings that have every array which an input reads from beside them."""
    causes = {}
    for spec in experiment.inputs.values():
        read = enumerate(map(spec.encoder.source, corpus.recordings))
        beside = {row: one.path for row, one in read if one.path != corpus.recordings[row].path}
        for (row, path), kind in zip(beside.items(), in_threads(kind_of, beside.values())):
            if kind is None:
                causes[row] = f"it has no {as_shown(base_name(path))} beside it"
    if causes and not experiment.data.skip_bad:
        named = bullets(f"{name}: {cause}" for name, cause in corpus.listed(causes))
        raise UserError(f"{len(causes)} recordings lack their embeddings:{named}Add them, or give --skip-bad.")
    return corpus.without(causes)


def in_canonical_order(corpus: Corpus) -> Corpus:
    """By subject and content, so that neither the order of a table's rows nor its files' names change a result."""
    content, blank = digests(recording.path for recording in corpus.recordings), [""] * len(corpus)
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
    splitter = Splitter(corpus, np.array(clip_keys(sources(experiment, corpus)), object), experiment.protocol)
    for gap in class_gaps(corpus, splitter.folds(), splitter.groups):
        console.say(f"Note: {gap}")
    return settle_inputs(experiment, corpus)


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
    if (sides := {"split": corpus.splits, "folds": corpus.folds}.get(name)) is not None:
        refuse_overlap(corpus, sides, name.removesuffix("s"))
    return name


def settle_protocol(experiment: Experiment, corpus: Corpus) -> Experiment:
    task = experiment.model.task(corpus.task)
    if not task.outputs:
        raise UserError(f"The model {experiment.model.name} needs labels. Name their column with --label.")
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
        if not needs[name].optional or spec.encoder.modality != "video" or _has_pictures(corpus)
    }
    return replace(experiment, inputs=inputs)


def _has_pictures(corpus: Corpus) -> bool:
    with Decoder() as decoder:
        for recording in corpus.recordings:
            with suppress(Unreadable):  # extraction reports it
                may_have = suffix(recording.path) not in {*AUDIO_SUFFIXES, ".npy"}
                if may_have and decoder.call(describe, recording).has_video:
                    return True
    return False


def extract(corpus: Corpus, experiment: Experiment, executor: Executor) -> Dataset:
    """Compute the features that the workspace lacks."""
    inputs, plan = plan_features(corpus, experiment.inputs, executor)
    workspace, data, unreadable = executor.workspace, experiment.data, dict[str, str]()
    if plan.missing:
        workspace.require_writable()
        batches = executor.extract(plan)  # first, so that a cluster that is refused leaves nothing behind
        for folder, spec in plan.specs.items():
            FeatureStore(workspace, folder).describe(spec)
        with console.progress("Features", len(plan.missing)) as advance:
            for batch in batches:
                unreadable |= batch.unreadable
                advance(batch.recordings)
    dataset = assemble(corpus, inputs, plan.keys, unreadable, workspace, data.skip_bad, data.shuffle_labels)
    return replace(dataset, computed=len(plan.missing))


def plan_features(
    corpus: Corpus, inputs: dict[str, FeatureSpec], executor: Executor
) -> tuple[dict[str, FeatureSpec], ExtractionPlan]:
    """`auto` becomes one precision for all nodes: that of the features already stored, or else the workers' own."""

    def planned(precision: str) -> tuple[dict[str, FeatureSpec], ExtractionPlan]:
        chosen = {name: spec.in_precision(precision) if name in undecided else spec for name, spec in inputs.items()}
        return chosen, plan_extraction(corpus.recordings, chosen.values(), executor.workspace)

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
    splitter = Splitter(dataset.corpus, sound_keys(sources(experiment, dataset.corpus)), experiment.protocol)
    folds = splitter.folds()
    return Split(splitter, folds, tuple(class_gaps(dataset.corpus, folds, splitter.groups)))


def fit(fitter: Fitter, experiment: Experiment, folds: Split) -> Fitted:
    """Train every fold and seed that has no record yet."""
    places = fold_seeds(folds.folds, experiment.seeds or DEFAULT_SEEDS)
    return fitter.fit(experiment.fit_spec(fitter.dataset), places, "Fits")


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
    names = [name for name in corpus.unused_columns() if name.lower() == "rating"]
    if not could_learn_one or experiment.data.rating or corpus.task.rating:
        return []
    return [f"The column {name!r} is not a target; --rating {name} makes it one." for name in names]


def run_start(experiment: Experiment, kind: Kind) -> str:
    return experiment.name or f"{experiment.model.name}-{kind}"


def score(
    kind: Kind,
    experiment: Experiment,
    fitted: Fitted,
    folds: Split,
    workspace: Workspace,
    selection: "Selection | None" = None,
) -> Run:
    """The stored run of these results. Whatever of it is missing or damaged is written; nothing else is touched."""
    said = notes(experiment, fitted.dataset, workspace, folds)
    key = _run_key(kind, experiment, fitted, said, selection)
    name = keys.named(run_start(experiment, kind), key)
    try:
        run, is_new = Run.load(workspace, name), False
    except Damaged:
        run, is_new = Run(workspace, name, _record(kind, key, experiment, fitted, said, selection)), True
    if lost := TABLES if is_new else run.lost_tables():
        tables = scoring.tables(fitted)
        for table in lost:
            run.write_table(table, tables[table])
    if is_new:
        run.write_record()
    return run


def _run_key(kind: Kind, experiment: Experiment, fitted: Fitted, said: list[str], selection: "Selection | None") -> str:
    dataset, corpus = fitted.dataset, fitted.dataset.corpus
    shown = {
        "kind": kind,
        "protocol": experiment.protocol.name,
        "checkpoint": fitted.checkpoint,
        "recordings": [list(map(str, corpus.recordings)), corpus.positions, corpus.left_out],
        "subjects": None if corpus.subjects is None else corpus.subjects.tolist(),
        "task": asdict(corpus.task),
        "features": dataset.table.provenance(),
        "notes": said,
        "search": selection and [selection.record, [one.scores for one in selection.contenders]],
    }
    scorers = [scoring.__name__, *([honest_metrics.__module__] if selection else [])]
    code = Code.of(experiment.metrics, modules=scorers)
    return keys.run_key(code=code.digest, fits=[result.values() for result in fitted.results], shown=shown)


def _record(
    kind: Kind, key: str, experiment: Experiment, fitted: Fitted, said: list[str], selection: "Selection | None"
) -> RunRecord:
    settings = replace(experiment, inputs=fitted.dataset.table.inputs).dump()
    scores = scoring.score(fitted, experiment.metrics)
    record: RunRecord = {
        "kind": kind,
        "content": key,
        "experiment": settings,
        "notes": said,
        **scores,
        "created": time.time(),
    }
    if selection:
        record["search"] = selection.record
    if selection and selection.contenders:
        record["uncorrected"] = record["metrics"]
        record["metrics"] = honest_metrics(
            record["metrics"], selection.contenders, selection.metric, experiment.metrics
        )
    return record


def publish(run: Run, experiment: Experiment) -> None:
    Tracker(run.workspace, experiment.tracking).publish(run)
