"""Fits of a neural network. torch is imported only when one runs, so that the driver never needs it."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from auricle.errors import Damaged
from auricle.features.table import FeatureTable
from auricle.storage.checkpoints import Checkpoints
from auricle.training.learner import Learner
from auricle.training.spec import Fit, FitResult, FitSpec

if TYPE_CHECKING:
    from auricle.training.batches import Batches
    from auricle.training.loop import Trainer

CHECKPOINT_SHARE = 0.05  # of the training time, at most
TIMED_STEPS, TIMED_STACK = 6, 8


class NetworkLearner(Learner):
    has_weights = True

    @staticmethod
    def is_quick(spec: FitSpec, on_gpu: bool) -> bool:
        return spec.stackable and (spec.small or on_gpu)

    def groups(self, fits: list[Fit]) -> Iterator[list[Fit]]:
        from auricle.training.stacking import stacks

        return stacks(self.spec, fits, self._stack_size() if len(fits) > 1 else 1)

    def fit(self, group: list[Fit]) -> list[FitResult]:
        from auricle.hardware import computing
        from auricle.training.stacking import train_stack

        # How many fits a worker happens to get must not change them.
        always_vmap = self._may_stack and self.spec.small and self.allowance.stack != 1
        with computing(self.allowance.threads):
            return train_stack(self.spec, self._batches(), self.targets, group, always_vmap)

    def fit_resumably(self, fit: Fit, checkpoints: Checkpoints) -> tuple[FitResult, bytes]:
        """One fit, from its checkpoint if it has one, and its weights. In a data-parallel team, all call this."""
        from safetensors.torch import save

        from auricle.hardware import computing
        from auricle.training.loop import Trainer

        with computing(self.allowance.threads):
            trainer, due = Trainer(self.spec, self._batches(), self.targets, [fit]), 0.0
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
        from auricle.hardware import computing
        from auricle.training.loop import Trainer

        rng, training = np.random.default_rng(0), self.spec.training
        chunks = len(next(iter(self._batches().lengths.values())))
        share = min(1, TIMED_STEPS * training.batch_size / sizes[0])
        sides = [rng.integers(chunks, size=max(1, round(size * share))) for size in sizes]
        stacked = min(TIMED_STACK, self._stack_size())
        with computing(self.allowance.threads):
            trainer = Trainer(self.spec, self._batches(), self.targets, [Fit("", "", 0, *sides)] * stacked)
            trainer.run_epoch()
            started = time.perf_counter()
            trainer.run_epoch()
        epochs = min(training.epochs, training.patience_from + 2 * (training.patience or training.epochs))
        return (time.perf_counter() - started) * (epochs + 1) / share / stacked

    @property
    def _may_stack(self) -> bool:
        return self.spec.stackable and not isinstance(self.features, FeatureTable)

    def _batches(self) -> "Batches":
        from auricle.training.batches import open_batches

        return open_batches(self.features, self.allowance.features_key)

    def _stack_size(self) -> int:
        from auricle.hardware import computing
        from auricle.training.stacking import stack_size

        if not self._may_stack:
            return 1
        with computing(self.allowance.threads):
            return self.allowance.stack or stack_size(self.spec, self._batches(), self.allowance.gpu_share)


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
