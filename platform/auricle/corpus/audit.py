"""Listening to every recording before any training: what is unreadable, silent, clipped or there twice."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from auricle.corpus.audio import audio_chunks, sound_blocks, to_mono
from auricle.corpus.chunks import Chunking
from auricle.corpus.decoder import Decoder
from auricle.corpus.media import Recording, Unreadable
from auricle.storage.files import in_threads

SILENT_PEAK = 1e-4  # -80 dB of full scale
CLIPPED_SHARE = 0.001
OPENING_SECONDS, OPENING_RATE = 20, 4000
CELLS = 16
LOOKS_ALIKE, SOUNDS_ALIKE = 0.95, 0.97


@dataclass(frozen=True)
class Heard:
    seconds: float
    sample_rate: int
    channels: int
    peak: float
    level: float  # dB of full scale
    clipped: float  # the share of samples at full scale
    digest: str  # of the decoded samples
    sketch: np.ndarray  # a coarse spectrogram of unit length, which survives re-encoding


def _at_opening_rate(samples: np.ndarray, rate: int) -> np.ndarray:
    import soxr

    return soxr.resample(to_mono(samples[: OPENING_SECONDS * rate]), rate, OPENING_RATE)


def listen(recording: Recording) -> Heard:
    count, peak, energy, clipped, digest, opening = 0, 0.0, 0.0, 0, hashlib.sha256(), []
    for block, rate in sound_blocks(recording):
        if count < OPENING_SECONDS * rate:
            opening.append(block)
        size = np.abs(block).max(1)
        count, peak, energy = count + len(block), max(peak, size.max()), energy + np.square(block).mean(1).sum()
        clipped += int((size >= 0.999).sum())
        digest.update(block.tobytes())
    level = 10 * np.log10(energy / count + 1e-12)
    sketch = _sketch(_at_opening_rate(np.concatenate(opening), rate))
    return Heard(
        count / rate, rate, block.shape[1], float(peak), float(level), clipped / count, digest.hexdigest(), sketch
    )


def _sketch(samples: np.ndarray) -> np.ndarray:
    size = max(4 * CELLS, -(-len(samples) // CELLS))
    pieces = np.pad(samples, (0, CELLS * size - len(samples))).reshape(CELLS, size)
    power = np.abs(np.fft.rfft(pieces * np.hanning(size))) ** 2
    cells = np.add.reduceat(power, np.linspace(0, power.shape[1], 2 * CELLS, endpoint=False).astype(int), 1)
    levels = np.log(cells + 1e-4 * cells.max() + 1e-20).ravel()
    levels -= levels.mean()
    return (levels / max(1e-9, np.linalg.norm(levels))).astype(np.float32)


def likeness(first: Recording, second: Recording) -> float:
    """The peak correlation of two openings, whatever their level, rate or codec delay."""
    chunking = Chunking(seconds=OPENING_SECONDS)
    one, other = (next(audio_chunks(recording, OPENING_RATE, chunking)).values for recording in (first, second))
    size = 1 << (len(one) + len(other)).bit_length()
    # Padding the spectrum interpolates between lags, since a codec's delay is no whole number of these samples.
    products = 4 * np.fft.irfft(np.fft.rfft(one, size) * np.fft.rfft(other, size).conj(), 4 * size)
    return float(np.abs(products).max() / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-12))


def in_decoders(function: Callable[..., Any], jobs: list[tuple[Recording, ...]]) -> Iterator[Any]:
    """Each job's result, or its `Unreadable`, with a decoder process for each core."""
    own = threading.local()
    with ExitStack() as stack:

        def run(job: tuple[Recording, ...]) -> Any:
            if not hasattr(own, "decoder"):
                own.decoder = stack.enter_context(Decoder())
            try:
                return own.decoder.call(function, *job)
            except Unreadable as error:
                return error

        yield from in_threads(run, jobs, os.cpu_count() or 1)


def duplicates(recordings: list[Recording], heard: dict[int, Heard]) -> list[list[int]]:
    """Groups of rows with the same sound: sample for sample, or after re-encoding."""
    from scipy.cluster.hierarchy import DisjointSet

    groups, first = DisjointSet(heard), dict[str, int]()
    for row, found in heard.items():
        if found.peak >= SILENT_PEAK:
            groups.merge(row, first.setdefault(found.digest, row))
    pairs = _similar_pairs({row: heard[row] for row in first.values()})
    for (one, other), alike in zip(
        pairs, list(in_decoders(likeness, [(recordings[a], recordings[b]) for a, b in pairs]))
    ):
        if isinstance(alike, float) and alike >= SOUNDS_ALIKE:
            groups.merge(one, other)
    return sorted(sorted(group) for group in groups.subsets() if len(group) > 1)


def _similar_pairs(heard: dict[int, Heard]) -> list[tuple[int, int]]:
    """Each recording with its nearest of about the same length, if that is near enough to be worth a listen."""
    rows = sorted(heard, key=lambda row: heard[row].seconds)
    seconds, sketches = np.array([heard[row].seconds for row in rows]), np.array([heard[row].sketch for row in rows])
    slack, pairs = 0.15 + 0.01 * seconds, set()
    for at in range(0, len(rows), 512):
        own = np.arange(at, min(at + 512, len(rows)))
        near = np.arange(*np.searchsorted(seconds, [(seconds - slack)[at], (seconds + slack)[own[-1]]]))
        comparable = (np.abs(seconds[own, None] - seconds[near]) <= slack[own, None]) & (own[:, None] != near)
        similarity = sketches[own] @ sketches[near].T * comparable
        for one, other, value in zip(own, near[similarity.argmax(1)], similarity.max(1)):
            if value >= LOOKS_ALIKE:
                pairs.add((min(rows[one], rows[other]), max(rows[one], rows[other])))
    return sorted(pairs)
