"""Where torch computes, and in which precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch

from auricle import processor


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_name(place: torch.device) -> str:
    return f"GPU ({torch.cuda.get_device_name(place)})" if place.type == "cuda" else processor.name()


@cache
def has_bfloat16(place: torch.device) -> bool:
    if place.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return processor.has_bfloat16()


def resolved(precision: str, place: torch.device) -> str:
    """bfloat16 or float32, also for `auto`."""
    if precision != "auto":
        return precision
    return "bfloat16" if has_bfloat16(place) else "float32"


def autocast(precision: str, place: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(place.type, torch.bfloat16, enabled=resolved(precision, place) == "bfloat16")


@contextmanager
def computing(threads: int | None = None) -> Iterator[None]:
    """Set torch up for many similar steps, and leave it as it was, since the process may be the user's."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    # Adam's moments decay into subnormal numbers, which processors handle slowly.
    torch.set_flush_denormal(True)
    gpus = [torch.cuda.current_device()] if device().type == "cuda" else []
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
