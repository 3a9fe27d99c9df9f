"""Dropout that draws a byte for each value. On a processor, torch's own draws cost more than the layers between."""

import torch
from torch import Tensor


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    """`share` is rounded to a multiple of 1/256."""
    if not training or not (dropped := min(255, round(256 * share))):
        return values
    words = torch.empty(-(-values.numel() // 8), dtype=torch.int64, device=values.device).random_(-(2**63), None)
    kept = words.view(torch.uint8)[: values.numel()].view(values.shape) >= dropped
    return values * kept.to(values.dtype).mul_(256 / (256 - dropped))
