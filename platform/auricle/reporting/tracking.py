"""MLflow as a view of the runs. Writing a run twice changes nothing, and failing to write it loses nothing."""

import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from auricle import console
from auricle.evaluation.runs import Run
from auricle.reporting import artifacts, database
from auricle.reporting.tables import settings_text
from auricle.settings import Tree, flatten
from auricle.storage.files import cache_folder, write_atomically
from auricle.storage.keys import fingerprint
from auricle.storage.workspace import Workspace

EXPERIMENT = "auricle"
RUN_TAG, TRIAL_TAG, CONTENT_TAG = "auricle.run", "auricle.trial", "auricle.content"
SWEEP_TAG, UNFINISHED_TAG, PARENT_TAG = "auricle.sweep", "auricle.unfinished", "mlflow.parentRunId"
MAX_CURVE_POINTS = 200
MOST_MEMBERS = 20  # of an ensemble, as tags

Points = list[tuple[str, float | None, int]]  # key, value, step


def _key(text: str) -> str:
    """A key that MLflow accepts. Different names stay different."""
    plain = re.sub(r"[^\w -]", "_", text, flags=re.ASCII)[:100]
    return plain if plain == text else f"{plain}-{fingerprint(text)[:6]}"


def _trial_key(trial: Tree) -> str:
    return fingerprint(trial["outer_fold"], trial["number"], trial["parameters"])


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


def _trial_points(metric: str, trial: Tree) -> Points:
    seeds, step = trial["seed_scores"], trial["fits"]  # a finalist is written again, with more fits
    return [
        (f"search_{metric}", trial["score"], step),
        (f"search_{metric}_estimate", trial["estimate"], step),
        (f"search_{metric}_seed_mean", float(np.mean(seeds)) if seeds else None, step),
        (f"search_{metric}_seed_std", float(np.std(seeds, ddof=1)) if len(seeds) > 1 else None, step),
        ("fits", step, step),
    ]


def _run_points(run: Run) -> Points:
    record = run.record
    points = _estimate_points(record["metrics"]) + _estimate_points(record.get("uncorrected", {}), "uncorrected_")
    for level in set(run.honest_levels) - {run.level}:
        points += [(f"{level}/{name}", found["mean"], 0) for name, found in run.honest_levels[level].items()]
    for name, own in record["by_class"][run.level].items():
        points += [(f"{kind}/{_key(name)}", value["mean"], 0) for kind, value in own.items()]
    lead = next(iter(run.metrics))
    for column, groups in record.get("subgroups", {}).items():
        points += [(f"subgroup/{_key(column)}/{_key(group)}", own[lead]["mean"], 0) for group, own in groups.items()]
    points += [(f"confound/{_key(one['column'])}", one["score"], 0) for one in record["confounds"] if one["suspect"]]
    if "probe" in record:
        points.append((f"probe/{record['probe']['metric']}", record["probe"]["alone"]["mean"], 0))
    if "permutation" in record:
        points.append(("permutation_p_value", record["permutation"]["p_value"], 0))
    return points + _curve_points(record["curves"])


@dataclass(frozen=True)
class UnfinishedSweep:
    """A sweep has no name until its results are in. Until then, MLflow knows it by its search and its budget."""

    name: str
    key: str
    metric: str


class Tracker:
    def __init__(self, workspace: Workspace, uri: str | None) -> None:
        """With no `uri`, MLFLOW_TRACKING_URI applies; with an empty one, the workspace's own database."""
        # SQLite needs a real file system that it can write to.
        beside_runs = not workspace.remote and workspace.is_writable()
        self.folder = (
            Path(workspace.root, "mlflow") if beside_runs else cache_folder() / "mlflow" / fingerprint(workspace.root)
        )
        self.server = os.environ.get("MLFLOW_TRACKING_URI", "") if uri is None else uri
        self.database, self.receipts = self.folder / "mlflow.db", self.folder / "written"
        self.artifacts = (self.folder / "artifacts").as_uri()
        if database.sqlite_file(self.server) == self.database.resolve():
            self.server = ""
        self.uri = self.server or database.sqlite_uri(self.database)
        self.broken = False
        self._client: Any = None
        self._experiment, self._location = "", ""  # its id, and where its artifacts go
        self._unfinished: str | None = None  # the id of the sweep that this command is adding trials to

    def add_trial(self, sweep: UnfinishedSweep, trial: Tree) -> None:
        def write() -> None:
            if self._unfinished is None:
                found = self._find({UNFINISHED_TAG: sweep.key})
                parent = found[0] if found else self._create(f"{sweep.name} (unfinished)", {UNFINISHED_TAG: sweep.key})
                self._unfinished = parent.info.run_id
            (child,) = self._find({PARENT_TAG: str(self._unfinished), TRIAL_TAG: _trial_key(trial)})[:1] or [None]
            if child is None or SWEEP_TAG not in child.data.tags:  # an equal command may have finished the sweep
                self._write_trial(str(self._unfinished), child, sweep.metric, trial)

        self._attempt(write)

    @contextmanager
    def following(self) -> Iterator[None]:
        """A sweep that stops early must not look as if it were still running."""

        def close(status: str) -> None:
            if UNFINISHED_TAG in self._client.get_run(self._unfinished).data.tags:
                self._client.set_terminated(self._unfinished, status)

        try:
            yield
        except BaseException as error:
            if self._unfinished is not None:
                self._attempt(partial(close, "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"))
            raise

    def publish(self, run: Run, figures: dict[str, bytes] | None = None, sweep: UnfinishedSweep | None = None) -> None:
        """What the workspace's own database already has costs not even MLflow's import."""
        receipt = self.receipts / fingerprint([run.name, run.record["created"], None])
        if not (self.server or figures or self._unfinished) and receipt.exists() and database.is_sound(self.database):
            return

        def write() -> None:
            parent = self._parent(run, sweep)
            if parent.info.status != "FINISHED" or parent.data.tags.get(CONTENT_TAG) != run.record["content"]:
                self._write_run(parent, run)
            if figures:
                self._write_figures(parent, figures)
            if not self.server:
                write_atomically(receipt, b"")

        self._attempt(write)

    def prepare(self) -> None:
        """Make sure that there is a database to serve."""
        self._attempt(lambda: None)

    def _attempt(self, write: Callable[[], None]) -> None:
        """Write under a lock. A failure is said once, and loses nothing."""
        if self.broken:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                self._connect()
                write()
        except Exception as error:
            self.broken = True
            if not self.server and self.database.exists() and not database.is_sound(self.database, thorough=True):
                with suppress(OSError):
                    database.renew(self.database, self.receipts)
            cause = " ".join(str(error).split())[:200]
            console.say(
                f"MLflow could not be written to ({cause}). Results are stored; the same command adds them later."
            )

    def _connect(self) -> None:
        if self._client is not None:
            return
        for name, value in {"MAX_RETRIES": "1", "BACKOFF_FACTOR": "0", "TIMEOUT": "20"}.items():
            os.environ.setdefault(f"MLFLOW_HTTP_REQUEST_{name}", value)
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        # With pooled connections, a process would go on writing to a database that has been replaced.
        os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        if not self.server and not database.is_sound(self.database):
            database.renew(self.database, self.receipts)
        self._client = MlflowClient(self.uri)
        found = self._client.get_experiment_by_name(EXPERIMENT) or self._create_experiment()
        if found.lifecycle_stage == "deleted":
            self._client.restore_experiment(found.experiment_id)
        self._experiment, self._location = found.experiment_id, found.artifact_location
        was_copied_or_moved = not self.server and artifacts.in_other_workspace(self._location, self.artifacts)
        if was_copied_or_moved:
            database.move_artifacts(self.database, self._experiment, self.artifacts)
            self._location = self.artifacts

    def _create_experiment(self) -> Any:
        from mlflow import MlflowException

        location = artifacts.shared_location(self.server, EXPERIMENT) if self.server else self.artifacts
        try:
            self._client.create_experiment(EXPERIMENT, location)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another user may have been first
                raise
        return self._client.get_experiment_by_name(EXPERIMENT)

    def _find(self, tags: dict[str, str]) -> list[Any]:
        # Run names and keys hold only word characters, dots and dashes, so they are safe to quote.
        query = " and ".join(f"tags.`{name}` = '{value}'" for name, value in tags.items())
        return list(self._client.search_runs([self._experiment], query, max_results=50_000))

    def _create(self, name: str, tags: dict[str, str]) -> Any:
        return self._client.create_run(self._experiment, tags=tags, run_name=name)

    def _parent(self, run: Run, sweep: UnfinishedSweep | None) -> Any:
        """The run's entry. A sweep takes over the one that its trials were added to."""
        named, unfinished = self._find({RUN_TAG: run.name}), self._find({UNFINISHED_TAG: sweep.key}) if sweep else []
        if named:
            for repeat in unfinished:  # its fits were trained again, and gave the very same run
                for entry in (*self._find({PARENT_TAG: repeat.info.run_id}), repeat):
                    self._client.delete_run(entry.info.run_id)
            return named[0]
        if not unfinished:
            return self._create(run.name, {RUN_TAG: run.name})
        run_id = unfinished[0].info.run_id
        self._client.update_run(run_id, name=run.name)
        self._client.delete_tag(run_id, UNFINISHED_TAG)
        self._client.set_tag(run_id, RUN_TAG, run.name)
        return self._client.get_run(run_id)

    def _write_run(self, parent: Any, run: Run) -> None:
        record, search, parent_id = run.record, run.record.get("search"), parent.info.run_id
        settings = flatten(
            record["experiment"] | {"data": record["experiment"]["data"] | {"hierarchy": None, "rename": None}}
        )
        tags = {CONTENT_TAG: record["content"], "kind": record["kind"], "notes": " ".join(record["notes"]) or None}
        if search:
            children = {child.data.tags.get(TRIAL_TAG): child for child in self._find({PARENT_TAG: parent_id})}
            for trial in search["trials"]:
                child_id = self._write_trial(parent_id, children.get(_trial_key(trial)), search["metric"], trial)
                self._client.set_tag(child_id, SWEEP_TAG, run.name)
            searched = {name.rpartition("/")[2] for name in search["space"]}
            settings = {key: value for key, value in settings.items() if key not in searched}
            tags |= {f"best.{key}": value for key, value in search["parameters"].items()}
            members = search["ensemble"]["members"] if "ensemble" in search else []
            tags |= {
                f"member.{at}": f"{one['weight']:.3f}: {settings_text(one['parameters'])}"
                for at, one in enumerate(members[:MOST_MEMBERS])
            }
        parameters = {key: value for key, value in settings.items() if value is not None}
        self._log(parent, parameters, _run_points(run), tags, "FINISHED", record["created"])

    def _write_trial(self, parent_id: str, child: Any, metric: str, trial: Tree) -> str:
        if child is None:
            name = f"trial {trial['number']}" + (f" in fold {trial['outer_fold']}" if trial["outer_fold"] else "")
            child = self._create(name, {TRIAL_TAG: _trial_key(trial), PARENT_TAG: parent_id})
        is_new = child.info.status == "RUNNING"
        if is_new or child.data.tags.get(CONTENT_TAG) != fingerprint(trial):
            points = _trial_points(metric, trial) + (_curve_points(trial["curves"]) if is_new else [])
            tags = {"state": trial["state"], "error": trial["error"], CONTENT_TAG: fingerprint(trial)}
            self._log(child, trial["parameters"], points, tags, "FAILED" if trial["state"] == "failed" else "FINISHED")
        return child.info.run_id

    def _write_figures(self, parent: Any, figures: dict[str, bytes]) -> None:
        if self._location == self.artifacts:
            # MLflow's client remembers a run's folder by its id, which a copy of the workspace shares.
            folder = self.folder / "artifacts" / parent.info.run_id / "artifacts" / "figures"
            for name, content in figures.items():
                write_atomically(folder / name, content)
            return
        if obstacle := artifacts.obstacle(self.uri, self._location, self.artifacts):
            console.say(f"MLflow has the run without its figures, since {obstacle}")
            return
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in figures.items():
                Path(scratch, name).write_bytes(content)
            self._client.log_artifacts(parent.info.run_id, scratch, "figures")

    def _log(
        self, run: Any, parameters: Tree, points: Points, tags: Tree, status: str, created: float | None = None
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        # A fixed timestamp makes MLflow drop points that an interrupted attempt had already written.
        stamp = int(created * 1000) if created else run.info.start_time
        self._client.log_batch(
            run.info.run_id,
            [Metric(key, value, stamp, step) for key, value, step in points if value is not None],
            [Param(key, str(value)[:6000]) for key, value in parameters.items() if key not in run.data.params],
            [RunTag(key, str(value)[:5000]) for key, value in tags.items() if value is not None],
        )
        self._client.set_terminated(run.info.run_id, status)
