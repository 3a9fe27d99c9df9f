"""A stored run: the scores of some fits, with the settings, folds and predictions behind them. It never changes."""

from dataclasses import dataclass
from typing import cast

import pandas as pd
import pyarrow as pa

from auricle.corpus.task import Task
from auricle.errors import Damaged, UserError, choose_from
from auricle.evaluation.built_in_metrics import LOWER_IS_BETTER
from auricle.evaluation.config import Level
from auricle.evaluation.frames import from_frame
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.record import Estimates, RunRecord
from auricle.settings import Tree
from auricle.storage.contents import entries
from auricle.storage.keys import named
from auricle.storage.workspace import Workspace

EARLIER_SCORING = "An earlier release scored this run, and its intervals can be too narrow. Repeat its command."
_REMEDY = "Repeat the command that made the run, and it is written again from its fits."


@dataclass(frozen=True)
class Run:
    workspace: Workspace
    name: str
    record: RunRecord

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> "Run":
        try:
            stored = workspace.read_json(f"runs/{name}/run.json", "run")
        except Damaged as error:
            raise Damaged(f"{error} {_REMEDY}") from None
        return cls(workspace, name, cast(RunRecord, _migrated(stored)))

    @classmethod
    def find(cls, workspace: Workspace, start: str) -> "Run":
        """By its name, or a unique start of it. Of one search's sweeps, a start means the one that went furthest."""
        names = run_names(workspace)
        matches = [start] if start in names else [name for name in names if name.startswith(start)]
        if len(matches) == 1:
            return cls.load(workspace, matches[0])
        runs = [cls.load(workspace, name) for name in matches]
        searches = {
            (run.name.rpartition("-")[0], "search" in run.record and run.record["search"]["key"]) for run in runs
        }
        if len(searches) != 1 or not searches.pop()[1]:
            raise UserError(f"{workspace.root} has no single run {start!r}. {choose_from(start, matches or names)}")
        return max(runs, key=lambda run: (len(run.record["search"]["trials"]), run.record["created"]))

    @property
    def metrics(self) -> Estimates:
        return self.record["metrics"]

    @property
    def task(self) -> Task:
        return Task.from_json(self.record["task"])

    @property
    def level(self) -> Level:
        return self.record["level"]

    @property
    def is_before_format_3(self) -> bool:
        """Then its intervals are a bootstrap's, and its subjects have no table."""
        return "level" not in self.record["experiment"]

    @property
    def honest_levels(self) -> dict[str, Estimates]:
        """Each level's scores, corrected if they were searched for."""
        return self.record.get("corrected_levels", self.record["levels"])

    @property
    def stored_tables(self) -> list[str]:
        """That of the run's level is also called `predictions`."""
        levels = ("chunk", "recording") if self.is_before_format_3 else self.record["levels"]
        return [*(f"{level}s" for level in levels), "folds"]

    def table_file(self, table: str) -> str:
        name = "predictions" if table == f"{self.level}s" else table
        return f"runs/{self.name}/{named(name, self.record['content'])}.parquet"

    def read_table(self, table: str, columns: list[str] | None = None) -> pd.DataFrame:
        try:
            return self.workspace.read_table(self.table_file(table), "run", columns).to_pandas()
        except Damaged as error:
            raise Damaged(f"{error} {_REMEDY}") from None

    def read_predictions(self) -> Predictions:
        return from_frame(self.read_table("predictions"), self.task)

    def lost_tables(self) -> list[str]:
        lost = []
        for table in self.stored_tables:
            try:
                self.workspace.read_table(self.table_file(table), "run", ["fold"])
            except Damaged:
                lost.append(table)
        return lost

    def write_table(self, table: str, frame: pd.DataFrame) -> None:
        self.workspace.write_table(self.table_file(table), pa.Table.from_pandas(frame, preserve_index=False), "run")

    def write_record(self) -> None:
        """Written last, since it marks the run as finished."""
        self.workspace.write_json(f"runs/{self.name}/run.json", dict(self.record), "run")


def run_names(workspace: Workspace) -> list[str]:
    return [
        entry.partition("/")[2] for entry, files in entries(workspace, "runs").items() if f"{entry}/run.json" in files
    ]


def _migrated(record: Tree) -> Tree:
    if "provenance" not in record:
        _from_format_1(record)
    if "level" not in record:
        _from_format_2(record)
    return record


def _from_format_1(record: Tree) -> None:
    record["provenance"] = {"features": [], "fits": []}
    if search := record.get("search"):
        search |= {"key": None, "greater_is_better": search["metric"] not in LOWER_IS_BETTER}
        for trial in search["trials"]:
            trial["race_score"] = trial.pop("heat_score")


def _from_format_2(record: Tree) -> None:
    record |= {"level": "recording", "confounds": []}
    record["data"] |= {"repeats": 1, "evened": False}
    record["notes"].append(EARLIER_SCORING)
    if "uncorrected" in record:
        record["corrected_levels"] = {"recording": record["metrics"]}
