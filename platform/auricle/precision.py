"""Where a worker computes, and in which precision."""

import ctypes
import sys
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch

from auricle.products import prefer_onednn

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_bfloat16(place: torch.device) -> bool:
    """True only for real instructions; emulated bfloat16 is slower than float32."""
    if place.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def reduced(precision: str, place: torch.device) -> bool:
    return precision == "bfloat16" or (precision == "auto" and has_bfloat16(place))


def autocast(precision: str, place: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(place.type, torch.bfloat16, enabled=reduced(precision, place))


def prepare_worker(threads: int) -> None:
    """Tune a process that Auricle owns for many similar steps."""
    torch.set_num_threads(threads)
    prefer_onednn()
    # Adam's moments decay into subnormal numbers, which processors handle slowly.
    torch.set_flush_denormal(True)
    if sys.platform == "linux":
        # glibc hands large blocks back to the kernel when they are freed, so every step would fault them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
