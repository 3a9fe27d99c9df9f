"""Dropout whose masks are a hash of a number for each sample.

So a fit has the same masks in any stack, on any device or worker, and after a restart. A value takes one byte of the
hash, since on a processor torch's own draws cost more than the layers between.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

import torch
from torch import Tensor

# Large odd numbers, which keep the counters of samples, calls and values apart.
_BY_SAMPLE, _BY_CALL, _BY_WORD = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, -0x61C8864680B583EB

_drawing = ContextVar[tuple[Tensor, Iterator[int]] | None]("drawing", default=None)


@contextmanager
def drawing(samples: Tensor | None) -> Iterator[None]:
    """Around one forward pass. `samples` is [batch], int64: a number that no other sample or step has."""
    token = _drawing.set(None if samples is None else (samples, count()))
    try:
        yield
    finally:
        _drawing.reset(token)


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    """`values` is [batch, ...], and padding its second dimension changes no mask. `share` is rounded to 1/256."""
    if not training or not (dropped := min(255, round(256 * share))):
        return values
    samples, calls = _drawing.get() or (torch.randint(2**62, (len(values),), device=values.device), count())
    starts = samples * _BY_SAMPLE + next(calls) * _BY_CALL % 2**63
    kept = _RandomBytes.apply(starts, values.shape[1:].numel()) >= dropped
    return values * kept.view(values.shape).to(values.dtype).mul_(256 / (256 - dropped))


class _RandomBytes(torch.autograd.Function):
    """`each` bytes for every start. As a Function it hides its change of type, which vmap may refuse."""

    @staticmethod
    def forward(starts: Tensor, each: int) -> Tensor:
        words = _mixed(starts[..., None] + torch.arange(-(-each // 8), device=starts.device) * _BY_WORD)
        return words.view(torch.uint8)[..., :each]

    @staticmethod
    def setup_context(ctx: object, inputs: object, output: object) -> None:
        """Integers have no gradient."""

    @staticmethod
    def vmap(info: object, dims: tuple[int, None], starts: Tensor, each: int) -> tuple[Tensor, int]:  # type: ignore[override]
        return _RandomBytes.apply(starts, each), dims[0]


def _mixed(words: Tensor) -> Tensor:
    """SplitMix64's output function. Products wrap around."""
    words = _folded(words, 30).mul_(-0x40A7B892E31B1A47)
    words = _folded(words, 27).mul_(-0x6B2FB644ECCEEE15)
    return _folded(words, 31)


def _folded(words: Tensor, bits: int) -> Tensor:
    return words.bitwise_xor_((words >> bits).bitwise_and_(2 ** (64 - bits) - 1))  # the shift is signed
