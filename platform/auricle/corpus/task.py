"""What a model predicts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Task:
    """Targets and outputs share one layout: the classes, then the coarse classes, then the rating."""

    classes: tuple[str, ...]
    multilabel: bool = False
    coarse: tuple[str, ...] = ()
    parents: tuple[int, ...] = ()  # each class's index in `coarse`
    rating: bool = False
    positive: str | None = None  # the class that is screened for

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Task":
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**values)

    @property
    def outputs(self) -> int:
        return len(self.classes) + len(self.coarse) + self.rating

    @property
    def single_label(self) -> bool:
        return bool(self.classes) and not self.multilabel

    @property
    def class_columns(self) -> slice:
        return slice(0, len(self.classes))

    @property
    def coarse_columns(self) -> slice:
        return slice(len(self.classes), len(self.classes) + len(self.coarse))

    @property
    def positive_column(self) -> int:
        assert self.positive is not None
        return self.classes.index(self.positive)

    def keep(self, classes: bool = True, coarse: bool = False, rating: bool = False) -> "Task":
        task = replace(self, rating=self.rating and rating)
        if not (coarse and classes):
            task = replace(task, coarse=(), parents=())
        return task if classes else replace(task, classes=(), multilabel=False, positive=None)

    def targets(self, labels: np.ndarray, ratings: np.ndarray | None) -> np.ndarray:
        """[recordings, outputs] from 0/1 `labels` of shape [recordings, classes]."""
        parts = [labels[:, self.class_columns]]
        if self.coarse:
            parts.append(labels @ np.eye(len(self.coarse))[list(self.parents)] > 0)
        if self.rating and ratings is not None:
            parts.append(ratings[:, None])
        return np.concatenate(parts, axis=1, dtype=np.float32, casting="unsafe")
