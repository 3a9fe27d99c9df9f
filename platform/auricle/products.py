"""Faster float32 matrix products on AMD processors with AVX-512.

torch sends float32 products to MKL, which uses those instructions on Intel's processors only. oneDNN uses them
everywhere, at about twice the speed.
"""

import warnings
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

SMALLEST = 1 << 21  # multiplications; below this, oneDNN's set-up costs more than it saves


def _suits(left: Tensor, right: Tensor) -> bool:
    rows, inner, columns = *left.shape[-2:], right.shape[-1]
    fits = left.dtype == right.dtype == torch.float32 and left.dim() == right.dim() and inner == right.shape[-2]
    return fits and rows * inner * columns >= SMALLEST and min(rows, inner, columns) >= 16


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    weight = right.T if right.T.is_contiguous() else right.contiguous().T
    return torch.ops.mkldnn._linear_pointwise(left, weight, bias, "none", [], "")


def _mm(left: Tensor, right: Tensor) -> Tensor:
    return _product(left, right) if _suits(left, right) else torch.mm(left, right, out=left.new_empty(0))


def _addmm(bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if _suits(left, right) and bias.shape == right.shape[1:] and beta == alpha == 1:
        return _product(left, right, bias.contiguous())
    return torch.addmm(bias, left, right, beta=beta, alpha=alpha, out=left.new_empty(0))


def _bmm(left: Tensor, right: Tensor) -> Tensor:
    if _suits(left, right):
        return torch.stack([_product(one, other) for one, other in zip(left, right, strict=True)])
    return torch.bmm(left, right, out=left.new_empty(0))


def _baddbmm(bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if _suits(left, right) and beta == alpha == 1:
        return _bmm(left, right).add_(bias)
    return torch.baddbmm(bias, left, right, beta=beta, alpha=alpha, out=left.new_empty(0))


@cache
def prefer_onednn() -> torch.library.Library | None:
    """Replace the four kernels in this process. The replacement lasts as long as the returned library."""
    processor = Path("/proc/cpuinfo")
    if not (torch.cpu._is_avx512_supported() and processor.exists() and "AuthenticAMD" in processor.read_text()):
        return None
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        for name, kernel in {"mm": _mm, "addmm": _addmm, "bmm": _bmm, "baddbmm": _baddbmm}.items():
            library.impl(name, kernel, "CPU", allow_override=True)
    return library
