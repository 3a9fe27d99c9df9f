"""A model, an encoder, a metric and a loss of your own. extending.md has the commands that use them."""

import numpy as np
import torch
from torch import Tensor, nn

import auricle
from auricle import features, models
from auricle.corpus.task import Task
from auricle.models.nodes import Inputs


class GatedMean(nn.Module):
    def __init__(self, before: int, width: int, outputs: int) -> None:
        super().__init__()
        self.hidden, self.classifier = nn.Linear(before, 2 * width), nn.Linear(width, outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        audio = inputs["audio"]  # values [batch, nodes, width], with a mask and times
        return self.classifier(audio.mean(nn.functional.glu(self.hidden(audio.values))))


@models.register
class Gated(models.ModelConfig):
    name = "gated"

    width: int = 32  # a setting: --set model.width=64, or model.width in a search space

    def build(self, widths: dict[str, int], task: Task) -> nn.Module:
        return GatedMean(widths["audio"], self.width, task.outputs)


class BandEnergies(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, samples: Tensor) -> Tensor:
        power = torch.fft.rfft(samples.unfold(1, 400, 160) * torch.hann_window(400, device=samples.device)).abs() ** 2
        return (nn.functional.adaptive_avg_pool1d(power, self.count) + 1e-6).log()  # [batch, frames, width]


@features.register
class Bands(features.EncoderConfig):
    name = "bands"

    count: int = 20

    def build(self) -> nn.Module:
        return BandEnergies(self.count)


@auricle.register_metric
def worst_recall(truth: np.ndarray, predicted: np.ndarray) -> float:
    return min((predicted[truth == one] == one).mean() for one in np.unique(truth))


@auricle.register_loss
def brier(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs.softmax(1) - targets).square().sum(1)  # one for each sample
