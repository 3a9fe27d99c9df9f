"""Fits of a neural network. torch is imported only when one runs, so that the driver never needs it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from auricle.errors import Damaged
from auricle.features.table import FeatureTable
from auricle.storage.checkpoints import Checkpoints
from auricle.training.learner import Learner
from auricle.training.spec import Fit, FitResult, FitSpec

if TYPE_CHECKING:
    from auricle.training.batches import Source
    from auricle.training.loop import Trainer

CHECKPOINT_SHARE = 0.05  # of the training time, at most
TIMED_STEPS, TIMED_STACK = 6, 8


class NetworkLearner(Learner):
    by_gradient = saves = True

    @staticmethod
    def is_quick(spec: FitSpec, on_gpu: bool) -> bool:
        return spec.stacks(on_gpu)

    def groups(self, fits: list[Fit]) -> Iterator[list[Fit]]:
        from auricle.training.stacking import stacks

        return stacks(self.spec, fits, self._stack_size() if len(fits) > 1 else 1)

    def fit(self, group: list[Fit]) -> list[FitResult]:
        from auricle.training.stacking import train_stack

        with self._computing() as source:
            # Neither how many fits a worker happens to get, nor where their features are, may change them.
            always_vmap = self._stacks
            return train_stack(self.spec, source, self.targets, group, always_vmap, self.allowance.gpu_share)

    def fit_resumably(self, fit: Fit, checkpoints: Checkpoints) -> tuple[FitResult, bytes]:
        from safetensors.torch import save

        from auricle.training.loop import Trainer

        with self._computing() as source:
            trainer, due = Trainer(self.spec, source, self.targets, [fit]), 0.0
            _resume(trainer, checkpoints)
            while not trainer.selection.done:
                trainer.run_epoch()
                if trainer.rank == 0 and (now := time.monotonic()) >= due:
                    state = {name: tensor.contiguous() for name, tensor in trainer.checkpoint().items()}
                    checkpoints.save(trainer.selection.epochs, save(state))
                    due = now + (time.monotonic() - now) / CHECKPOINT_SHARE
            (result,) = trainer.finish()
        return result, save({name: values[0].contiguous() for name, values in trainer.stack.state.items()})

    def seconds_per_fit(self, sizes: list[int]) -> float:
        from auricle.training.loop import Trainer

        rng, training = np.random.default_rng(0), self.spec.training
        share = min(1, TIMED_STEPS * training.batch_size / sizes[0])
        train, validation, test = [
            rng.integers(self._source.chunks, size=max(1, round(size * share))) for size in sizes
        ]
        stacked = min(TIMED_STACK, self._stack_size())
        with self._computing() as source:
            fit, targets = Fit("", "", 0, train, validation, test), self.targets[: source.chunks]
            trainer = Trainer(self.spec, source, targets, [fit] * stacked)
            trainer.run_epoch()
            started = time.perf_counter()
            trainer.run_epoch()
        epochs = min(training.epochs, training.patience_from + 2 * (training.patience or training.epochs))
        return (time.perf_counter() - started) * (epochs + 1) / share / stacked

    @cached_property
    def _source(self) -> "Source":
        from auricle.training.batches import open_batches

        return open_batches(self.features, self.allowance.features_key, self.allowance.gpu_share)

    @contextmanager
    def _computing(self) -> Iterator["Source"]:
        from auricle import hardware

        with hardware.computing(self.allowance.threads):
            source = self._source
            try:
                yield source
            finally:
                hardware.trim(source.device, self.allowance.gpu_share)

    @property
    def _stacks(self) -> bool:
        if self.allowance.stack:
            return self.spec.stackable and self.allowance.stack > 1
        return self.spec.stacks(on_gpu=self._source.device.type == "cuda")

    def _stack_size(self) -> int:
        from auricle.training.stacking import stack_size

        # Each fit reads in an order of its own, so a stack would save no reading, and hold more.
        if not self._stacks or isinstance(self.features, FeatureTable):
            return 1
        with self._computing() as source:
            return self.allowance.stack or stack_size(self.spec, source, self.allowance.gpu_share)


def _resume(trainer: "Trainer", checkpoints: Checkpoints) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import load

    from auricle.models.collectives import from_first_worker

    state = None
    for name in checkpoints.saved() if trainer.rank == 0 else ():
        try:
            state = load(checkpoints.workspace.read(name))
            break
        except (Damaged, SafetensorError):
            continue
    if (state := from_first_worker(state)) is not None:
        trainer.resume(state)
