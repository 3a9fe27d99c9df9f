"""How a network is trained."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from auricle.settings import Settings

BATCH_MULTIPLE = 4


class TrainingConfig(Settings):
    epochs: int = Field(30, ge=1, le=100_000)
    stop_after: int | None = Field(None, ge=1)  # epochs, on the schedule of them all
    from_probe: bool = False  # the network learns what the probe leaves
    batch_size: int = Field(32, ge=2, le=65_536)
    learning_rate: float = Field(1e-3, gt=0)
    encoder_rate: float = Field(0.1, ge=0)  # a fine-tuned encoder's share of the learning rate
    weight_decay: float = Field(0.01, ge=0)
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup_steps: int = Field(0, ge=0)
    decay: float = Field(0.1, gt=0, le=1)
    decay_after_steps: int | None = Field(None, ge=0)
    decay_after_epochs: int | None = Field(None, ge=0)
    focal_gamma: float = Field(0.0, ge=0, le=20)
    class_weight: Literal["auto", "balanced", "sqrt", "none"] = "auto"
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    standardise: bool = True
    monitor: Literal["accuracy", "loss"] = "accuracy"
    checkpoint: Literal["first", "last"] = "last"
    patience: int | None = Field(None, ge=1)
    patience_from: int = Field(0, ge=0)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    @property
    def last_epoch(self) -> int:
        return min(self.epochs, self.stop_after or self.epochs)

    def batches(self, samples: int) -> tuple[int, int]:
        """Steps in an epoch, and samples in each. Batches are equal, topped up by repeating a few samples."""
        steps = -(-samples // self.batch_size)
        return steps, min(self.batch_size, -(-samples // (steps * BATCH_MULTIPLE)) * BATCH_MULTIPLE)

    def rate(self, step: int, steps_per_epoch: int) -> float:
        rate = self.learning_rate * min(1, (step + 1) / max(1, self.warmup_steps))
        if self.schedule == "cosine":
            rate *= (1 + math.cos(math.pi * step / (steps_per_epoch * self.epochs))) / 2
        by_steps = self.decay_after_steps is not None and step >= self.decay_after_steps
        by_epochs = self.decay_after_epochs is not None and step // steps_per_epoch >= self.decay_after_epochs
        return rate * self.decay if by_steps or by_epochs else rate

    def class_weights(self, labels: np.ndarray, multilabel: bool) -> np.ndarray:
        """From 0/1 training labels: each class's weight, or with several labels a clip, that of its positives."""
        power = {"auto": 0 if multilabel else 1, "balanced": 1, "sqrt": 0.5, "none": 0}[self.class_weight]
        counts = labels.sum(0, dtype=float)
        if multilabel:
            return (np.maximum(len(labels) - counts, 1) / np.maximum(counts, 1)) ** power
        weights = np.maximum(counts, 1) ** -power
        return weights * len(labels) / max(weights @ counts, 1e-12)
