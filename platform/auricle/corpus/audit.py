"""Listening to every recording before any training: what is unreadable, silent, clipped or there twice."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from auricle.corpus.audio import sound_blocks
from auricle.corpus.likeness import SILENT_PEAK
from auricle.corpus.media import Recording

CLIPPED_SHARE = 0.001


@dataclass(frozen=True)
class Heard:
    seconds: float
    sample_rate: int
    channels: int
    peak: float
    level: float  # dB of full scale
    clipped: float  # the share of samples at full scale
    digest: str  # of the decoded samples


def listen(recording: Recording) -> Heard:
    count, peak, energy, clipped, digest = 0, 0.0, 0.0, 0, hashlib.sha256()
    for block, rate in sound_blocks(recording):  # noqa: B007
        size = np.abs(block).max(1)
        count, peak, energy = count + len(block), max(peak, size.max()), energy + np.square(block).mean(1).sum()
        clipped += int((size >= 0.999).sum())
        digest.update(block.tobytes())
    level = 10 * np.log10(energy / count + 1e-12)
    return Heard(count / rate, rate, block.shape[1], float(peak), float(level), clipped / count, digest.hexdigest())


def duplicates(recordings: list[Recording], sounds: np.ndarray, heard: list[Heard]) -> list[list[int]]:
    """Groups of rows with the same stretch of the same sound, or with equal samples. Silence is nobody's copy."""
    from scipy.cluster.hierarchy import DisjointSet

    alike = defaultdict[object, list[int]](list)
    for row, (one, sound) in enumerate(zip(recordings, sounds)):
        if not heard or heard[row].peak >= SILENT_PEAK:
            alike[sound, one.start, one.end].append(row)
            alike[heard[row].digest if heard else row].append(row)
    groups = DisjointSet(range(len(recordings)))
    for first, *others in alike.values():
        for row in others:
            groups.merge(first, row)
    return [sorted(group) for group in groups.subsets() if len(group) > 1]
