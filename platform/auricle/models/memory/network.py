"""Two embeddings, a third from a GAT over them, and a memory for each."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from auricle.models.collectives import summed
from auricle.models.memory.config import Memory
from auricle.models.nodes import Inputs

MODES = ("first", "second", "joint")
SMALLEST_BLAS_PRODUCT = 400  # multiplications; below it, torch's bmm runs a plain loop at a tenth of the speed


def _xavier(count: int, rows: int, columns: int) -> Tensor:
    return torch.stack([nn.init.xavier_uniform_(torch.empty(rows, columns)) for _ in range(count)])


def _softmax(scores: Tensor) -> Tensor:
    """Over a short last dimension, which is too short to vectorise where it is."""
    return scores.movedim(-1, 0).float().contiguous().softmax(0).movedim(0, -1)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attention within each of [set, token, width]."""
    sets, tokens, width = queries.shape
    if tokens * tokens * width >= SMALLEST_BLAS_PRODUCT or sets % len(MODES):
        return torch.bmm(_softmax(torch.bmm(queries, keys.mT)).to(values.dtype), values)
    # Small sets share a product, each in a diagonal block of its own.
    side = len(MODES) * tokens
    queries, keys, values = (part.view(-1, side, width) for part in (queries, keys, values))
    scores = torch.bmm(queries, keys.mT).view(-1, len(MODES), tokens, len(MODES), tokens).diagonal(0, 1, 3)
    weights = _softmax(scores.mT).to(values.dtype).mT.diag_embed(0, 1, 3)
    return torch.bmm(weights.view(-1, side, side), values).view(sets, tokens, width)


class PairAttention(nn.Module):
    """The mean of a multi-head GAT's output on the complete graph of two nodes."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, width, bias=False)
        self.roles = nn.Parameter(_xavier(2, heads, width // heads))  # a node as source, and as target
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, pair: Tensor) -> Tensor:
        nodes = self.project(pair)  # [2, batch, width]
        # Each head scores its own part of a node: one product with a block-diagonal matrix.
        blocks = self.roles[:, :, None] * torch.eye(self.heads, device=nodes.device)[..., None]
        source, target = functional.linear(nodes, blocks.view(2 * self.heads, -1)).float().chunk(2, -1)
        scores = functional.leaky_relu(target[:, None] + source, 0.2)  # [target, source, batch, head]
        # A softmax over two sources is a sigmoid, and the mean over targets is the mean of their weights.
        share = (scores[:, 0] - scores[:, 1]).sigmoid().mean(0)[..., None].to(nodes.dtype)
        first, second = nodes.unflatten(-1, (self.heads, -1)).unbind()
        return torch.addcmul(second, share, first - second).flatten(1) + self.bias.to(nodes.dtype)


class Memories(nn.Module):
    """Separate memories, one for each mode, computed together. Tensors are [mode, batch, ...]."""

    def __init__(self, modes: int, config: Memory) -> None:
        super().__init__()
        width, slots, part = config.width, config.slots, config.width // config.heads
        self.heads, self.residual = config.heads, config.residual
        self.slots = nn.Buffer(_xavier(modes, slots, width))
        self.read_weight = nn.Parameter(torch.eye(slots).repeat(modes, 1, 1))
        self.read_bias = nn.Parameter(torch.zeros(modes, 1, slots))
        self.compose_weight = nn.Parameter(_xavier(modes, width, width))
        self.compose_bias = nn.Parameter(torch.zeros(modes, 1, width))
        # Query times key, and value times output: each pair only ever appears as its product.
        self.affinity = nn.Parameter(_xavier(modes, part, part))
        self.value = nn.Parameter(_xavier(modes, part, part))

    def read(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The key, [mode, batch, slot], and the slots averaged under it."""
        slots = self.slots.to(features.dtype, copy=True)  # the write below must not touch what backward needs
        match = torch.bmm(features, slots.mT) * features.shape[-1] ** -0.5
        key = _softmax(torch.baddbmm(self.read_bias, match, self.read_weight))
        return key, torch.bmm(key.to(features.dtype), slots)

    def compose(self, features: Tensor, recalled: Tensor) -> Tensor:
        mixed = torch.baddbmm(
            self.compose_bias.to(features.dtype), (features + recalled) * 0.5, self.compose_weight
        ).relu_()
        # Attention runs across a sample's own sub-spaces, never across the batch.
        parts = mixed.view(len(mixed), -1, self.value.shape[-1])  # [mode, batch * head, part]
        queries, values = torch.bmm(parts, self.affinity * parts.shape[-1] ** -0.5), torch.bmm(parts, self.value)
        attended = _attend(*(x.view(-1, self.heads, parts.shape[-1]) for x in (queries, parts, values))).view_as(mixed)
        return (attended + mixed if self.residual else attended).relu()

    @torch.no_grad()
    def write(self, key: Tensor, composed: Tensor) -> None:
        """Average each slot with the mean of the outputs that chose it, so that their order doesn't matter."""
        chose = key.max(-1).indices[:, None] == torch.arange(key.shape[-1], device=key.device)[:, None]
        counts = summed(chose.sum(-1, keepdim=True).float())
        means = summed(torch.bmm(chose.to(composed.dtype), composed).float()) / counts.clamp(min=1)
        self.slots.add_((means - self.slots) * (counts > 0) * 0.5)

    def forward(self, features: Tensor) -> Tensor:
        key, recalled = self.read(features)
        composed = self.compose(features, recalled)
        if self.training:
            self.write(key, composed)
        return composed


class MemoryFusion(nn.Module):
    def __init__(self, config: Memory, widths: dict[str, int], outputs: int) -> None:
        super().__init__()
        width = config.width
        self.adapters = nn.ModuleDict(
            {name: nn.Identity() if given == width else nn.Linear(given, width) for name, given in widths.items()}
        )
        self.pair = PairAttention(width, config.heads)
        self.memories = Memories(len(MODES), config)
        self.classifier = nn.Sequential(nn.Linear(len(MODES) * width, width), nn.ReLU(), nn.Linear(width, outputs))
        self.shortcuts = nn.ModuleDict(
            {name: nn.Linear(given, outputs, False) for name, given in widths.items() if config.shortcut}
        )
        for weight in self.shortcuts.parameters():
            nn.init.zeros_(weight)

    def modes(self, inputs: Inputs) -> Tensor:
        pair = torch.stack([adapter(inputs[name].values[:, 0]) for name, adapter in self.adapters.items()])
        pair = pair.to(inputs["first"].values.dtype)  # under vmap, a bias would raise it to float32
        return torch.cat([pair, self.pair(pair)[None]])

    def forward(self, inputs: Inputs) -> Tensor:
        fused = self.classifier(self.memories(self.modes(inputs)).transpose(0, 1).flatten(1))
        # With so few outputs, the product is faster this way round.
        for name, layer in self.shortcuts.items():
            fused = fused + (cast(Tensor, layer.weight) @ inputs[name].values[:, 0].T).T
        return fused

    def explain(self, inputs: Inputs) -> dict[str, Tensor]:
        """How strongly each sample reads each slot."""
        return {f"slots/{mode}": key for mode, key in zip(MODES, self.memories.read(self.modes(inputs))[0].unbind())}
