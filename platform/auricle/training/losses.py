"""Losses for each sample of each fit in a stack. Outputs and targets are [fit, sample, column]."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from auricle.errors import UserError
from auricle.training.spec import FitSpec


def _focused(log_p: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^gamma log p. The floor keeps the gradient finite where p rounds to 1."""
    return -log_p * (-log_p.expm1()).clamp(min=1e-12) ** gamma if gamma else -log_p


def focal(logits: Tensor, targets: Tensor, weights: Tensor, gamma: float, smoothing: float) -> Tensor:
    soft = targets * (1 - smoothing) + smoothing / targets.shape[-1] if smoothing else targets
    return (soft * _focused(logits.log_softmax(-1), gamma)).sum(-1) * (targets * weights).sum(-1)


def binary_focal(logits: Tensor, targets: Tensor, weights: Tensor | float, gamma: float, smoothing: float) -> Tensor:
    soft = targets * (1 - smoothing) + smoothing / 2 if smoothing else targets
    present, absent = _focused(logsigmoid(logits), gamma), _focused(logsigmoid(-logits), gamma)
    return (weights * soft * present + (1 - soft) * absent).mean(-1)


def _users_losses(outputs: Tensor, targets: Tensor, class_weights: Tensor, spec: FitSpec) -> Tensor:
    """[sample], for one fit. A loss that is already a mean counts for each sample, and can't be weighted by class."""
    assert spec.loss
    loss = spec.loss.to(outputs.device) if isinstance(spec.loss, torch.nn.Module) else spec.loss
    losses = loss(outputs, targets)
    if not isinstance(losses, Tensor) or losses.shape not in ((), outputs.shape[:1], outputs.shape):
        found = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        raise UserError(f"The loss returned {found}. It must return a tensor: one number, or one for each sample.")
    if not losses.dim():
        return losses.expand(len(outputs))
    losses = losses.mean(1) if losses.dim() == 2 else losses
    return losses * (targets[:, spec.task.class_columns] @ class_weights) if spec.task.single_label else losses


def sample_losses(
    outputs: Tensor, targets: Tensor, class_weights: Tensor, spec: FitSpec, counts: list[int] | None = None
) -> Tensor:
    """[fit, sample]. The rating is in standard units in both. Samples past a fit's count are padding."""
    if spec.loss is not None:
        samples = outputs.shape[1]
        each = zip(outputs, targets, class_weights, counts or [samples] * len(outputs))
        losses = [_users_losses(own[:count], wanted[:count], weights, spec) for own, wanted, weights, count in each]
        return torch.stack([pad(own, (0, samples - len(own))) for own in losses])
    task, training = spec.task, spec.training
    events, coarse, rating = spec.model.loss_weights()
    parts = []
    if task.classes:
        loss, own = binary_focal if task.multilabel else focal, task.class_columns
        shape = training.focal_gamma, training.label_smoothing
        parts.append(events * loss(outputs[..., own], targets[..., own], class_weights[:, None], *shape))
    if task.coarse and coarse:
        own = task.coarse_columns
        parts.append(coarse * binary_focal(outputs[..., own], targets[..., own], 1.0, 0, 0))
    if task.rating:
        parts.append(rating * (outputs[..., -1] - targets[..., -1]).square())
    return sum(parts[1:], parts[0])


def to_scores(outputs: Tensor, spec: FitSpec, rating_scale: Tensor) -> Tensor:
    """Probabilities, and the rating in its own units. `rating_scale` is [..., 2]: mean and deviation."""
    task, scores = spec.task, torch.sigmoid(outputs)
    if task.single_label:
        scores[..., task.class_columns] = outputs[..., task.class_columns].softmax(-1)
    if task.rating:
        scores[..., -1] = rating_scale[..., :1] + rating_scale[..., 1:] * outputs[..., -1]
    return scores
