"""The HGRL paper's baselines on log-mel frames. They average over time, so that any length works."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from auricle.models.baselines.vectors import dense_layers
from auricle.models.nodes import Inputs


class FrameDnn(nn.Module):
    def __init__(self, bands: int, width: int, outputs: int) -> None:
        super().__init__()
        self.layers = dense_layers([bands] + [width << layer for layer in range(4)])
        self.classifier = nn.Linear(width << 3, outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.classifier(inputs["audio"].mean(self.layers(inputs["audio"].values)))


class SpectrogramCnn(nn.Module):
    def __init__(self, bands: int, width: int, layers: int, outputs: int, transformer: bool) -> None:
        super().__init__()
        widths = [1] + [width << layer for layer in range(layers)]
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(*pair, 3, padding=1, bias=False), nn.BatchNorm2d(pair[1]), nn.ReLU())
            for pair in pairwise(widths)
        )
        self.frames = nn.Linear(widths[-1] * -(-bands // 2**layers), widths[-1])
        self.encoder = (
            nn.TransformerEncoderLayer(widths[-1], 4, 4 * widths[-1], batch_first=True) if transformer else None
        )
        self.classifier = nn.Linear(widths[-1], outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        nodes = inputs["audio"]
        maps, mask = nodes.values[:, None] * nodes.mask[:, None, :, None], nodes.mask
        for layer in self.layers:
            maps, mask = functional.max_pool2d(layer(maps) * mask[:, None, :, None], 2, ceil_mode=True), mask[:, ::2]
        frames = self.frames(maps.transpose(1, 2).flatten(2)).relu()
        if self.encoder is not None:
            frames = self.encoder(frames, src_key_padding_mask=~mask)
        return self.classifier(nodes._replace(mask=mask).mean(frames))
