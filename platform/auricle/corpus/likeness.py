"""Whether two files hold one recording, whatever their codec, rate, level or delay. It runs in a decoder process."""

from typing import NamedTuple

import numpy as np

from auricle.corpus.audio import audio_chunks
from auricle.corpus.chunks import Chunking
from auricle.corpus.media import Recording, describe
from auricle.corpus.video import video_chunks

OPENING_SECONDS, OPENING_RATE = 10, 4000
SILENT_PEAK = 1e-4  # -80 dB of full scale
BITS = 256
# Bands from 30 to 1800 Hz, narrower where heart sounds and voices have their detail.
_EDGES = (OPENING_SECONDS * np.linspace(30**0.6, 1800**0.6, BITS + 2) ** (1 / 0.6)).astype(int)
FRAME = 256
FLOOR = 1e-5  # of the loudest patch's power; a codec keeps little below it
SOUNDS_ALIKE = 0.8
COHERENT = {0.1: 0.6, 0.5: 0.45, 3.0: 0.3}  # by seconds: short sounds agree more by chance
FEWEST_PATCHES = 6
PICTURES_ALIKE = 12  # the mean difference, of 255


def _opening(recording: Recording) -> np.ndarray:
    """The first seconds that aren't silent; no samples if none is."""
    for chunk in audio_chunks(recording, OPENING_RATE, Chunking(seconds=OPENING_SECONDS)):
        if len(chunk.values) and np.ptp(chunk.values) >= 2 * SILENT_PEAK:
            return chunk.values - np.median(chunk.values)  # some codecs remove an offset
    return np.zeros(0, np.float32)


class Glance(NamedTuple):
    """What a file's header and opening show."""

    sketch: str  # "" if there is no sound
    seconds: float
    sample_rate: int | None
    channels: int | None
    level: float  # dB of full scale, below 2 kHz


def glance(recording: Recording) -> Glance:
    header = describe(recording)
    samples = _opening(recording) if header.sample_rate else np.zeros(0, np.float32)
    level = 10 * np.log10(np.square(samples).sum() / max(1, len(samples)) + 1e-12)
    return Glance(_sketch(samples), header.seconds, header.sample_rate, header.channels, round(float(level), 2))


def _sketch(samples: np.ndarray) -> str:
    """The ups and downs of the spectrum's fine detail as hex digits.

    A delay or padding leaves the magnitudes as they are, and a level or a filter those of neighbouring bands alike.
    """
    power = np.abs(np.fft.rfft(samples, OPENING_SECONDS * OPENING_RATE)) ** 2
    bands = np.add.reduceat(power, _EDGES)[:-1] / np.diff(_EDGES)
    return np.packbits(np.diff(bands) > 0).tobytes().hex() if len(samples) else ""


def are_copies(first: Recording, second: Recording) -> bool:
    return (
        _same_length(first, second) and _same_sound(_opening(first), _opening(second)) and _same_picture(first, second)
    )


def _same_length(first: Recording, second: Recording) -> bool:
    """Two broadcasts may open with one jingle."""
    shorter, longer = sorted((one.end or describe(one).seconds) - one.start for one in (first, second))
    return longer <= OPENING_SECONDS or not shorter or longer - shorter <= 0.3 + 0.02 * longer


def _same_sound(one: np.ndarray, other: np.ndarray) -> bool:
    """Two takes of one tone or sweep correlate too, so their faint detail must agree as well.

    A steady sound leaves that detail between its harmonics, and a changing one between its moments.
    """
    if np.array_equal(one, other):
        return True
    longer = max(len(one), len(other))
    one, other = _aligned(one, other)
    if len(one) < max(FRAME, longer / 4):
        return False
    coherent = np.interp(len(one) / OPENING_RATE, list(COHERENT), list(COHERENT.values()))
    for patches in (_spectrum_patches, _spectrogram_patches):
        overall, in_detail = _agreement(patches(one), patches(other))
        if overall < SOUNDS_ALIKE or in_detail < coherent:
            return False
    return True


def _aligned(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parts that coincide."""
    size = 1 << (len(one) + len(other)).bit_length()
    cross = np.fft.rfft(one, size) * np.fft.rfft(other, size).conj()
    # Flattening the spectrum keeps a pitch's period from passing for the delay.
    lag = int(np.abs(np.fft.irfft(cross / (np.abs(cross) ** 0.75 + 1e-12), size)).argmax())
    one, other = (one[lag:], other) if lag < len(one) else (one, other[min(size - lag, len(other) - 1) :])
    one, other = one[: len(other)], other[: len(one)]
    return one - one.mean(), other - other.mean()


def _spectrum_patches(samples: np.ndarray) -> np.ndarray:
    """Runs of neighbouring bins of the whole opening's spectrum."""
    bins = np.fft.rfft(samples * np.hanning(len(samples)))
    width = max(24, len(bins) // 100)
    return bins[: len(bins) // width * width].reshape(-1, width)


def _spectrogram_patches(samples: np.ndarray) -> np.ndarray:
    """Four neighbouring bins of the spectrogram, over all of its frames."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, FRAME)[:: FRAME // 2]
    return np.fft.rfft(frames * np.hanning(FRAME))[:, :-1].T.reshape(FRAME // 8, -1)


def _agreement(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """Coherence with each value counted by its power, and counted alike. A filter may turn each patch's phase."""
    cross = one * other.conj()
    overall = np.abs(cross.sum(1)).sum() / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-20)
    heard = np.logical_and(*((power := np.square(np.abs(side)).mean(1)) > FLOOR * power.max() for side in (one, other)))
    if heard.sum() < FEWEST_PATCHES:
        return overall, 0.0
    phases = cross[heard] / (np.abs(cross[heard]) + 1e-3 * FLOOR * np.abs(cross).mean(1).max())
    return overall, float(np.mean(np.abs(phases.sum(1)) / np.abs(phases).sum(1)))


def _same_picture(first: Recording, second: Recording) -> bool:
    """True unless both have one, and they differ."""
    chunking = Chunking(seconds=OPENING_SECONDS)
    one, other = (next(video_chunks(recording, 1, 8, chunking), None) for recording in (first, second))
    if one is None or other is None:
        return True
    count = min(len(one.values), len(other.values))
    return bool(np.abs(one.values[:count].astype(int) - other.values[:count]).mean() < PICTURES_ALIKE)
