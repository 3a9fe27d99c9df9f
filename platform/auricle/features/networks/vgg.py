"""VGG-16 on the MFCC image, and VGGish on log-mel patches."""

from pathlib import Path

import torch
from torch import Tensor, nn

from auricle.features.networks.spectral import IMAGENET_DEVIATION, IMAGENET_MEAN, FrontEnd, MfccImage, normalise
from auricle.features.networks.staged import Staged, load_weights, read_checkpoint, read_hub_weights


def _convolutions(channels: int, stages: list[list[int]]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for stage in stages:
        for width in stage:
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers)


def _keep_signal(network: nn.Module) -> None:
    """Without batch norm, torch's default weights let the signal fade to nothing."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)


class Vgg16Trunk(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = _convolutions(3, [[64] * 2, [128] * 2, [256] * 3, [512] * 3, [512] * 3])

    def forward(self, image: Tensor) -> Tensor:
        pixels = image.unflatten(-1, (3, -1)).permute(0, 3, 1, 2)  # [batch, coefficient, frame, plane]
        pixels = normalise(pixels, IMAGENET_MEAN, IMAGENET_DEVIATION).contiguous().permute(0, 3, 1, 2)
        return self.features(pixels).float().mean(2).mT


def vgg16(folder: Path | None) -> Staged:
    trunk = Vgg16Trunk()
    if folder is None:
        _keep_signal(trunk)
    else:
        load_weights(trunk, read_hub_weights(folder, ("features",)), folder)
    return Staged(MfccImage(32), trunk)


class VggishBands(FrontEnd):
    def __init__(self) -> None:
        super().__init__()

        def mel(hertz: Tensor) -> Tensor:
            return 1127 * torch.log1p(hertz.double() / 700)

        # The triangles are straight in mel, where torchaudio's are straight in hertz.
        low, high = mel(torch.tensor([125, 7500]))
        edges, bins = torch.linspace(low, high, 66, dtype=torch.float64), mel(torch.linspace(0, 8000, 257))
        filters = (1 - (bins[:, None] - edges[1:-1]).abs() / (edges[1] - edges[0])).clamp(min=0)
        self.filters = nn.Buffer(filters.float(), persistent=False)
        self.taper = nn.Buffer(torch.hann_window(400), persistent=False)

    def compute(self, samples: Tensor) -> Tensor:
        magnitude = torch.fft.rfft(samples.unfold(-1, 400, 160) * self.taper, 512).abs()
        return (magnitude @ self.filters + 0.01).log()


class VggishTrunk(nn.Module):
    def __init__(self, hop_frames: int) -> None:
        super().__init__()
        self.hop_frames = hop_frames
        self.features = _convolutions(1, [[64], [128], [256] * 2, [512] * 2])
        self.embeddings = nn.Sequential(
            nn.Linear(512 * 6 * 4, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 128), nn.ReLU()
        )

    def forward(self, bands: Tensor) -> Tensor:
        patches = bands.unfold(1, 96, self.hop_frames).mT  # [batch, patch, 96, 64], cut from one spectrogram
        maps = [self.features(part[:, None]).permute(0, 2, 3, 1).flatten(1) for part in patches.flatten(0, 1).split(32)]
        return self.embeddings(torch.cat(maps)).unflatten(0, patches.shape[:2])


def vggish(path: Path | None, hop_frames: int) -> Staged:
    trunk = VggishTrunk(hop_frames)
    if path is None:
        _keep_signal(trunk)
    else:
        load_weights(trunk, read_checkpoint(path), path)
    return Staged(VggishBands(), trunk)
