"""Cutting a stream of samples or frames into overlapping chunks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from auricle.settings import Settings

MIN_NEW_SHARE = 0.1


class Chunking(Settings):
    seconds: float = Field(10.0, ge=0.05, le=600)
    overlap: float = Field(0.0, ge=0, le=0.95)
    short: Literal["keep", "drop"] = "keep"

    @property
    def hop(self) -> float:
        return self.seconds * (1 - self.overlap)


@dataclass(frozen=True)
class Chunk:
    """Chunk `index` starts at index * hop in every stream of a recording, which is how they are matched."""

    index: int
    values: np.ndarray  # time first
    lead: float  # seconds from the chunk's start to its first value
    seconds: float


def cut(blocks: Iterable[np.ndarray], rate: float, chunking: Chunking, position: int = 0) -> Iterator[Chunk]:
    """Chunks of a stream whose first value is number `position` on the recording's time line."""
    size = max(1, round(chunking.seconds * rate))
    held: list[np.ndarray] = []
    index, end, covered = 0, position, 0

    def begin() -> int:
        return round(index * chunking.hop * rate)

    def chunk() -> Chunk:
        values = held[0][max(0, begin() - position) : max(0, begin() + size - position)]
        return Chunk(index, values, max(0, position - begin()) / rate, len(values) / rate)

    for block in blocks:
        held.append(block)
        end += len(block)
        if end < begin() + size:
            continue
        held = [np.concatenate(held)]
        while end >= begin() + size:
            if len((whole := chunk()).values):
                yield whole
                covered = begin() + size
            index += 1
        spent = min(max(0, begin() - position), len(held[0]))
        held, position = [held[0][spent:]], position + spent
    # A last, shorter chunk must add something that the one before it lacks.
    adds_enough = not covered or end - covered >= MIN_NEW_SHARE * size
    if held and chunking.short == "keep" and adds_enough and end > max(begin(), position):
        held = [np.concatenate(held)]
        yield chunk()
