"""SoundNet (Aytar et al. 2016) up to its fifth block."""

from pathlib import Path

from torch import Tensor, nn

from auricle.features.networks.staged import Staged, load_weights, read_checkpoint

# (channels, kernel, pooling)
BLOCKS = [(16, 64, 8), (32, 32, 8), (64, 16, 1), (128, 8, 1), (256, 4, 4)]


class Waveform(nn.Module):
    def forward(self, samples: Tensor) -> Tensor:
        return 256 * samples[..., None]


class SoundNetTrunk(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        before = 1
        for number, (channels, kernel, pooling) in enumerate(BLOCKS, 1):
            convolution = nn.Conv2d(before, channels, (kernel, 1), (2, 1), (kernel // 2, 0))
            block = nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ReLU(), nn.MaxPool2d((pooling, 1)))
            self.add_module(f"conv{number}", block)
            before = channels

    def forward(self, waveform: Tensor) -> Tensor:
        maps = waveform[:, None]
        for block in self.children():
            maps = block(maps)
        return maps[..., 0].mT


def soundnet(path: Path | None) -> Staged:
    trunk = SoundNetTrunk()
    if path is not None:
        load_weights(trunk, read_checkpoint(path), path)
    return Staged(Waveform(), trunk)
