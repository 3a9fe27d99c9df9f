"""The hetero paper's baselines, on the same nodes as its graph."""

import torch
from torch import Tensor, nn

from auricle.models.nodes import Inputs, Nodes


class Recurrent(nn.Module):
    def __init__(self, before: int, width: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(before, width, layers, batch_first=True)

    def forward(self, nodes: Nodes) -> Tensor:
        with torch.autocast(nodes.values.device.type, enabled=False):  # rounding adds up along a sequence
            return self.lstm(nodes.values.float())[0]


class Residual(nn.Module):
    def __init__(self, before: int, width: int, blocks: int, kernel: int) -> None:
        super().__init__()
        self.stem = nn.Conv1d(before, width, 1)
        self.steps = nn.ModuleList(
            nn.Sequential(nn.Conv1d(width, width, kernel, padding="same", bias=False), nn.BatchNorm1d(width))
            for _ in range(2 * blocks)
        )

    def forward(self, nodes: Nodes) -> Tensor:
        real = nodes.mask[:, None]  # zeroed padding looks like the end of the clip
        state = self.stem(nodes.values.mT) * real
        for first, second in zip(self.steps[::2], self.steps[1::2]):
            state = (state + second(first(state).relu() * real)).relu() * real
        return state.mT


class Branches(nn.Module):
    """A network for each modality, averaged over time and joined."""

    def __init__(self, branches: dict[str, nn.Module], width: int, outputs: int) -> None:
        super().__init__()
        self.branches = nn.ModuleDict(branches)
        self.classifier = nn.Linear(width * len(branches), outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.classifier(torch.cat([x.mean(self.branches[name](x)) for name, x in inputs.items()], -1))
