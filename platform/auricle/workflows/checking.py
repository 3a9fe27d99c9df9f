"""Auditing a corpus, and stating what a run on it would cost."""

from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from auricle import console
from auricle.corpus import audit
from auricle.corpus.corpus import Corpus
from auricle.corpus.media import Unreadable, describe
from auricle.errors import UserError
from auricle.evaluation.confounds import predictive_power
from auricle.evaluation.cost import estimate_cost
from auricle.evaluation.protocols import Fold, Splitter
from auricle.evaluation.runner import all_cells
from auricle.features.extraction import missing_jobs
from auricle.settings import Tree
from auricle.workflows.evaluating import DEFAULT_SEEDS
from auricle.workflows.session import Options, Request, Session

CONFOUND_FOLDS = 5


def check(source: str | Path, **options: Unpack[Options]) -> Tree:
    """Find what would spoil a result, without training anything that is kept."""
    request = Request.read(source, options | {"skip_bad": True})
    session = request.session(*(variant.set for variant in request.source.variants[:1]))
    corpus, heard, causes = session.corpus, dict[int, audit.Heard](), dict[int, str]()
    # Embeddings and silent films have no sound to audit.
    listens = any(
        view.encoder.modality == "audio" and view.encoder.name != "precomputed" for view in session.given.views.values()
    )
    with console.progress("Listening", len(corpus)) as advance:
        for row, result in enumerate(
            audit.in_decoders(audit.listen, [(one,) for one in corpus.recordings]) if listens else ()
        ):
            if isinstance(result, Unreadable):
                causes[row] = str(result)
            else:
                heard[row] = result
            advance(1)
    names = list(map(str, corpus.recordings))
    session.corpus = usable = corpus.without(causes)
    splitter, found = session.splitter_before_features(), list(heard.values())
    try:
        folds, problems = splitter.folds(), []
    except UserError as error:
        folds, problems = [], [str(error)]
    try:
        estimate = _estimate(session, folds, found) if folds else None
    except UserError as error:  # such as missing weights, which must not cost the user the audit
        estimate, problems = None, [*problems, f"There is no estimate: {error}"]
    return {
        "recordings": len(usable),
        "subjects": None if usable.subjects is None else len(set(usable.subjects)),
        "seconds": sum(one.seconds for one in found),
        "unreadable": [{"file": name, "cause": cause} for name, cause in usable.left_out],
        "silent": [names[row] for row, one in heard.items() if one.peak < audit.SILENT_PEAK],
        "clipped": [names[row] for row, one in heard.items() if one.clipped > audit.CLIPPED_SHARE],
        "duplicates": [_duplicate(corpus, rows) for rows in audit.duplicates(corpus.recordings, heard)],
        "classes": _class_counts(usable, np.arange(len(usable))),
        "protocol": session.given.protocol.name,
        "folds": [_fold(usable, fold) for fold in folds],
        "confounds": _confounds(splitter, found),
        "estimate": estimate,
        "notes": [*problems, *corpus.notes, *splitter.notes],
    }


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


def _duplicate(corpus: Corpus, rows: list[int]) -> Tree:
    columns = {"subjects": corpus.subjects, "splits": corpus.splits, "folds": corpus.folds, "labels": corpus.labels}
    across = [
        name for name, values in columns.items() if values is not None and (values[rows] != values[rows[0]]).any()
    ]
    return {"files": [str(corpus.recordings[row]) for row in rows], "across": across}


def _confounds(splitter: Splitter, heard: list[audit.Heard]) -> list[Tree]:
    corpus = splitter.corpus
    count = min(CONFOUND_FOLDS, splitter.groups.max() + 1)
    if not corpus.task.classes or count < 3:
        return []
    measured = {"duration": "seconds", "sample rate": "sample_rate", "channels": "channels", "level": "level"}
    columns = {name: pd.Series([getattr(one, field) for one in heard]) for name, field in measured.items()}
    columns["file type"] = pd.Series([Path(recording.name).suffix.lower() for recording in corpus.recordings])
    columns |= {name if name not in columns else f"{name} (column)": values for name, values in corpus.other.items()}
    folds = splitter.kfold(np.arange(len(corpus)), count)
    scored = [
        {"column": name, **predictive_power(values, corpus, folds, splitter.groups)}
        for name, values in columns.items()
        if values.nunique() > 1
    ]
    return sorted(scored, key=lambda found: -(found["score"] or 0))


def _estimate(session: Session, folds: list[Fold], heard: list[audit.Heard]) -> Tree:
    experiment, corpus = session.experiment, session.corpus
    if heard:
        seconds = np.array([one.seconds for one in heard])
    else:
        found = audit.in_decoders(describe, [(one,) for one in corpus.recordings])
        seconds = np.array([getattr(one, "seconds", 1.0) for one in found])
    cells = all_cells(folds, experiment.seeds or DEFAULT_SEEDS)
    unextracted = np.array(
        sorted(missing_jobs(corpus.recordings, experiment.views.values(), session.workspace)[1]), int
    )
    stored = 0
    if not len(unextracted):
        recipe = session.runner.recipe(experiment.model, experiment.training)
        fits = session.runner.fits(recipe, all_cells(session.folds, experiment.seeds or DEFAULT_SEEDS))
        stored = len(session.runner.records(recipe).read({fit.key for fit in fits}))
    cost = estimate_cost(
        corpus,
        seconds,
        experiment.views,
        experiment.model,
        experiment.training,
        folds,
        len(cells) - stored,
        unextracted,
    )
    return {"fits": len(cells), "stored_fits": stored, **cost}
