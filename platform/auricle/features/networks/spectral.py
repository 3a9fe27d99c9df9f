"""Log-mel and MFCC front ends. They run in float32, and no clip is affected by its batch."""

import math

import torch
from torch import Tensor, nn

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Slaney's mel scale is a straight line up to its knee, and a logarithm from there.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, math.log(6.4) / 27


def _mels(hertz: float) -> float:
    share = hertz / _KNEE_HERTZ
    return _KNEE_MELS * share if share < 1 else _KNEE_MELS + math.log(share) / _LOG_STEP


def mel_filters(rate: int, bins: int, bands: int, low: float, high: float) -> Tensor:
    """[bins, bands]: triangles of equal area. Not torchaudio's, so that Whisper runs where that isn't installed."""
    mels = torch.linspace(_mels(low), _mels(high), bands + 2, dtype=torch.float64)
    corners = _KNEE_HERTZ * torch.where(mels < _KNEE_MELS, mels / _KNEE_MELS, (_LOG_STEP * (mels - _KNEE_MELS)).exp())
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = torch.linspace(0, rate // 2, bins, dtype=torch.float64)[:, None]
    height = torch.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clamp(min=0)
    return (2 * height / (right - left)).float()


class FrontEnd(nn.Module):
    def forward(self, samples: Tensor) -> Tensor:
        with torch.autocast(samples.device.type, enabled=False):
            return self.compute(samples)

    def compute(self, samples: Tensor) -> Tensor:
        raise NotImplementedError


class LogMelBands(FrontEnd):
    """Decibels of power in Slaney mel bands, [batch, frames, bands]."""

    def __init__(
        self,
        rate: int,
        length: int,
        hop: int,
        bands: int,
        band_limits: tuple[float, float] | None = None,
        taper: str = "hann",
        pad: str = "constant",
    ) -> None:
        super().__init__()
        self.length, self.hop, self.pad = length, hop, pad
        low, high = band_limits or (0, rate / 2)
        self.filters = nn.Buffer(mel_filters(rate, length // 2 + 1, bands, low, high), persistent=False)
        self.taper = nn.Buffer(getattr(torch, f"{taper}_window")(length), persistent=False)

    def compute(self, samples: Tensor) -> Tensor:
        frames = nn.functional.pad(samples, [self.length // 2] * 2, self.pad).unfold(-1, self.length, self.hop)
        spectrum = torch.fft.rfft(frames * self.taper)
        power = torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)
        return 10 * (power @ self.filters).clamp(min=1e-10).log10()


def within_decibels(levels: Tensor, span: float) -> Tensor:
    """Floor each clip at `span` below its own peak."""
    return torch.maximum(levels, levels.amax((1, 2), keepdim=True) - span)


class MfccWithDeltas(FrontEnd):
    """librosa's default MFCCs with their first and second deltas, [batch, frames, 3 * coefficients]."""

    def __init__(self, coefficients: int, rate: int = 22_050, hop: int = 512) -> None:
        from torchaudio.functional import create_dct

        super().__init__()
        self.bands = LogMelBands(rate, 4 * hop, hop, 128)
        self.cosines = nn.Buffer(create_dct(coefficients, 128, "ortho"), persistent=False)
        # Derivatives of a line and a parabola fitted to nine frames.
        line = torch.arange(-4.0, 5.0)
        bend = line.square() - line.square().mean()
        slopes = torch.stack([line / line.square().sum(), 2 * bend / bend.square().sum()], 1)
        self.slopes = nn.Buffer(slopes, persistent=False)

    def compute(self, samples: Tensor) -> Tensor:
        mfcc = within_decibels(self.bands(samples), 80) @ self.cosines
        deltas = (mfcc.unfold(1, 9, 1) @ self.slopes).mT.flatten(2)
        # The four frames at each end share the nearest whole fit.
        nearest = (torch.arange(mfcc.shape[1], device=mfcc.device) - 4).clamp(0, deltas.shape[1] - 1)
        return torch.cat([mfcc, deltas[:, nearest]], -1)


class MfccImage(MfccWithDeltas):
    """Each of the three planes stretched to the full range of a picture, here 0 to 1."""

    def compute(self, samples: Tensor) -> Tensor:
        planes = super().compute(samples).unflatten(-1, (3, -1))  # [batch, frames, plane, coefficient]
        low, high = planes.amin((1, 3), keepdim=True), planes.amax((1, 3), keepdim=True)
        # A flat plane holds only rounding error, which must not be stretched into a picture.
        return ((planes - low) / (high - low).clamp(min=0.1)).flatten(2)


def normalise(pictures: Tensor, mean: tuple[float, ...], deviation: tuple[float, ...]) -> Tensor:
    """Pictures with colour last, from 0 to 1, in a network's own range."""
    return (pictures - pictures.new_tensor(mean)) / pictures.new_tensor(deviation)
