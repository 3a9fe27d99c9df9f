"""A model with what surrounds it: scalers fitted on its training rows, and any encoder that trains with it."""

import torch
from torch import Tensor, nn

from auricle.features.pipeline import summarise, to_nodes
from auricle.features.spec import STATISTICS, FeatureSpec
from auricle.features.table import COVARIATES
from auricle.models.nodes import Inputs, Nodes
from auricle.models.probe.network import LinearProbe
from auricle.training.spec import FitSpec

PROBE_OUTPUTS = "probe outputs"  # an input that stands in for the probe's own; no model names one so


class Scaler(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.mean, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def forward(self, nodes: Nodes) -> Nodes:
        values, kind = (nodes.values - self.mean).mul_(self.scale), nodes.values.device.type
        return nodes._replace(
            values=values.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else values
        )


class Tuned(nn.Module):
    """An encoder's trunk, applied to its stored front end."""

    def __init__(self, features: FeatureSpec, pretrained: bool) -> None:
        super().__init__()
        encoder = features.encoder if pretrained else features.encoder.without_weights()
        staged = encoder.build().eval()
        self.features, self.trunk = features, staged.get_submodule("trunk")
        with torch.no_grad():
            width = staged(torch.zeros(1, round(encoder.min_seconds * encoder.sample_rate))).shape[-1]
        self.width = width * max(1, len(features.statistics))

    def forward(self, nodes: Nodes) -> Nodes:
        # A training batch is padded by repetition and runs as one, for batch norm's sake.
        # Otherwise each length runs apart, so that padding can't change a prediction.
        if self.training:
            return self._encode(nodes.values, nodes.times)
        lengths = nodes.mask.sum(1).clamp(min=1)
        groups = [(lengths == length).nonzero()[:, 0] for length in lengths.unique()]
        parts = [self._encode(nodes.values[at, : lengths[at[0]]], nodes.times[at, : lengths[at[0]]]) for at in groups]
        order = torch.cat(groups).argsort()
        padded = (nn.utils.rnn.pad_sequence([row for part in field for row in part], True) for field in zip(*parts))
        return Nodes(*(field[order] for field in padded))

    def _encode(self, front: Tensor, times: Tensor) -> Nodes:
        frames, first, step = self.trunk(front).float(), 0.0, 0.0
        if self.features.statistics:
            frames = summarise(frames)[:, [STATISTICS.index(name) for name in self.features.statistics]].flatten(1)[
                :, None
            ]
        else:
            frames, first, step = to_nodes(frames, float(times[0, -1] + times[0, 0]), self.features)
        position = torch.arange(frames.shape[1], device=frames.device).expand(frames.shape[:2])
        # The features drift as the trunk learns, so a fitted scaler would go stale.
        return Nodes(nn.functional.layer_norm(frames, frames.shape[-1:]), position >= 0, first + position * step)


class Covariates(nn.Module):
    """A regression on the table's columns, fitted before the model, which learns what is left."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.centre, self.bias = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.zeros(outputs))
        self.weight = nn.Buffer(torch.zeros(width, outputs))

    def forward(self, nodes: Nodes) -> Tensor:
        values = (nodes.values[:, 0] - self.centre).nan_to_num()
        return (values[..., None] * self.weight).sum(1) + self.bias  # a matrix product would be cast to bfloat16


class Network(nn.Module):
    def __init__(self, spec: FitSpec, pretrained: bool = True) -> None:
        super().__init__()
        stages: dict[str, Tuned | Scaler] = {
            name: Tuned(features, pretrained) if features.encoder.finetune else Scaler(spec.widths[name])
            for name, features in spec.inputs.items()
        }
        self.inputs = nn.ModuleDict(stages)
        self.model = spec.model.build({name: stage.width for name, stage in stages.items()}, spec.task)
        self.rating_scale = nn.Buffer(torch.tensor([0.0, 1.0]))
        self.probe, self.covariates = None, None
        if spec.starts_from_probe:
            self.probe = LinearProbe(spec.widths_with_covariates, spec.node_inputs, spec.task.outputs)
            self.gain = nn.Buffer(torch.ones(()))  # of the model beside the probe; 0 leaves the probe alone
        elif spec.covariates:
            self.covariates = Covariates(spec.covariates, spec.task.outputs)

    def forward(self, inputs: Inputs, explain: bool = False) -> Tensor | dict[str, Tensor]:
        prepared = {name: stage(inputs[name]) for name, stage in self.inputs.items()}
        if explain:
            return self.model.explain(prepared)  # type: ignore[operator]
        outputs = self.model(prepared).float()
        if self.probe is not None:
            start = inputs[PROBE_OUTPUTS].values[:, 0] if PROBE_OUTPUTS in inputs else self.probe(inputs)
            return start + self.gain * outputs
        return outputs if self.covariates is None else outputs + self.covariates(inputs[COVARIATES])
