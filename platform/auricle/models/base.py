"""What a model is: settings that name its inputs and targets, and build a network."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar

from auricle.corpus.task import Task
from auricle.plugins import Component, Registry
from auricle.settings import Tree
from auricle.storage.own_code import is_own

if TYPE_CHECKING:
    import numpy as np
    from torch import nn


@dataclass(frozen=True)
class Need:
    """One input. With statistics it is one vector for each chunk; without, a node for each hop."""

    modality: str = "audio"
    statistics: tuple[str, ...] = ()
    optional: bool = False  # left out when no recording has it


class ModelConfig(Component):
    """The network maps a dict of `Nodes` to [batch, task.outputs]: logits, and the rating in standard units.

    It may also have `explain(inputs)`, giving a dict of [batch, ...] tensors for the report.
    """

    family: ClassVar[str | None] = None  # whose presets apply
    defaults: ClassVar[Tree] = {}  # experiment settings, below presets and the user's own
    learner: ClassVar[str] = "network"  # how it is fitted: a key of training.learners.LEARNERS
    space: ClassVar[str | None] = "training"  # the file in search_spaces/ to use if it has none of its own
    stacks_on_processor: ClassVar[bool] = True  # if it is stackable, and its inputs are vectors

    def needs(self) -> dict[str, Need]:
        return {"audio": Need()}

    def task(self, available: Task) -> Task:
        """The part of a corpus's targets that the model learns: the classes, or where there are none, the rating."""
        return available.keep(rating=not available.classes)

    def settled(self, task: Task, labels: "np.ndarray") -> Self:
        """With any setting that the 0/1 labels of all training rows decide."""
        return self

    def loss_weights(self) -> tuple[float, float, float]:
        """For the classes, the coarse classes and the rating."""
        return 1.0, 1.0, 1.0

    def idle_settings(self, widths: dict[str, int], available: Task) -> set[str]:
        """Settings that can't matter on this corpus, and so aren't searched."""
        return set()

    def notes(self) -> list[str]:
        """What every result of this model should say."""
        return []

    @property
    def stackable(self) -> bool:
        """Whether the network runs under torch.vmap, which rules out torch's dropout and branching on data."""
        return False

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        raise NotImplementedError


MODELS = Registry[type[ModelConfig]]("model")
M = TypeVar("M", bound=type[ModelConfig])


def register(model: M) -> M:
    MODELS.add(model.name, model, built_in=is_own(model.__module__))
    return model
