"""The one interface to wherever work runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from auricle.evaluation.dataset import Dataset
from auricle.features.extraction import Extracted, ExtractionPlan
from auricle.features.table import FeatureTable
from auricle.settings import Settings
from auricle.storage.records import Records
from auricle.storage.workspace import Workspace
from auricle.training.learner import Features
from auricle.training.spec import Fit, FitResult, FitSpec

T = TypeVar("T")

RETRIES = 3  # of work that lost its process or met a storage error


class Compute(Settings):
    """Where work runs, and what each worker asks for."""

    local: bool = False
    address: str | None = None
    cpus: int = Field(1, ge=1)
    gpus: float | None = Field(None, ge=0, le=1)
    workers: int | None = Field(None, ge=1)
    stack: int | None = Field(None, ge=1)
    stream: bool | None = None
    wait: float | None = Field(None, gt=0)  # seconds, for a node to work on

    @model_validator(mode="after")
    def _local_is_alone(self) -> Self:
        if self.local and (self.address or (self.workers or 1) > 1):
            raise ValueError("--local keeps all work in this process, so it goes with neither --address nor --workers")
        return self

    def features_for_fits(self, table: FeatureTable, room_bytes: float) -> Features:
        """Loaded if there is room, or else to be streamed. The choice changes no result."""
        streams = table.nbytes > room_bytes if self.stream is None else self.stream
        return table if streams else table.load()


class Keeper(Protocol):
    """Keeps a fit's weights as a model."""

    name: str

    def save(self, spec: FitSpec, weights: bytes) -> str:
        """Store the model, and give its folder."""

    def has(self, folder: str) -> bool: ...


@dataclass(frozen=True)
class FitJob:
    """What all fits of one configuration share."""

    spec: FitSpec
    targets: np.ndarray  # for each chunk
    records: Records
    keeper: Keeper | None = None


class FitRequest(NamedTuple):
    dataset: Dataset
    job: FitJob
    fits: list[Fit]


class Executor(ABC):
    """Making one starts nothing. Whatever it needs starts with the first call that has work for it."""

    uses_ray: ClassVar[bool]

    def __init__(self, compute: Compute, workspace: Workspace) -> None:
        self.compute, self.workspace = compute, workspace

    @abstractmethod
    def slots(self, spec: FitSpec) -> int:
        """How many workers could train such fits at once."""

    @abstractmethod
    def watch(self, spec: FitSpec) -> None:
        """Called while other processes wait for such fits, so that this one can say what holds them up."""

    @abstractmethod
    def has_bfloat16(self) -> bool:
        """Whether every device that would run an encoder has the instructions."""

    @abstractmethod
    def spread(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """`function` of each item, in order, on the workers' processors. Each item should be seconds of work."""

    @abstractmethod
    def extract(self, plan: ExtractionPlan) -> Iterator[Extracted]:
        """Compute and store what the plan lacks, batch by batch."""

    @abstractmethod
    def prepare(self, dataset: Dataset, spec: FitSpec) -> None:
        """Put the features where such fits can read them, unless they are there."""

    @abstractmethod
    def fit(self, requests: list[FitRequest], alone: bool = True) -> Iterator[list[FitResult]]:
        """Train and store the fits, and yield results as they come. Unless `alone`, other callers share the workers."""
