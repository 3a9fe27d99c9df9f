"""What a fit is given, and what it leaves behind."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from auricle.corpus.task import Task
from auricle.errors import UserError
from auricle.features.spec import FeatureSpec
from auricle.features.table import COVARIATES
from auricle.models.base import ModelConfig
from auricle.plugins import Registry, function_name
from auricle.storage.code import Code
from auricle.storage.keys import fingerprint
from auricle.training.config import TrainingConfig

Loss = Callable[[Any, Any], Any]  # outputs and targets, both [samples, outputs], to a tensor
L = TypeVar("L", bound=Loss)
LOSSES = Registry[Loss]("loss")


def register_loss(loss: L) -> L:
    """Make a loss known by its name. It serves as a function's decorator too."""
    adopt_loss(loss)
    return loss


def adopt_loss(given: str | Loss) -> str:
    """The name that stands for a loss in settings."""
    if isinstance(given, str):
        return given
    if isinstance(given, type) or not callable(given):
        raise UserError(
            f"The loss {given!r} is not a function of (outputs, targets). Give one, or a module's instance."
        )
    LOSSES.add(function_name(given), given)
    return function_name(given)


@dataclass(frozen=True)
class FitSpec:
    """What is trained, on which inputs, for which targets. All fits of a configuration share it."""

    model: ModelConfig
    training: TrainingConfig
    inputs: dict[str, FeatureSpec]
    widths: dict[str, int]  # of the stored features
    task: Task
    code: Code
    loss: Loss | None = None  # the user's
    covariates: int = 0  # their width

    @property
    def codes(self) -> list[Code]:
        """Its own code and its encoders'."""
        return [self.code, *(features.code for features in self.inputs.values())]

    @property
    def tunes_encoder(self) -> bool:
        return any(features.encoder.finetune for features in self.inputs.values())

    @property
    def widths_with_covariates(self) -> dict[str, int]:
        return self.widths | ({COVARIATES: self.covariates} if self.covariates else {})

    @property
    def node_inputs(self) -> set[str]:
        return {name for name, features in self.inputs.items() if features.form == "nodes"}

    @property
    def starts_from_probe(self) -> bool:
        """A fine-tuned encoder has no fixed features to solve one on."""
        return self.training.from_probe and self.model.learner == "network" and not self.tunes_encoder

    @property
    def stackable(self) -> bool:
        return self.model.stackable and not self.tunes_encoder

    @property
    def small(self) -> bool:
        """Whether a chunk is just a few vectors."""
        return all(features.form == "statistics" for features in self.inputs.values())

    def stacks(self, on_gpu: bool) -> bool:
        """Whether its fits train faster in a stack."""
        return self.stackable and (on_gpu or (self.small and self.model.stacks_on_processor))

    @property
    def replayable(self) -> bool:
        """Whether every step of one shape runs the same kernels. That can't be known of a user's code."""
        return not (self.code.has_users or self.loss or self.tunes_encoder)


def with_copies(rows: np.ndarray, chunks: int, copies: int) -> np.ndarray:
    """The rows, and those of their copies."""
    return (rows + chunks * np.arange(1 + copies)[:, None]).ravel() if copies else rows


@dataclass(frozen=True)
class Fit:
    """One training. The rows number chunks, and `train` also has their augmented copies."""

    key: str
    fold: str
    seed: int
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    spare: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # validation rows that nothing trains on
    labels_from: np.ndarray | None = None  # in a permutation: for each chunk, the one whose targets it takes
    units: np.ndarray | None = None  # for each row, its subject or else its file; without them, each row stands alone
    copies: int = 0  # of each chunk

    def learnable(self, rows: int) -> np.ndarray:
        """Of so many rows, those that a model with no checkpoint to choose learns from.

        Validation rows train too, unless they are what is scored.
        """
        validation = np.setdiff1d(self.validation, np.r_[self.test, self.spare])
        return np.union1d(self.train, with_copies(validation, rows // (1 + self.copies), self.copies))

    @property
    def without_seed(self) -> str:
        """The same for fits that differ in nothing but their seed."""
        return fingerprint(self.train, self.validation, self.test, self.spare, self.labels_from)

    def labelled_as(self, rows: np.ndarray) -> np.ndarray:
        """Where the targets of `rows` are."""
        return rows if self.labels_from is None else self.labels_from[rows]


@dataclass(frozen=True)
class FitResult:
    """Predictions for a fit's test chunks, or why there are none."""

    key: str
    fold: str
    seed: int
    scores: np.ndarray  # [2, test chunks, outputs], at the first and at the last best validation epoch
    curves: np.ndarray  # [3, epochs]: training loss, validation loss, validation accuracy
    details: dict[str, np.ndarray]
    parameters: int = 0
    seconds: float = 0.0
    provenance: str | None = None
    error: str | None = None
    model: str | None = None  # the folder of its weights, if they are kept

    @classmethod
    def failed(cls, fit: Fit, error: str, provenance: str | None = None) -> "FitResult":
        scores, curves = np.zeros((2, 0, 0), np.float32), np.zeros((3, 0), np.float32)
        return cls(fit.key, fit.fold, fit.seed, scores, curves, {}, provenance=provenance, error=error)

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "FitResult":
        scores, curves, outputs = row.pop("scores"), row.pop("curves"), row.pop("outputs")
        return cls(
            scores=np.array(scores, np.float32).reshape(2, len(scores) // max(1, 2 * outputs), outputs),
            curves=np.array(curves, np.float32).reshape(3, len(curves) // 3),
            details={name: np.array(values, np.float32) for name, values in row.pop("details")},
            **row,
        )

    def to_row(self) -> dict[str, Any]:
        arrays = {"scores": self.scores.ravel(), "curves": self.curves.ravel(), "outputs": self.scores.shape[-1]}
        return vars(self) | arrays | {"details": list(self.details.items())}

    def values(self) -> list[object]:
        """All that a run shows of this fit, as it is stored."""
        arrays = [self.scores, self.curves, *self.details.values()]
        return [self.key, [array.astype(np.float32) for array in arrays], self.provenance, self.error, self.model]
