"""CNN14 of PANNs (Kong et al. 2020), with its checkpoint's names."""

from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional

from auricle.features.networks.spectral import LogMelBands
from auricle.features.networks.staged import Staged, load_weights, read_checkpoint

BLOCKS = 6


class Block(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)

    def forward(self, maps: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_())).relu_()


class Cnn14Trunk(nn.Module):
    def __init__(self, channels: int, embedding: bool) -> None:
        super().__init__()
        widths = [1] + [channels << block for block in range(BLOCKS)]
        self.bn0 = nn.BatchNorm2d(64)
        for block in range(BLOCKS):
            self.add_module(f"conv_block{block + 1}", Block(widths[block], widths[block + 1]))
        self.fc1 = nn.Linear(widths[-1], widths[-1]) if embedding else None

    def forward(self, bands: Tensor) -> Tensor:
        maps = self.bn0(bands.mT[..., None]).transpose(1, 3)  # [batch, 1, frames, bands]
        for block in range(1, BLOCKS + 1):
            maps = self.get_submodule(f"conv_block{block}")(maps)
            maps = functional.dropout(functional.avg_pool2d(maps, 2) if block < BLOCKS else maps, 0.2, self.training)
        frames = maps.float().mean(3).mT
        if self.fc1 is None:
            return frames
        return self.fc1(frames.amax(1, keepdim=True) + frames.mean(1, keepdim=True)).relu()


def cnn14(path: Path | None, front_end: str, channels: int, embedding: bool) -> Staged:
    trunk = Cnn14Trunk(channels, embedding)
    if path is not None:
        checkpoint = read_checkpoint(path)
        load_weights(trunk, checkpoint.get("model", checkpoint), path)
    # HGRL's frames are 46 ms long and overlap by a third.
    length, hop, taper = (1472, 981, "hamming") if front_end == "hgrl" else (1024, 320, "hann")
    return Staged(LogMelBands(32_000, length, hop, 64, (50, 14_000), taper, pad="reflect"), trunk)
