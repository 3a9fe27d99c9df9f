"""This machine's processor and allocator, without importing torch."""

import ctypes
import platform
import sys
from functools import cache
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@cache
def _description() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    first_core = info.read_text().partition("\n\n")[0] if info.exists() else ""
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first_core.splitlines())}


def name() -> str:
    return f"CPU ({_description().get('model name', platform.machine())})"


def has_bfloat16() -> bool:
    """True only for real instructions; emulated bfloat16 is slower than float32."""
    return bool({"avx512_bf16", "amx_bf16"} & set(_description().get("flags", "").split()))


def keep_freed_memory() -> None:
    """For a worker. glibc hands large blocks back when they are freed, so every step would fault them in again."""
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
