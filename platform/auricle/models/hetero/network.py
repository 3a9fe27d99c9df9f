"""GCNs within each modality and a GAT from video to audio, as dense matrix products."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, linear

from auricle.models.dropout import dropout
from auricle.models.hetero.config import Hetero
from auricle.models.hetero.graph import edges, gcn_weights
from auricle.models.nodes import Inputs, Nodes

EXPLAINED_STEPS = 40


def _xavier(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


class Gcn(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.weight, self.bias = _xavier(width, before), nn.Parameter(torch.zeros(width))

    def forward(self, nodes: Tensor, adjacency: Tensor, other_bias: Tensor | None = None) -> Tensor:
        bias = self.bias if other_bias is None else self.bias + other_bias
        bias = bias.to(nodes.dtype)  # under vmap, it would raise the nodes to float32
        if nodes.shape[-1] <= len(self.weight):  # mix neighbours on the narrower side
            return linear(torch.bmm(adjacency, nodes), self.weight, bias)
        return torch.baddbmm(bias, adjacency, linear(nodes, self.weight))


class VideoToAudio(nn.Module):
    """A bipartite GAT, or without attention the plain mean of the linked video nodes."""

    def __init__(self, video: int, audio: int, width: int, attention: bool) -> None:
        super().__init__()
        self.attention = attention
        self.source, self.bias = _xavier(width, video), nn.Parameter(torch.zeros(width))
        if attention:
            self.target, self.from_source, self.from_target = (
                _xavier(width, audio),
                _xavier(1, width),
                _xavier(1, width),
            )

    def forward(self, video: Tensor, audio: Tensor, linked: Tensor) -> tuple[Tensor, Tensor]:
        """The weights, [batch, audio, video], and the messages that they mix."""
        messages = linear(video, self.source)
        if not self.attention:
            return linked / linked.sum(-1, keepdim=True).clamp(min=1), messages
        # Audio nodes are projected only to be scored, so the two steps fold into one vector.
        scores = linear(audio, self.from_target @ self.target).float() + linear(messages, self.from_source).mT
        scores = leaky_relu(scores, 0.2).masked_fill(~linked, -1e30)
        return scores.softmax(-1) * linked, messages


class Layer(nn.Module):
    def __init__(self, before: dict[str, int], config: Hetero, fuses: bool) -> None:
        super().__init__()
        self.within = nn.ModuleDict({name: Gcn(width, config.width) for name, width in before.items()})
        fuses = fuses and len(before) == 2
        self.across = VideoToAudio(before["video"], before["audio"], config.width, config.attention) if fuses else None

    def forward(self, nodes: dict[str, Tensor], adjacency: dict[str, Tensor]) -> dict[str, Tensor]:
        updated = {}
        for name, values in nodes.items():
            if name == "audio" and self.across is not None:
                own = self.within[name](values, adjacency[name], self.across.bias)
                updated[name] = torch.baddbmm(own, *self.across(nodes["video"], values, adjacency["cross"])).relu_()
            else:
                updated[name] = self.within[name](values, adjacency[name]).relu()
        return updated


class Pooling(nn.Module):
    """Learned weights lie on a curve over the clip's own length, so that any length works."""

    def __init__(self, kind: str, points: int) -> None:
        super().__init__()
        self.kind = kind
        self.curve = nn.Parameter(torch.ones(points)) if kind == "learned" else None

    def weights(self, mask: Tensor) -> Tensor:
        count = mask.sum(1, keepdim=True).clamp(min=1)
        if self.curve is None:
            return mask / (count if self.kind == "mean" else torch.ones_like(count))
        last = len(self.curve) - 1
        place = (torch.arange(mask.shape[1], device=mask.device) * last / (count - 1).clamp(min=1)).clamp(max=last)
        below = place.long().clamp(max=last - 1)
        return torch.lerp(self.curve[below], self.curve[below + 1], place - below) * mask / count

    def forward(self, nodes: Tensor, mask: Tensor) -> Tensor:
        if self.kind == "max":
            return (nodes * mask[..., None]).amax(1)  # nodes are never negative
        return torch.bmm(self.weights(mask)[:, None], nodes)[:, 0]


class HeteroGraph(nn.Module):
    def __init__(self, config: Hetero, widths: dict[str, int], outputs: int) -> None:
        super().__init__()
        self.config = config
        hidden, fusing = dict.fromkeys(widths, config.width), config.fusing_layers()
        self.layers = nn.ModuleList(
            Layer(hidden if n else widths, config, n + 1 in fusing) for n in range(config.layers)
        )
        self.pooling = nn.ModuleDict({name: Pooling(config.pooling, config.pooling_weights) for name in widths})
        self.classifier = nn.Linear(config.width * (len(widths) if config.combine == "join" else 1), outputs)
        nn.init.xavier_uniform_(self.classifier.weight)

    def embed(self, inputs: Inputs) -> dict[str, Tensor]:
        """Each modality's nodes after the last layer, [batch, nodes, width]."""
        nodes = {name: given.values for name, given in inputs.items()}
        kind = next(iter(nodes.values())).dtype
        links = edges(inputs, self.config)
        adjacency = {
            name: linked if name == "cross" else gcn_weights(linked).to(kind) for name, linked in links.items()
        }
        for number, layer in enumerate(self.layers):
            given = {name: dropout(x, self.config.dropout, self.training) for name, x in nodes.items()}
            updated = layer(given, adjacency)
            skip = number and self.config.residual
            nodes = {name: x + nodes[name] for name, x in updated.items()} if skip else updated
        return nodes

    def _restrained(self, inputs: Inputs) -> Inputs:
        """Pictures tell clips apart so easily that a small corpus gets memorised by them."""
        if len(inputs) < 2:
            return inputs
        values, mask, times = inputs["video"]
        if self.training and (share := self.config.video_dropout):
            # A batch is in random order, so hiding evenly spaced clips needs no random numbers.
            hidden = (torch.arange(len(mask) + 1, device=mask.device) * share).floor().diff() > 0
            mask = mask & ~hidden[:, None]
        gain = self.config.video_gain
        return inputs | {"video": Nodes(values if gain == 1 else values * gain, mask, times)}

    def forward(self, inputs: Inputs) -> Tensor:
        inputs = self._restrained(inputs)
        pooled = [self.pooling[name](nodes, inputs[name].mask) for name, nodes in self.embed(inputs).items()]
        return self.classifier(torch.cat(pooled, -1) if self.config.combine == "join" else torch.stack(pooled).sum(0))

    def explain(self, inputs: Inputs) -> dict[str, Tensor]:
        """Each node's share of the pooled vector, at even steps through the chunk; 1 is an equal share."""
        inputs, shares = self._restrained(inputs), {}
        for name, nodes in self.embed(inputs).items():
            mask = inputs[name].mask
            pooling = self.pooling[name]
            assert isinstance(pooling, Pooling)
            size, count = (pooling.weights(mask) * nodes.norm(dim=-1)).abs(), mask.sum(1, keepdim=True)
            steps = (torch.arange(EXPLAINED_STEPS, device=mask.device) * count) // EXPLAINED_STEPS
            shares[f"time/{name}"] = (size * count / size.sum(1, keepdim=True).clamp(min=1e-12)).gather(1, steps)
        return shares
