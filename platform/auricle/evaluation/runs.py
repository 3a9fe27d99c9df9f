"""A stored run: the scores of some fits, with the settings, folds and predictions behind them. It never changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from auricle.corpus.task import Task
from auricle.errors import Damaged, UserError, choose_from
from auricle.evaluation.built_in_metrics import LOWER_IS_BETTER
from auricle.evaluation.config import Level
from auricle.evaluation.frames import PROBABILITY, THRESHOLD, first_pass, from_frame, score_columns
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
        with self._opened(table) as file:
            return file.read(columns, use_threads=False).to_pandas()

    def read_rows(self, table: str) -> pd.DataFrame:
        """What is tested, from the first seed's rows. Unlike the whole table, it doesn't grow with the seeds."""
        with self._opened(table) as file:
            columns = [
                name for name in file.schema_arrow.names if name not in {"prediction", *score_columns(self.task)}
            ]
            batches = file.iter_batches(columns=columns, use_threads=False)
            first_seed = takewhile(len, (batch.filter(pc.equal(batch["seed"], 0)) for batch in batches))
            return pa.Table.from_batches(first_seed).to_pandas()

    def read_predictions(self, table: str = "predictions") -> Predictions:
        with self._opened(table) as file:
            numbers = {"scores": _read_numbers(file, score_columns(self.task))}
            screened = {PROBABILITY, THRESHOLD}.intersection(file.schema_arrow.names)
            numbers |= {name: _read_numbers(file, [name]) for name in screened}
        return from_frame(first_pass(self.read_rows(table)), numbers, self.task)

    @contextmanager
    def _opened(self, table: str) -> Iterator[pq.ParquetFile]:
        try:
            with self.workspace.open_table(self.table_file(table), "run") as file:
                yield file
        except Damaged as error:
            raise Damaged(f"{error} {_REMEDY}") from None

    def lost_tables(self) -> list[str]:
        lost = []
        for table in self.stored_tables:
            try:
                with self._opened(table) as file:
                    file.read_row_group(0, ["fold"], use_threads=False)
            except Damaged:
                lost.append(table)
        return lost

    def write_table(self, table: str, frames: Iterator[pd.DataFrame]) -> None:
        first = next(frames)
        schema = _for_all_parts(pa.Schema.from_pandas(first, preserve_index=False))
        parts = (pa.Table.from_pandas(frame, schema, False, nthreads=1) for frame in chain([first], frames))
        # Scores hardly repeat, so a dictionary of them costs both time and space.
        repeating = [
            f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name
            for field in schema
            if field.type != pa.float32()
        ]
        self.workspace.write_parts(self.table_file(table), parts, "run", use_dictionary=repeating)

    def write_record(self) -> None:
        """Written last, since it marks the run as finished."""
        self.workspace.write_json(f"runs/{self.name}/run.json", dict(self.record), "run")


def _for_all_parts(schema: pa.Schema) -> pa.Schema:
    """The first part may predict no class at all, or have fewer categories than a later one."""
    for at, field in enumerate(schema):
        if pa.types.is_list(field.type):
            schema = schema.set(at, field.with_type(pa.list_(pa.string())))
        elif pa.types.is_dictionary(field.type):
            schema = schema.set(at, field.with_type(pa.dictionary(pa.int32(), field.type.value_type)))
    return schema


def _read_numbers(file: pq.ParquetFile, columns: list[str]) -> np.ndarray:
    """[rows, columns]"""
    numbers, at = np.empty((file.metadata.num_rows, len(columns)), np.float32), 0
    for batch in file.iter_batches(columns=columns, use_threads=False):
        numbers[at : at + len(batch)] = batch.to_pandas()[columns].to_numpy(np.float32)
        at += len(batch)
    return numbers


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
