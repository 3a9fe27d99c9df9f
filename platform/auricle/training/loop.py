"""The training loop. It runs one fit, a stack of fits, or one worker's share of a data-parallel fit."""

import hashlib
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from auricle import hardware
from auricle.models.collectives import summed, workers
from auricle.models.nodes import Inputs
from auricle.storage.provenance import provenance
from auricle.training.batches import Source, shared_tensor
from auricle.training.losses import sample_losses, to_scores
from auricle.training.replay import Replayer
from auricle.training.scalers import fit_scalers
from auricle.training.selection import Selection
from auricle.training.spec import Fit, FitResult, FitSpec
from auricle.training.stack import Adam, Stack
from auricle.training.start import ProbeStart, earned_gain

EVALUATION_BATCHES = 2  # without gradients, this many training batches fit at once


class Trainer:
    """Fits in one stack must have the same `training.batches`."""

    def __init__(
        self, spec: FitSpec, source: Source, targets: np.ndarray, fits: list[Fit], always_vmap: bool = False
    ) -> None:
        self.started = time.perf_counter()
        self.spec, self.config, self.source, self.fits = spec, spec.training, source, fits
        self.rank = distributed.get_rank() if workers() > 1 else 0
        self.steps, self.batch = self.config.batches(len(fits[0].train))
        self.targets = shared_tensor(targets, source.device)
        permuted = any(fit.labels_from is not None for fit in fits)
        self.labels_from = np.stack([fit.labelled_as(np.arange(len(targets))) for fit in fits]) if permuted else None
        self.stack = Stack(spec, [fit.seed for fit in fits], source.device, always_vmap)
        self.adam = Adam(self.stack.tensors, self.config.weight_decay, self.config.encoder_rate)
        fit_scalers(self.stack.state, spec, source, targets, fits)
        labels = targets[:, spec.task.class_columns]
        weights = [self.config.class_weights(labels[fit.labelled_as(fit.train)], spec.task.multilabel) for fit in fits]
        self.class_weights = torch.tensor(np.stack(weights), dtype=torch.float32, device=source.device)
        self.validation, real = _padded([fit.validation for fit in fits])
        shares = _shares(real, labels[self._labelled_as(self.validation)], spec)
        self.validation_shares = torch.from_numpy(shares).to(source.device)
        self.selection = Selection(self.stack, self.config)
        self.replay = Replayer(source.device.type == "cuda" and spec.replayable and workers() == 1)
        share = -(-self.batch // workers())
        self.places = np.arange(self.rank * share, (self.rank + 1) * share) % self.batch  # this worker's, in a batch
        self.first_samples = shared_tensor(np.c_[list(map(_first_sample, fits))] + self.places, source.device)
        self.start = ProbeStart(self.stack, spec, source, targets, fits) if spec.starts_from_probe else None
        if self.start:
            self._start_from_probe()

    def _start_from_probe(self) -> None:
        self.stack.state["gain"].zero_()
        losses, right = (rows.cpu() for rows in self._validate(self.spec))
        loss, accuracy = losses.sum(1).numpy(), right.sum(1).numpy()
        counts = np.array([len(fit.validation) for fit in self.fits])
        self.selection.start_from(loss, accuracy, counts, by_accuracy=self.spec.task.single_label)
        self.probe_losses = losses.numpy() if self.spec.loss is None else self._row_losses()
        self.stack.state["gain"].fill_(1)

    def _row_losses(self) -> np.ndarray:
        """By the built-in loss, since a user's may give one number for all rows."""
        return self._validate(replace(self.spec, loss=None))[0].cpu().numpy()

    def _restore(self, checkpoint: str) -> None:
        self.stack.restore(self.selection.states[checkpoint])
        if self.start:
            gains = list(map(earned_gain, self.probe_losses, self._row_losses(), self.fits))
            self.stack.state["gain"].mul_(torch.tensor(gains, device=self.source.device))

    def _with_start(self, inputs: Inputs, rows: np.ndarray) -> Inputs:
        return self.start.added_to(inputs, rows) if self.start else inputs

    def _labelled_as(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.labels_from is None else np.take_along_axis(self.labels_from, rows, 1)

    def _targets(self, rows: np.ndarray) -> Tensor:
        targets = self.targets[torch.from_numpy(self._labelled_as(rows)).to(self.source.device, non_blocking=True)]
        if self.spec.task.rating:
            scale = self.stack.state["rating_scale"]
            targets[..., -1] = (targets[..., -1] - scale[:, :1]) / scale[:, 1:]
        return targets

    def step(self, inputs: Inputs, rows: np.ndarray, number: int, rate: float) -> Tensor:
        """Train on one batch and return each fit's loss. Nothing here waits for the device."""
        samples = self.first_samples + number * self.batch
        rate_there = torch.full((), rate, device=self.source.device)
        return self.replay(self._update, self._with_start(inputs, rows), self._targets(rows), samples, rate_there)

    def _update(self, inputs: Inputs, targets: Tensor, samples: Tensor, rate: Tensor) -> Tensor:
        with hardware.autocast(self.config.precision, self.source.device):
            outputs = self.stack(inputs, samples)
        losses = sample_losses(outputs, targets, self.class_weights, self.spec).mean(1)
        self.adam.step(losses.sum(), rate)
        return losses.detach()

    def run_epoch(self) -> None:
        epoch = self.selection.epochs
        # Seeded afresh each epoch, so that neither a restart nor a neighbour changes the draws.
        seeds = [[fit.seed, zlib.crc32(fit.fold.encode()), epoch] for fit in self.fits]
        hardware.seed(zlib.crc32(repr([seeds[0], self.rank]).encode()), self.source.device)
        orders = [self.source.shuffle(fit.train, np.random.default_rng(seed)) for fit, seed in zip(self.fits, seeds)]
        places = self.batch * np.arange(self.steps)[:, None] + self.places
        batches = list(np.stack([order.take(places, mode="wrap") for order in orders], 1))  # each [fit, sample]
        self.stack.network.train()
        total = torch.zeros(len(self.fits), device=self.source.device)
        for step, (rows, inputs) in enumerate(zip(batches, self.source.batches(batches)), epoch * self.steps):
            total += self.step(inputs, rows, step, self.config.rate(step, self.steps))
        measures = torch.stack(
            [summed(total) / (workers() * self.steps), *(rows.sum(1) for rows in self._validate(self.spec))]
        )
        self.selection.record(measures.cpu().numpy(), by_accuracy=self.spec.task.single_label)

    def _validate(self, spec: FitSpec) -> tuple[Tensor, Tensor]:
        """Each row's share of the loss and of the accuracy."""
        outputs, targets = self._outputs(self.validation, self._validating), self._targets(self.validation)
        # The shares balance the classes already.
        weights = self.class_weights if self.spec.task.multilabel else torch.ones_like(self.class_weights)
        counts = [len(fit.validation) for fit in self.fits]
        loss = sample_losses(outputs, targets, weights, spec, counts) * self.validation_shares
        logits, labels = (values[..., self.spec.task.class_columns] for values in (outputs, targets))
        if self.spec.task.single_label:
            right = (logits.argmax(-1) == labels.argmax(-1)).float()
        else:
            right = ((logits > 0) == (labels > 0)).float().mean(-1)
        return loss, right * self.validation_shares

    def _validating(self, inputs: Inputs, rows: np.ndarray) -> Tensor:
        return self.replay(self._in_training_precision, self._with_start(inputs, rows))

    def _in_training_precision(self, inputs: Inputs) -> Tensor:
        with hardware.autocast(self.config.precision, self.source.device):
            return self.stack(inputs)

    def _infer(self, rows: np.ndarray, forward: Callable[[Inputs, np.ndarray], Any]) -> Iterator[tuple[slice, Any]]:
        """Each batch of `rows` goes to exactly one worker."""
        size = min(EVALUATION_BATCHES * self.config.batch_size, -(-rows.shape[1] // workers()))
        parts = [slice(at, at + size) for at in range(0, rows.shape[1], size)][self.rank :: workers()]
        self.stack.network.eval()
        for part, inputs in zip(parts, self.source.batches([rows[:, part] for part in parts]) if parts else ()):
            with torch.no_grad(), hardware.autocast("float32", self.source.device):
                result = forward(inputs, rows[:, part])
            yield part, result

    def _outputs(self, rows: np.ndarray, forward: Callable[[Inputs, np.ndarray], Tensor]) -> Tensor:
        outputs = torch.zeros(*rows.shape, self.spec.task.outputs, device=self.source.device)
        for part, result in self._infer(rows, forward):
            outputs[:, part] = result
        return summed(outputs)

    def finish(self) -> list[FitResult]:
        """Score the test rows in float32 at both checkpoints, and leave the chosen one in the stack."""
        self.replay.graphs.clear()
        self.replay.enabled = False
        rows, real = _padded([fit.test for fit in self.fits])
        scores = {}
        for checkpoint in ("first", "last"):
            self._restore(checkpoint)
            outputs = self._outputs(rows, lambda inputs, _: self.stack(inputs))
            scores[checkpoint] = to_scores(outputs, self.spec, self.stack.state["rating_scale"]).cpu().numpy()
        details = self._details(rows, real) if hasattr(self.stack.network.model, "explain") else {}
        if self.config.checkpoint == "first":
            self._restore("first")
        parameters = sum(weight.numel() for weight in self.adam.weights.values()) // len(self.fits)
        seconds = (time.perf_counter() - self.started) / len(self.fits)
        device = self.source.device
        made = provenance(
            self.spec.code, hardware.device_name(device), hardware.resolved(self.config.precision, device)
        )
        results, curves = [], self.selection.curves()
        for at, fit in enumerate(self.fits):
            own = np.stack([scores["first"][at], scores["last"][at]])[:, : len(fit.test)]
            if self.selection.diverged[at] or not np.isfinite(own).all():
                results.append(FitResult.failed(fit, "training diverged; lower training.learning_rate", made))
            else:
                explained = {name: values[at] for name, values in details.items()}
                results.append(
                    FitResult(fit.key, fit.fold, fit.seed, own, curves[at], explained, parameters, seconds, made)
                )
        return results

    def _details(self, rows: np.ndarray, real: np.ndarray) -> dict[str, np.ndarray]:
        """What the model explains of itself, averaged over the test rows that this worker sees."""
        totals: dict[str, np.ndarray] = {}
        seen = np.zeros((len(rows), 1), np.float32)
        for part, result in self._infer(rows, lambda inputs, _: self.stack(inputs, explain=True)):
            seen += real[:, part].sum(1, keepdims=True)
            for name, values in result.items():
                totals[name] = totals.get(name, 0) + (values.flatten(2).cpu().numpy() * real[:, part, None]).sum(1)
        return {name: total / seen.clip(min=1) for name, total in totals.items()}

    def run(self) -> list[FitResult]:
        while not self.selection.done:
            self.run_epoch()
        return self.finish()

    def checkpoint(self) -> dict[str, Tensor]:
        """Everything that a restart needs. The tensors are the live ones."""
        parts = {"weights": self.stack.state, "moments": self.adam.moments, **self.selection.states}
        flat = {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()}
        return flat | {"steps": self.adam.steps, "history": torch.from_numpy(np.stack(self.selection.history))}

    def resume(self, saved: dict[str, Tensor]) -> None:
        for measures in saved["history"].numpy():
            self.selection.record(measures, by_accuracy=self.spec.task.single_label)
        for name, tensor in self.checkpoint().items():
            tensor.copy_(saved[name])


def _first_sample(fit: Fit) -> int:
    """Where the numbers of a fit's training samples start, far from any other fit's."""
    return int.from_bytes(hashlib.blake2b(f"{fit.seed}/{fit.fold}".encode(), digest_size=7).digest())


def _padded(rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """[fit, longest] rows, each fit repeating its own, and which of them count."""
    longest = max(map(len, rows))
    return np.stack([np.resize(own, longest) for own in rows]), np.arange(longest) < np.c_[list(map(len, rows))]


def _shares(real: np.ndarray, labels: np.ndarray, spec: FitSpec) -> np.ndarray:
    """Each validation row's share of its fit's score. Classes count equally unless class weights are off."""
    shares = real.astype(np.float32)
    if spec.task.single_label and spec.training.class_weight != "none":
        counts = (labels * shares[..., None]).sum(1, keepdims=True)
        shares /= (labels * counts).sum(-1)
    return shares / shares.sum(1, keepdims=True)
