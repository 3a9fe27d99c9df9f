"""What is done to a chunk's samples before they are encoded: to every chunk, or only to copies for training."""

import re
import zlib
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from auricle.errors import UserError
from auricle.settings import Settings

FILTER_ORDER = 4
QUIETER_NOISE = 20  # decibels; a copy's noise lies this far below its loudest, at most
USUAL_AMOUNTS = {"speed": 0.1, "gain": 6.0, "noise": 20.0, "mask": 0.1}
USUAL_COPIES = 2


def _as_pair(given: Any) -> Any:
    return re.split(r"\s*[-,:]\s*", given.lower().removesuffix("hz").strip()) if isinstance(given, str) else given


def _draws(samples: np.ndarray, copy: int) -> np.random.Generator:
    """Seeded by the sound itself, so that neither its file's name nor its worker matters."""
    return np.random.default_rng([zlib.crc32(samples.tobytes()), copy])


def _with_noise(samples: np.ndarray, decibels_below: float, rng: np.random.Generator) -> np.ndarray:
    level = np.sqrt(np.square(samples, dtype=float).mean()) * 10 ** (-decibels_below / 20)
    return samples + level * rng.standard_normal(len(samples))


class Sound(Settings):
    """It applies to test rows too, and to what a saved model predicts."""

    band: Annotated[tuple[float, float] | None, BeforeValidator(_as_pair)] = None  # in hertz
    noise: float | None = Field(None, ge=-30, le=100)  # white, at this signal-to-noise ratio in decibels

    @model_validator(mode="after")
    def _band_rises(self) -> Self:
        if self.band and not 0 <= self.band[0] < self.band[1]:
            raise ValueError("The band goes from a lower frequency to a higher one, as in [25, 400]")
        return self

    def noisy(self, samples: np.ndarray) -> np.ndarray:
        return samples if self.noise is None else _with_noise(samples, self.noise, _draws(samples, 0))

    def filtered(self, samples: np.ndarray, rate: float) -> np.ndarray:
        """Butterworth, forwards and backwards. A limit of 0, or of half the rate or more, cuts nothing."""
        low, high = self.band or (0, rate)
        if low >= rate / 2:
            raise UserError(f"sound.band starts at {low:g} Hz, but the encoder hears up to {rate / 2:g} Hz. Lower it.")
        if not low and high >= rate / 2:
            return samples
        from scipy import signal

        kind, edges = ("lowpass", high) if not low else ("highpass", low) if high >= rate / 2 else ("band", [low, high])
        sections = signal.butter(FILTER_ORDER, edges, kind, fs=rate, output="sos")
        return signal.sosfiltfilt(sections, samples, padlen=min(len(samples) - 1, round(rate / (low or high))))


class Augment(Settings):
    """Altered copies of each chunk. A fit trains on the copies of its training rows, and sees no others."""

    copies: int = Field(0, ge=0, le=32)
    speed: float = Field(0.0, ge=0, le=0.5)  # so much slower, so much faster, or as it is
    gain: float = Field(0.0, ge=0, le=60)  # decibels either way, at most
    noise: float | None = Field(None, ge=-30, le=100)  # the lowest signal-to-noise ratio, in decibels
    mask: float = Field(0.0, ge=0, le=0.9)  # the largest share of the time that is silenced

    @model_validator(mode="before")
    @classmethod
    def _completed(cls, given: Any) -> Any:
        """An amount implies copies, and copies imply amounts."""
        if not isinstance(given, dict) or not given:
            return given
        if not given.keys() & USUAL_AMOUNTS.keys():
            return USUAL_AMOUNTS | given
        return {"copies": USUAL_COPIES} | given

    def each_copy(self) -> list["Copy"]:
        amounts = self.model_dump(exclude={"copies"})
        alters = self.speed or self.gain or self.mask or self.noise is not None
        return [Copy(number=number + 1, **amounts) for number in range(self.copies if alters else 0)]


class Copy(Settings):
    """One of the copies. It doesn't depend on how many there are."""

    number: int
    speed: float
    gain: float
    noise: float | None
    mask: float

    def altered(self, samples: np.ndarray, rate: float) -> np.ndarray:
        import soxr

        rng = _draws(samples, self.number)
        # Three speeds, taken in turn, so that chunks of one length still share a batch.
        if (speed := 1 + self.speed * (-1, 1, 0)[(self.number - 1) % 3]) != 1:
            faster = soxr.resample(samples, rate * speed, rate)
            samples = faster if len(faster) else samples
        samples = samples * 10 ** (rng.uniform(-self.gain, self.gain) / 20)
        if self.noise is not None:
            samples = _with_noise(samples, self.noise + rng.uniform(0, QUIETER_NOISE), rng)
        silenced = int(rng.uniform(0, self.mask) * len(samples))
        start = rng.integers(len(samples) - silenced + 1)
        samples[start : start + silenced] = 0
        return samples
