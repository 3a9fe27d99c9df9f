"""The fields of run.json."""

from typing import Any, Literal, NotRequired, TypedDict

from auricle.evaluation.config import Level
from auricle.evaluation.statistics import Estimate
from auricle.settings import Tree
from auricle.storage.provenance import Provenance

Estimates = dict[str, Estimate]  # by metric
Headline = Literal["test split", "bias corrected", "nested", "ensemble"]
NO_SUBJECTS = "No subjects are named, so one person or place may be in both training and test."
Kind = Literal["evaluate", "sweep", "train"]


class DataRecord(TypedDict):
    content: str
    recordings: int
    tested: int
    chunks: int
    subjects: int | None
    folds: int  # of all repeats
    seeds: int
    repeats: int
    evened: bool  # whether any fold has spare subjects


class EnsembleRecord(TypedDict):
    members: list[Tree]  # each one's parameters, its mean weight, and its weight in each fold that has it
    views: int  # that were probed
    seeds: int  # of each member that depends on one


class SearchRecord(TypedDict):
    key: str | None  # shared by sweeps that differ only in their budget
    headline: Headline
    winner: int | None
    parameters: Tree
    winners: NotRequired[dict[str, Tree]]  # for each outer fold
    ensemble: NotRequired[EnsembleRecord]
    metric: str
    greater_is_better: bool
    seeds: int
    racing: bool
    space: Tree
    trials: list[Tree]


class Scores(TypedDict):
    level: Level  # of all that doesn't name its own
    metrics: Estimates
    levels: dict[str, Estimates]
    checkpoints: dict[str, dict[str, Estimates]]
    by_class: dict[str, dict[str, Estimates]]
    by_subject: dict[str, float]
    confusion: NotRequired[dict[str, float]]  # with a positive class
    calibration: NotRequired[Tree]
    operating_point: NotRequired[Tree]
    subgroups: NotRequired[dict[str, dict[str, Estimates]]]  # by column, then by group
    subgroup_sizes: NotRequired[dict[str, dict[str, Tree]]]
    task: dict[str, Any]
    data: DataRecord
    parameters: int
    curves: dict[str, list[float]]
    details: dict[str, list[float]]
    left_out: list[dict[str, str]]
    provenance: dict[str, list[Provenance]]  # of the features and of the fits
    versions: dict[str, str]


class RunRecord(Scores):
    kind: Kind
    content: str  # the run's key
    experiment: Tree
    notes: list[str]
    created: float
    confounds: list[Tree]
    covariates: NotRequired[Tree]
    probe: NotRequired[Tree]
    permutation: NotRequired[Tree]
    uncorrected: NotRequired[Estimates]
    corrected_levels: NotRequired[dict[str, Estimates]]
    search: NotRequired[SearchRecord]


def unit_of(record: RunRecord) -> str:
    """What the run's intervals and tests count."""
    return "recording" if record["data"]["subjects"] is None else "subject"
