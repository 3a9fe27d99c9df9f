"""The results that are runs, and finding a run from a result or a name."""

import copy
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from auricle.api.request import Location, command
from auricle.api.results import Estimate, Permutation, Result, estimates_table, typed_estimates
from auricle.errors import UserError, choose_from, listing
from auricle.evaluation.runs import Run
from auricle.execution.fitter import FitLog
from auricle.reporting.methods import methods
from auricle.reporting.tables import HEADLINES, show
from auricle.settings import Tree
from auricle.storage.provenance import Provenance
from auricle.storage.workspace import Workspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class FitCounts:
    total: int
    reused: int
    failed: int


def _counts(log: FitLog) -> dict[str, int]:
    return asdict(FitCounts(len(log.asked), len(log.asked - log.trained), len(log.failed)))


class RunResult(Result):
    """One configuration's scores over folds and seeds."""

    def __init__(self, run: Run, log: FitLog) -> None:
        shown = {key: value for key, value in run.record.items() if key not in ("curves", "details", "content")}
        paths = {table: run.workspace.path(run.table_file(table)) for table in ("predictions", *run.stored_tables)}
        super().__init__(run=run.name, **copy.deepcopy(shown), **paths, fits=_counts(log))
        self._run = run

    @property
    def stored(self) -> Run:
        return self._run

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def classes(self) -> list[str]:
        return list(self.stored.task.classes)

    @property
    def level(self) -> str:
        return self.stored.level

    @property
    def metrics(self) -> dict[str, Estimate]:
        """At the run's level, the headline first."""
        return typed_estimates(self.stored.metrics)

    @property
    def levels(self) -> dict[str, dict[str, Estimate]]:
        return {level: typed_estimates(found) for level, found in self.stored.record["levels"].items()}

    @property
    def by_class(self) -> dict[str, dict[str, Estimate]]:
        """At the run's level."""
        return {name: typed_estimates(found) for name, found in self.stored.record["by_class"][self.level].items()}

    @property
    def by_subject(self) -> dict[str, float]:
        return dict(self.stored.record["by_subject"])

    @property
    def subgroups(self) -> dict[str, dict[str, dict[str, Estimate]]]:
        """By column, then by group, then by metric."""
        columns = self.stored.record.get("subgroups", {})
        return {
            name: {group: typed_estimates(own) for group, own in groups.items()} for name, groups in columns.items()
        }

    @property
    def permutation(self) -> Permutation:
        if (found := self.stored.record.get("permutation")) is None:
            raise UserError(f"The run {self.name} has no permutation test. Repeat it with permutations=N.")
        score, *scores = (math.nan if one is None else one for one in (found["score"], *found["scores"]))
        return Permutation(found["metric"], score, found["p_value"], scores)

    @property
    def confounds(self) -> pd.DataFrame:
        """How well each column, alone, predicts the label on this run's folds."""
        columns = ["column", "metric", "score", "low", "high", "chance", "suspect"]
        return pd.DataFrame(self.stored.record["confounds"], columns=columns)

    @property
    def predictions(self) -> pd.DataFrame:
        """For each seed, a row for each held-out recording, or whatever the run's level is."""
        return self.stored.read_table("predictions")

    @property
    def recordings(self) -> pd.DataFrame:
        return self.stored.read_table("recordings")

    @property
    def subjects(self) -> pd.DataFrame:
        if "subjects" not in self.stored.stored_tables:
            raise UserError(f"The run {self.name} has no predictions for subjects, which need one label each.")
        return self.stored.read_table("subjects")

    @property
    def chunks(self) -> pd.DataFrame:
        return self.stored.read_table("chunks")

    @property
    def folds(self) -> pd.DataFrame:
        return self.stored.read_table("folds")

    @property
    def fits(self) -> FitCounts:
        """Of the call that returned this result."""
        return FitCounts(**self["fits"])

    @property
    def experiment(self) -> dict[str, Any]:
        return copy.deepcopy(self.stored.record["experiment"])

    @property
    def provenance(self) -> dict[str, list[Provenance]]:
        return copy.deepcopy(self.stored.record["provenance"])

    @property
    def methods(self) -> str:
        """A paragraph for a paper."""
        return methods(self.stored)

    @property
    def variants(self) -> dict[str, "RunResult"]:
        """Each variant's run, if an experiment file listed variants."""
        return {}

    @property
    def title(self) -> str:
        data = self.stored.record["data"]
        return (
            f"{self.name}: {data['tested']} recordings, folds: {data['folds']}, seeds: {data['seeds']}, "
            f"95% intervals, by {self.level}"
        )

    @property
    def table(self) -> pd.DataFrame:
        return estimates_table(self.metrics)

    def plot(self, name: str = "roc") -> "Figure":
        """One of the report's figures, such as roc, precision_recall, confusion, calibration or training."""
        from auricle.reporting.figures import draw

        figures = {figure.name: figure.canvas for figure in draw(self.stored, curves_apart=True)}
        if name not in figures:
            raise UserError(f"The run {self.name} has no figure {name!r}. {choose_from(name, figures)}")
        return figures[name]


class SweepResult(RunResult):
    """The winner's run. Its `metrics` allow for the search."""

    @property
    def best_parameters(self) -> dict[str, Any]:
        """In the form that `set` takes. Empty for an ensemble or the nested protocol, where each fold has its own."""
        return dict(self.stored.record["search"]["parameters"])

    @property
    def uncorrected(self) -> dict[str, Estimate]:
        """The winner's own scores. They equal `metrics` where it was chosen on other rows than it was scored on."""
        return typed_estimates(self.stored.record.get("uncorrected", self.stored.metrics))

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, and a column for each setting."""
        shown = ("number", "outer_fold", "state", "fits", "score", "estimate", "error")
        trials = self.stored.record["search"]["trials"]
        return pd.DataFrame([{name: trial[name] for name in shown} | trial["parameters"] for trial in trials])

    @property
    def members(self) -> pd.DataFrame:
        """A row for each member of the ensemble: its mean weight, how many folds have it, and its settings."""
        if "ensemble" not in (search := self.stored.record["search"]):
            raise UserError(f"The sweep {self.name} has one winner, and no ensemble. Repeat it with ensemble=True.")
        members = search["ensemble"]["members"]
        return pd.DataFrame(
            [{"weight": one["weight"], "folds": len(one["folds"])} | one["parameters"] for one in members]
        )

    @property
    def title(self) -> str:
        search = self.stored.record["search"]
        return f"{super().title}. {HEADLINES[search['headline']]}, after {len(search['trials'])} trials"


class TrainResult(RunResult):
    def __init__(self, run: Run, log: FitLog, model: str) -> None:
        super().__init__(run, log)
        self["model"] = model

    @property
    def model(self) -> str:
        """The saved model's folder."""
        return self["model"]


@dataclass(frozen=True)
class BestVariant:
    name: str
    metrics: dict[str, Estimate]
    uncorrected: dict[str, Estimate]


class VariantsResult(RunResult):
    """What `evaluate` returns for a file with variants: a table of runs, and no single one."""

    def __init__(
        self,
        title: str | None,
        rows: list[Tree],
        levels: Sequence[str],
        notes: list[str],
        variants: dict[str, RunResult],
        log: FitLog,
        best: Tree | None,
    ) -> None:
        self.update(title=title, columns=list(rows[0]["cells"]), rows=rows, notes=notes, fits=_counts(log), best=best)
        self["levels"], self._variants = levels, variants

    @property
    def stored(self) -> Run:
        raise UserError(
            f"This result holds a run for each variant. Take one from its .variants: {listing(self._variants)}."
        )

    @property
    def variants(self) -> dict[str, RunResult]:
        return self._variants

    @property
    def best(self) -> BestVariant:
        """With scores that allow for its having been picked."""
        if (best := self["best"]) is None:
            raise UserError("There is no best variant, since no two of them predict the same thing on the same rows.")
        return BestVariant(best["name"], typed_estimates(best["metrics"]), typed_estimates(best["uncorrected"]))

    @property
    def title(self) -> str:
        return self["title"] or "Variants"

    @property
    def table(self) -> pd.DataFrame:
        cells = [{name: show(cell) for name, cell in row["cells"].items()} for row in self["rows"]]
        return pd.DataFrame(cells, index=[row["name"] for row in self["rows"]])


RunName: TypeAlias = str | RunResult


def find_runs(given: RunName | Sequence[RunName], workspace: Location | None) -> list[Run]:
    """A result knows its workspace. Names are looked for in `workspace`, or else in that of the first result."""
    listed = [given] if isinstance(given, str | RunResult) else list(given)
    runs: list[RunName] = []
    for one in listed:
        if not isinstance(one, str | RunResult):
            raise UserError(f"A {type(one).__name__} is not a run. Give a run's name, or what `evaluate` returned.")
        runs += list(one.variants.values()) if isinstance(one, VariantsResult) else [one]
    homes = [one.stored.workspace.root for one in runs if isinstance(one, RunResult)]
    location = workspace or next(iter(homes), None)
    return [
        one.stored if isinstance(one, RunResult) else Run.find(Workspace.open(location, create=False), one)
        for one in runs
    ]


@command
def open_run(name: str, *, workspace: Location | None = None) -> RunResult:
    """A stored run, by its name or a unique start of it. A sweep comes as a `SweepResult`."""
    (run,) = find_runs(name, workspace)
    return (SweepResult if "search" in run.record else RunResult)(run, FitLog())
