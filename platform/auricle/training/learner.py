"""The one interface through which every kind of model is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from auricle.features.table import Columns, FeatureTable
from auricle.storage.checkpoints import Checkpoints
from auricle.training.spec import Fit, FitResult, FitSpec

Features = FeatureTable | Columns  # the index of what to stream, or the loaded values


@dataclass(frozen=True)
class Allowance:
    """What a process may use. It changes no result, beyond rounding."""

    threads: int = 1  # sums are split among them, so the same number gives the very same fit
    gpu_share: float = 1.0
    stack: int | None = None  # fits at once; None for as many as suit the memory
    features_key: str | None = None  # while it stays the same, a worker keeps the features on its GPU


class Learner(ABC):
    """Fits of one spec, in this process."""

    # It learns weights by gradient, so it can use a GPU, Ray Train, a loss and an encoder's trunk.
    by_gradient: ClassVar[bool]
    saves: ClassVar[bool] = False  # as tensors, with `fit_resumably`

    def __init__(self, spec: FitSpec, features: Features, targets: np.ndarray, allowance: Allowance) -> None:
        self.spec, self.features, self.targets, self.allowance = spec, features, targets, allowance

    @staticmethod
    @abstractmethod
    def is_quick(spec: FitSpec, on_gpu: bool) -> bool:
        """Whether a worker should get many fits at a time."""

    @abstractmethod
    def groups(self, fits: list[Fit]) -> Iterator[list[Fit]]:
        """The fits that are best trained at once."""

    @abstractmethod
    def fit(self, group: list[Fit]) -> list[FitResult]: ...

    def fit_resumably(self, fit: Fit, checkpoints: Checkpoints) -> tuple[FitResult, bytes]:
        """One fit, from its checkpoint if it has one, and its weights. In a data-parallel team, all call this."""
        raise NotImplementedError

    @abstractmethod
    def seconds_per_fit(self, sizes: list[int]) -> float:
        """The time of a fit with this many training, validation and test chunks, from a short try on one core."""
