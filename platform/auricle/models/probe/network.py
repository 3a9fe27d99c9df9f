"""A solved probe as tensors."""

import torch
from torch import Tensor, nn

from auricle.models.nodes import Inputs


class LinearProbe(nn.Module):
    """An input that is `pooled` has nodes, of which it takes the mean and the deviation."""

    def __init__(self, widths: dict[str, int], pooled: set[str], outputs: int) -> None:
        super().__init__()
        self.names, self.pooled = list(widths), pooled
        width = sum(own * (1 + (name in pooled)) for name, own in widths.items())
        self.centre, self.bias = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.zeros(outputs))
        self.weight = nn.Buffer(torch.zeros(width, outputs))

    def vectors(self, inputs: Inputs) -> Tensor:
        parts = []
        for name in self.names:
            nodes = inputs[name]
            if name in self.pooled:
                mean = nodes.mean()
                parts += [mean, nodes.mean((nodes.values - mean[:, None]).square()).sqrt()]
            else:
                parts.append(nodes.values[:, 0])
        return torch.cat(parts, -1)

    def forward(self, inputs: Inputs) -> Tensor:
        values = (self.vectors(inputs) - self.centre).nan_to_num()  # a missing covariate becomes the mean
        with torch.autocast(values.device.type, enabled=False):
            return values @ self.weight + self.bias
