"""MLflow as a view of the runs. Writing a run twice changes nothing, and failing to write it loses nothing."""

import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from auricle import console
from auricle.cluster.storage import Workspace, cache_folder, write_atomically
from auricle.evaluation.runs import Run
from auricle.settings import Tree, fingerprint, flatten

EXPERIMENT = "auricle"
RUN_TAG, TRIAL_TAG, CONTENT_TAG = "auricle.run", "auricle.trial", "auricle.content"
MAX_CURVE_POINTS = 200

Points = list[tuple[str, float | None, int]]  # key, value, step


def _key(text: str) -> str:
    """A key that MLflow accepts. Different names stay different."""
    plain = re.sub(r"[^\w -]", "_", text, flags=re.ASCII)[:100]
    return plain if plain == text else f"{plain}-{fingerprint(text)[:6]}"


def _trial_key(sweep: str, trial: Tree) -> str:
    return fingerprint(sweep, trial["outer_fold"], trial["number"], trial["parameters"])


def _curve_points(curves: dict[str, list[float]]) -> Points:
    return [
        (name, values[epoch], epoch + 1)
        for name, values in curves.items()
        for epoch in range(0, len(values), -(-len(values) // MAX_CURVE_POINTS))
    ]


def _estimate_points(metrics: Tree, prefix: str = "") -> Points:
    return [
        (prefix + name + ("" if part == "mean" else f"_{part}"), value, 0)
        for name, estimate in metrics.items()
        for part, value in estimate.items()
    ]


class Tracker:
    def __init__(self, workspace: Workspace, uri: str | None) -> None:
        """With no `uri`, MLFLOW_TRACKING_URI applies; with an empty one, the workspace's own database."""
        self.workspace = workspace
        # SQLite needs a real file system.
        self.folder = (
            cache_folder() / "mlflow" / fingerprint(workspace.root)
            if workspace.remote
            else Path(workspace.root, "mlflow")
        )
        self.server = os.environ.get("MLFLOW_TRACKING_URI", "") if uri is None else uri
        self.database = self.folder / "mlflow.db"
        self.uri = self.server or f"sqlite:///{self.database}"
        self.broken = False
        self._open_parent: str | None = None

    def create_database(self) -> None:
        """MLflow takes seconds to create one, and leaves it unopenable if stopped. So copy a finished one."""
        if self.database.exists():
            return
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        empty = cache_folder() / f"mlflow-{version('mlflow')}.db"
        if not empty.exists():
            with tempfile.TemporaryDirectory() as scratch:
                MlflowClient(f"sqlite:///{scratch}/empty.db").search_experiments()
                write_atomically(empty, Path(scratch, "empty.db").read_bytes())
        shutil.rmtree(self.folder / "written", ignore_errors=True)
        write_atomically(self.database, empty.read_bytes())

    @cached_property
    def client(self) -> Any:
        for name, value in {"MAX_RETRIES": "1", "BACKOFF_FACTOR": "0", "TIMEOUT": "20"}.items():
            os.environ.setdefault(f"MLFLOW_HTTP_REQUEST_{name}", value)
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        if not self.server:
            self.create_database()
        return MlflowClient(self.uri)

    @cached_property
    def experiment(self) -> str:
        if (found := self.client.get_experiment_by_name(EXPERIMENT)) is None:
            artifacts = None if self.uri.startswith("http") else (self.folder / "artifacts").as_uri()
            return self.client.create_experiment(EXPERIMENT, artifacts)
        if found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def _once(self, write: Callable[[], None], *identity: object) -> None:
        """Write under a lock. What the workspace's own database already has costs not even MLflow's import."""
        receipt = self.folder / "written" / fingerprint(identity)
        if self.broken or (not self.server and self.database.exists() and receipt.exists()):
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                write()
            if not self.server:
                write_atomically(receipt, b"")
        except Exception as error:
            self.broken = True
            cause = " ".join(str(error).split())[:200]
            console.say(
                f"MLflow could not be written to ({cause}). Results are stored; the same command adds them later."
            )

    def _find(self, **tags: str) -> list[Any]:
        # Run names and trial keys hold only word characters, dots and dashes, so they are safe to quote.
        query = " and ".join(f"tags.`auricle.{name}` = '{value}'" for name, value in tags.items())
        return list(self.client.search_runs([self.experiment], query, max_results=50_000))

    def _parent(self, name: str) -> Any:
        found = self._find(run=name)
        return found[0] if found else self.client.create_run(self.experiment, tags={RUN_TAG: name}, run_name=name)

    def _log(
        self, run: Any, parameters: Tree, points: Points, tags: Tree, status: str, created: float | None = None
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        # A fixed timestamp makes MLflow drop points that an interrupted attempt had already written.
        stamp = int(created * 1000) if created else run.info.start_time
        self.client.log_batch(
            run.info.run_id,
            [Metric(key, value, stamp, step) for key, value, step in points if value is not None],
            [Param(key, str(value)[:6000]) for key, value in parameters.items() if key not in run.data.params],
            [RunTag(key, str(value)[:5000]) for key, value in tags.items() if value is not None],
        )
        self.client.set_terminated(run.info.run_id, status)

    def trial(self, sweep: str, metric: str, trial: Tree) -> None:
        key, content = _trial_key(sweep, trial), fingerprint(trial)

        def write() -> None:
            if self._open_parent is None:
                self._open_parent = self._parent(sweep).info.run_id
            name = f"trial {trial['number']}" + (f" in fold {trial['outer_fold']}" if trial["outer_fold"] else "")
            tags = {TRIAL_TAG: key, "auricle.sweep": sweep, "mlflow.parentRunId": self._open_parent}
            (child, *_) = self._find(trial=key) or [self.client.create_run(self.experiment, tags=tags, run_name=name)]
            if child.data.tags.get(CONTENT_TAG) == content and child.info.status != "RUNNING":
                return
            seeds, step = trial["seed_scores"], trial["fits"]  # a finalist is written again, with more fits
            points: Points = [
                (f"search_{metric}", trial["score"], step),
                (f"search_{metric}_estimate", trial["estimate"], step),
                (f"search_{metric}_seed_mean", float(np.mean(seeds)) if seeds else None, step),
                (f"search_{metric}_seed_std", float(np.std(seeds, ddof=1)) if len(seeds) > 1 else None, step),
                ("fits", step, step),
                *(_curve_points(trial["curves"]) if child.info.status == "RUNNING" else ()),
            ]
            labels = {"state": trial["state"], "error": trial["error"], CONTENT_TAG: content}
            self._log(
                child, trial["parameters"], points, labels, "FAILED" if trial["state"] == "failed" else "FINISHED"
            )

        self._once(write, key, content)

    @contextmanager
    def following(self) -> Iterator[None]:
        """A sweep that stops early must not look as if it were still running."""
        try:
            yield
        except BaseException as error:
            if (parent := self._open_parent) is not None:
                status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
                self._once(lambda: self.client.set_terminated(parent, status), time.time())
            raise

    def publish(self, run: Run, figures: dict[str, bytes] | None = None) -> None:
        search = run.record.get("search", {})
        for trial in search.get("trials", ()):
            self.trial(run.name, search["metric"], trial)
        self._once(lambda: self._write(run, figures or {}), run.name, run.record["created"], figures and time.time())

    def _write(self, run: Run, figures: dict[str, bytes]) -> None:
        record, parent = run.record, self._parent(run.name)
        search = record.get("search", {})
        if search:  # trials that an interrupted or longer search left behind
            current = {_trial_key(run.name, trial) for trial in search["trials"]}
            for child in self._find(sweep=run.name):
                if child.data.tags[TRIAL_TAG] not in current:
                    self.client.delete_run(child.info.run_id)
        if parent.info.status != "FINISHED" or parent.data.tags.get(CONTENT_TAG) != record["content"]:
            points = _estimate_points(record["metrics"]) + _estimate_points(
                record.get("uncorrected", {}), "uncorrected_"
            )
            for level in set(record["levels"]) - {"recording"}:
                points += [(f"{level}/{name}", found["mean"], 0) for name, found in record["levels"][level].items()]
            for name, found in record["by_class"]["recording"].items():
                points += [(f"{kind}/{_key(name)}", value["mean"], 0) for kind, value in found.items()]
            # An extended search may find another winner, and a parameter can't change, so those are tags.
            settings = flatten(record["experiment"] | {"data": record["experiment"]["data"] | {"hierarchy": None}})
            fixed = {
                key: value
                for key, value in settings.items()
                if value is not None and key not in search.get("space", ())
            }
            tags = {f"best.{key}": value for key, value in search.get("parameters", {}).items()}
            tags |= {CONTENT_TAG: record["content"], "kind": record["kind"], "notes": " ".join(record["notes"]) or None}
            self._log(parent, fixed, points + _curve_points(record["curves"]), tags, "FINISHED", record["created"])
        if figures:
            with tempfile.TemporaryDirectory() as scratch:
                for name, content in figures.items():
                    Path(scratch, name).write_bytes(content)
                self.client.log_artifacts(parent.info.run_id, scratch, "figures")
