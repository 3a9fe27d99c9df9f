"""Losses for each sample of each fit in a stack. Outputs and targets are [fit, sample, column]."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from auricle.training.config import Recipe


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


def sample_losses(outputs: Tensor, targets: Tensor, class_weights: Tensor, recipe: Recipe) -> Tensor:
    """[fit, sample]. The rating is in standard units in both."""
    task, training = recipe.task, recipe.training
    events, coarse, rating = recipe.model.loss_weights()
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


def to_scores(outputs: Tensor, recipe: Recipe, rating_scale: Tensor) -> Tensor:
    """Probabilities, and the rating in its own units. `rating_scale` is [..., 2]: mean and deviation."""
    task, scores = recipe.task, torch.sigmoid(outputs)
    if task.single_label:
        scores[..., task.class_columns] = outputs[..., task.class_columns].softmax(-1)
    if task.rating:
        scores[..., -1] = rating_scale[..., :1] + rating_scale[..., 1:] * outputs[..., -1]
    return scores
