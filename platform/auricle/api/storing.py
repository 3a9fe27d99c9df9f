"""The score stage: from fits to a stored run."""

import time
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from auricle.api import stages
from auricle.api.controls import Controls
from auricle.corpus.copies import glances
from auricle.errors import Damaged
from auricle.evaluation import caveats, frames, scoring
from auricle.evaluation.confounds import Candidates, beyond, candidates, confounds
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.record import Kind, RunRecord
from auricle.evaluation.runs import Run
from auricle.evaluation.splits import Split
from auricle.experiment.config import Experiment
from auricle.search.correction import Contest
from auricle.storage import keys
from auricle.storage.code import Code
from auricle.storage.workspace import Workspace

if TYPE_CHECKING:  # only a sweep needs Optuna
    from auricle.search.selection import Selection


@dataclass(frozen=True)
class _Evidence:
    """All that a run is made from."""

    kind: Kind
    experiment: Experiment
    fitted: Fitted
    controls: Controls
    selection: "Selection | None"
    notes: list[str]
    suspects: Candidates


def score(
    kind: Kind,
    experiment: Experiment,
    fitted: Fitted,
    folds: Split,
    controls: Controls,
    workspace: Workspace,
    selection: "Selection | None" = None,
) -> Run:
    """The stored run of these results. Whatever of it is missing or damaged is written; nothing else is touched."""
    notes = stages.notes(experiment, fitted.dataset, workspace, folds)
    notes += [*fitted.notes, *(controls.alone.notes if controls.alone else ())]
    notes += selection.notes if selection else ()
    evidence = _Evidence(kind, experiment, fitted, controls, selection, notes, _suspects(experiment, fitted))
    key = _run_key(evidence)
    name = keys.named(stages.run_start(experiment, kind), key)
    try:
        run, is_new = Run.load(workspace, name), False
    except Damaged:
        run, is_new = Run(workspace, name, _record(key, evidence)), True
    lost = run.stored_tables if is_new else run.lost_tables()
    for level in scoring.levels_of(fitted.dataset.corpus):
        if f"{level}s" in lost:
            run.write_table(f"{level}s", frames.to_frames(fitted, level))
    if "folds" in lost:
        run.write_table("folds", frames.folds_frames(fitted.dataset.corpus, fitted.folds))
    if is_new:
        run.write_record()
    return run


def _suspects(experiment: Experiment, fitted: Fitted) -> Candidates:
    """What could stand in for the label. The search for copies has looked at every file already."""
    sources = stages.sources(experiment, fitted.dataset.corpus)
    seen = glances(sources, fitted.dataset.clips)
    measured: dict[str, list[object]] = {
        "duration": [glance and (one.end or glance.seconds) - one.start for one, glance in zip(sources, seen)],
        "sample rate": [glance and glance.sample_rate for glance in seen],
        "channels": [glance and glance.channels for glance in seen],
        "level": [glance and glance.level for glance in seen],
    }
    return candidates(fitted.dataset.corpus, measured)


def _hashed(columns: Candidates | pd.DataFrame) -> dict[str, np.ndarray]:
    return {str(name): pd.util.hash_array(values.to_numpy()) for name, values in columns.items()}


def _run_key(evidence: _Evidence) -> str:
    experiment, fitted, selection = evidence.experiment, evidence.fitted, evidence.selection
    dataset, corpus = fitted.dataset, fitted.dataset.corpus
    contenders = selection.contest.trials if selection and selection.contest else []
    shown = {
        "kind": evidence.kind,
        "protocol": experiment.protocol.name,
        "checkpoint": fitted.checkpoint,
        "scoring": experiment.scoring.dump(),
        "recordings": [list(map(str, corpus.recordings)), corpus.positions, corpus.left_out],
        "subjects": None if corpus.subjects is None else corpus.subjects.tolist(),
        "columns": [list(corpus.other), _hashed(corpus.other), _hashed(evidence.suspects), experiment.covariates],
        "task": asdict(corpus.task),
        "features": dataset.table.provenance(),
        "notes": evidence.notes,
        "search": selection and [selection.record, [[fit.scores for fit in trial] for trial in contenders]],
        "permutation": evidence.controls.permutation,
    }
    code = Code.of(
        experiment.metrics,
        modules=[scoring.__name__, frames.__name__, caveats.__name__, confounds.__module__, Contest.__module__],
    )
    main = [fitted, *filter(None, [evidence.controls.alone])]
    every = [*main, *filter(None, [evidence.controls.probe]), *(inner for one in main for _, inner in one.inner)]
    fits = [keys.fingerprint(result.values()) for one in every for result in one.results]
    return keys.run_key(code=code.digest, fits=fits, shown=shown)


def _record(key: str, evidence: _Evidence) -> RunRecord:
    experiment, fitted, controls, selection = (
        evidence.experiment,
        evidence.fitted,
        evidence.controls,
        evidence.selection,
    )
    dataset, level = fitted.dataset, experiment.scoring.level
    record: RunRecord = {
        "kind": evidence.kind,
        "content": key,
        "experiment": replace(experiment, inputs=dataset.table.inputs).dump(),
        "notes": evidence.notes,
        **scoring.score(fitted, experiment.scoring, experiment.metrics),
        "confounds": confounds(
            evidence.suspects, dataset.corpus, fitted.task, fitted.folds, dataset.units, by_subject=level == "subject"
        ),
        "created": time.time(),
    }
    if selection:
        record["search"] = selection.record
    if selection and selection.contest:
        reported = {level: fitted.predictions(level) for level in scoring.levels_of(dataset.corpus)}
        record["corrected_levels"] = selection.contest.corrected(record["levels"], reported, experiment.metrics)
        record["uncorrected"], record["metrics"] = record["metrics"], record["corrected_levels"][level]
    if controls.alone:
        pair = fitted.predictions(level), controls.alone.predictions(level)
        record["covariates"] = {"columns": list(experiment.covariates), **beyond(*pair, record)}
    if controls.probe:  # it has no operating point
        record["probe"] = beyond(fitted.uncalibrated(level), controls.probe.uncalibrated(level), record)
    if controls.permutation:
        record["permutation"] = controls.permutation
    record["notes"] = [*evidence.notes, *caveats.of(record, fitted)]
    return record
