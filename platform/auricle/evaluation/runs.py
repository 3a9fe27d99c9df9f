"""A run: the scores of some fits, stored with the settings, folds and predictions behind them."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from auricle.cluster.storage import Workspace
from auricle.corpus.task import Task
from auricle.errors import UserError, choose_from
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.metrics import metric_names
from auricle.evaluation.predictions import CHECKPOINTS, Predictions, from_frame, pool_chunks, to_frame
from auricle.evaluation.protocols import Fold
from auricle.evaluation.runner import Cell, require_success
from auricle.evaluation.statistics import estimates
from auricle.settings import Tree, fingerprint
from auricle.training.config import Outcome

CURVES = ("training_loss", "validation_loss", "validation_accuracy")
_VERSIONS = ("auricle", "torch", "ray", "optuna", "scikit-learn")


@dataclass
class Run:
    workspace: Workspace
    name: str
    record: Tree

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> "Run":
        """By its name, or a unique start of it."""
        names = run_names(workspace)
        matches = [name] if name in names else [known for known in names if known.startswith(name)]
        if len(matches) != 1:
            raise UserError(f"{workspace.root} has no single run {name!r}. {choose_from(name, matches or names)}")
        return cls(workspace, matches[0], workspace.read_json(f"runs/{matches[0]}/run.json", "run"))

    @property
    def metrics(self) -> dict[str, Any]:
        return self.record["metrics"]

    @property
    def task(self) -> Task:
        return Task.from_json(self.record["task"])

    def _file(self, table: str) -> str:
        # Named by content, so that a record never points at another version's tables.
        return f"runs/{self.name}/{table}-{self.record['content'][:8]}.parquet"

    def table(self, name: str) -> pd.DataFrame:
        """predictions, chunks or folds."""
        return self.workspace.read_table(self._file(name), "run").to_pandas()

    @cached_property
    def predictions(self) -> Predictions:
        return from_frame(self.table("predictions"), self.task)

    def save(self, tables: dict[str, pd.DataFrame]) -> None:
        for name, frame in tables.items():
            self.workspace.write_table(self._file(name), pa.Table.from_pandas(frame, preserve_index=False), "run")
        self.workspace.write_json(f"runs/{self.name}/run.json", self.record, "run")

    def summary(self) -> Tree:
        """What --json prints."""
        shown = {key: value for key, value in self.record.items() if key not in ("curves", "details", "content")}
        paths = {name: self.workspace.path(self._file(name)) for name in ("predictions", "chunks", "folds")}
        return {"run": self.name, **shown, **paths}


def run_names(workspace: Workspace) -> list[str]:
    return [name.split("/")[1] for name in workspace.files("runs", "/run.json")]


def mean_curves(outcomes: Iterable[Outcome]) -> dict[str, list[float]]:
    """At each epoch, the mean over the fits that were still training."""
    curves = [outcome.curves for outcome in outcomes]
    longest = max((curve.shape[1] for curve in curves), default=0)
    total, count = np.zeros((len(CURVES), longest)), np.zeros(longest)
    for curve in curves:
        total[:, : curve.shape[1]] += curve
        count[: curve.shape[1]] += 1
    return {name: row.tolist() for name, row in zip(CURVES, total / count) if longest and np.isfinite(row).all()}


def _mean_details(outcomes: list[Outcome]) -> dict[str, list[float]]:
    # Each fit numbers its slots at random, so they are matched by rank of use.
    found = {name: [outcome.details.get(name, np.zeros(0)) for outcome in outcomes] for name in outcomes[0].details}
    return {
        name: np.mean([-np.sort(-one) if name.startswith("slots/") else one for one in values], 0).tolist()
        for name, values in found.items()
        if len({np.shape(one) for one in values}) == 1
    }


def _folds_frame(dataset: Dataset, folds: list[Fold]) -> pd.DataFrame:
    sides = [(fold.name, side, getattr(fold, side)) for fold in folds for side in ("train", "validation", "test")]
    rows, sizes = np.concatenate([rows for _, _, rows in sides]), [len(rows) for _, _, rows in sides]
    corpus = dataset.corpus
    return pd.DataFrame(
        {
            "fold": pd.Categorical([name for name, _, _ in sides]).repeat(sizes),
            "side": pd.Categorical([side for _, side, _ in sides]).repeat(sizes),
            "file": pd.Categorical(list(map(str, corpus.recordings)))[rows],
            **({} if corpus.subjects is None else {"subject": pd.Categorical(corpus.subjects)[rows]}),
        }
    )


def score_fits(
    dataset: Dataset, task: Task, cells: list[Cell], outcomes: list[Outcome], checkpoint: str
) -> tuple[Tree, dict[str, pd.DataFrame]]:
    """A run's scores and tables."""
    require_success(outcomes)
    corpus, folds = dataset.corpus, [fold for fold, seed in cells if seed == cells[0][1]]
    pooled = {name: pool_chunks(dataset, task, cells, outcomes, name) for name in CHECKPOINTS}
    chunks = pooled[checkpoint]
    recordings = chunks.averaged(chunks.rows)
    known: list[tuple[np.ndarray, Tree]] = []

    def scored(predictions: Predictions) -> Tree:
        """Levels and checkpoints often coincide."""
        found = next((result for scores, result in known if np.array_equal(scores, predictions.scores)), None)
        known.append((predictions.scores, found or estimates(predictions)))
        return known[-1][1]

    def overall(predictions: Predictions) -> Tree:
        found = scored(predictions)
        return {name: found[name] for name in [*metric_names(task), *found] if "/" not in name}

    def by_class(predictions: Predictions) -> Tree:
        found = [(*name.split("/", 1), value) for name, value in scored(predictions).items() if "/" in name]
        return {one: {kind: value for kind, name, value in found if name == one} for one in task.classes}

    levels = {"chunk": chunks, "recording": recordings}
    if corpus.subjects_have_one_label():
        levels["subject"] = recordings.averaged(recordings.units)
    fold_names = np.empty(len(corpus), object)
    for fold in folds:
        fold_names[fold.test] = fold.name
    tables = {"predictions": to_frame(recordings, dataset, fold_names), "chunks": to_frame(chunks, dataset, fold_names)}
    tested = dataset.chunks_of(recordings.rows)
    tables["chunks"].insert(
        3, "chunk_start", np.tile(dataset.table.chunks["start"].to_numpy()[tested], len(chunks.scores))
    )
    tables["folds"] = _folds_frame(dataset, folds)
    record = {
        "metrics": overall(recordings),
        "levels": {name: overall(level) for name, level in levels.items()},
        "checkpoints": {
            name: {"chunk": overall(own), "recording": overall(own.averaged(own.rows))} for name, own in pooled.items()
        },
        "by_class": {name: by_class(level) for name, level in levels.items()},
        "by_subject": _by_subject(recordings, corpus.subjects),
        "task": asdict(task),
        "data": {
            "content": fingerprint(sorted(dataset.clips)),
            "recordings": len(corpus),
            "tested": len(recordings.rows),
            "chunks": len(dataset.table.recording),
            "subjects": None if corpus.subjects is None else len(set(corpus.subjects)),
            "folds": len(folds),
            "seeds": len(chunks.scores),
        },
        "parameters": outcomes[0].parameters,
        "curves": mean_curves(outcomes),
        "details": _mean_details(outcomes),
        "left_out": [{"file": name, "cause": cause} for name, cause in corpus.left_out],
        "versions": {package: version(package) for package in _VERSIONS},
        "created": time.time(),
    }
    return record, tables


def row_scores(predictions: Predictions) -> np.ndarray:
    """How well each row did over seeds: the share of right decisions, or with only a rating, minus its error."""
    task = predictions.task
    scores, truth = predictions.scores[..., task.class_columns], predictions.targets[:, task.class_columns]
    if task.single_label:
        return (scores.argmax(-1) == truth.argmax(-1)).mean(0)
    if task.multilabel:
        return ((scores > 0.5) == (truth > 0.5)).mean((0, 2))
    return -np.abs(predictions.scores[..., -1] - predictions.targets[:, -1]).mean(0)


def _by_subject(recordings: Predictions, subjects: np.ndarray | None) -> dict[str, float]:
    if subjects is None:
        return {}
    return (
        pd.Series(row_scores(recordings), dtype=float).groupby(subjects[recordings.rows], sort=False).mean().to_dict()
    )


def content_key(dataset: Dataset, outcomes: list[Outcome], *settings: object) -> str:
    """Changes whenever anything that a run shows would."""
    corpus = dataset.corpus
    subjects = None if corpus.subjects is None else corpus.subjects.tolist()
    names = list(map(str, corpus.recordings)), subjects, asdict(corpus.task), corpus.left_out
    return fingerprint([outcome.key for outcome in outcomes], names, *settings)
