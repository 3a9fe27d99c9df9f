"""Choosing checkpoints and stopping early, from validation measures alone, for each fit of a stack."""

import numpy as np
import torch

from auricle.training.config import TrainingConfig
from auricle.training.stack import Stack

TIE = 1e-6  # accuracies that are equal but for rounding
FEWEST_TO_SOLVE = 30  # validation rows; fewer may all be right by luck


class Selection:
    def __init__(self, stack: Stack, config: TrainingConfig) -> None:
        self.stack, self.config = stack, config
        self.history: list[np.ndarray] = []  # for each epoch, [3, fit]
        self.best = np.full(stack.size, -np.inf)
        self.improved_at = np.zeros(stack.size, int)
        self.trained = np.zeros(stack.size, int)
        self.running = np.ones(stack.size, bool)
        self.diverged = np.zeros(stack.size, bool)
        self.solved = np.zeros(stack.size, bool)  # from the start, so that no epoch could be better
        self.states = {"first": stack.snapshot(), "last": stack.snapshot()}

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def done(self) -> bool:
        return self.epochs >= self.config.last_epoch or not self.running.any()

    def curves(self) -> list[np.ndarray]:
        """For each fit, [3, its epochs]."""
        history = np.stack(self.history, -1)
        return [history[:, fit, :epochs] for fit, epochs in enumerate(self.trained)]

    def record(self, measures: np.ndarray, by_accuracy: bool) -> None:
        """Take an epoch's training loss, validation loss and validation accuracy."""
        self.history.append(measures)
        self.diverged |= self.running & ~np.isfinite(measures[:2]).all(0)
        self.running &= ~self.diverged
        self.trained += self.running
        score, tie = self._score(measures[1], measures[2], by_accuracy)
        better = self.running & (score > self.best + tie)
        self._keep("first", better)
        self._keep("last", self.running & (score >= self.best - tie))
        self.best[better], self.improved_at[better] = score[better], self.epochs
        self.running &= ~self.solved
        if self.config.patience:
            self.running &= self.epochs - np.maximum(self.improved_at, self.config.patience_from) < self.config.patience

    def start_from(self, loss: np.ndarray, accuracy: np.ndarray, rows: np.ndarray, by_accuracy: bool) -> None:
        """The stack as it is now is the checkpoint to beat, with these measures on so many validation rows."""
        self.best = self._score(loss, accuracy, by_accuracy)[0].astype(float)
        self.solved = (self.best > 1 - TIE) & (rows >= FEWEST_TO_SOLVE)
        self.states = {checkpoint: self.stack.snapshot() for checkpoint in self.states}

    def _score(self, loss: np.ndarray, accuracy: np.ndarray, by_accuracy: bool) -> tuple[np.ndarray, float]:
        """What is watched, and how near counts as a tie."""
        return (accuracy, TIE) if by_accuracy and self.config.monitor == "accuracy" else (-loss, 0)

    def _keep(self, checkpoint: str, fits: np.ndarray) -> None:
        runs = np.flatnonzero(np.diff(fits, prepend=False, append=False)).reshape(-1, 2).tolist()
        pairs = [(kept, self.stack.state[name]) for name, kept in self.states[checkpoint].items()]
        if self.stack.device.type == "cuda" and len(runs) > 1:  # launching a copy costs more than its bytes
            chosen = torch.from_numpy(fits).to(self.stack.device, non_blocking=True)
            for kept, live in pairs:
                torch.where(chosen.view(-1, *[1] * (kept.dim() - 1)), live, kept, out=kept)
            return
        for kept, live in pairs:
            for start, stop in runs:
                kept[start:stop] = live[start:stop]
