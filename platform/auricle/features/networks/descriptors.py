"""Classical voice descriptors for each frame, from librosa."""

import librosa
import numpy as np
import torch
from torch import Tensor, nn


class VoiceDescriptors(nn.Module):
    """Log pitch, level, zero crossings, centroid, bandwidth, roll-off, flatness and seven contrasts."""

    def __init__(self, rate: int) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, samples: Tensor) -> Tensor:
        return torch.from_numpy(np.stack([self._describe(clip) for clip in samples.cpu().numpy()])).float()

    def _describe(self, clip: np.ndarray) -> np.ndarray:
        feature, spectrum = librosa.feature, np.abs(librosa.stft(clip))
        rows = [
            np.log(librosa.yin(clip, fmin=50, fmax=1000, sr=self.rate)),
            np.log(feature.rms(S=spectrum) + 1e-6),
            feature.zero_crossing_rate(clip),
            feature.spectral_centroid(S=spectrum, sr=self.rate),
            feature.spectral_bandwidth(S=spectrum, sr=self.rate),
            feature.spectral_rolloff(S=spectrum, sr=self.rate),
            feature.spectral_flatness(S=spectrum),
            feature.spectral_contrast(S=spectrum, sr=self.rate),
        ]
        return np.vstack(rows).T
