"""The three models on edge lists, from PyTorch Geometric's and torch's own layers."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GATConv, GCNConv, HeteroConv, global_add_pool, global_mean_pool
from torch_geometric.utils import scatter

from auricle.models import Hetero, Hgrl, Memory

CROSS = ("video", "informs", "audio")


def _links(centres: list[int], sources: int, span: int, dilation: int, own: bool) -> Tensor:
    steps = [step * dilation for step in range(-span, span + 1) if step or own]
    pairs = [(c + step, target) for target, c in enumerate(centres) for step in steps if 0 <= c + step < sources]
    return torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T.contiguous()


def clip_graph(values: dict[str, Tensor], times: dict[str, np.ndarray], config: Hetero) -> HeteroData:
    graph = HeteroData()
    for name, x in values.items():
        graph[name].x, graph[name].place = x, torch.linspace(0, 1, len(x))
        graph[name].share = torch.full((len(x),), 1 / len(x))
        reach = getattr(config, f"{name}_span"), getattr(config, f"{name}_dilation")
        graph[name, "near", name].edge_index = _links(list(range(len(x))), len(x), *reach, own=False)
    if len(values) == 2:
        centres = np.abs(times["audio"][:, None] - times["video"]).argmin(1).tolist()
        graph[CROSS].edge_index = _links(centres, len(values["video"]), config.cross_span, config.cross_dilation, True)
    return graph


class StockHetero(nn.Module):
    def __init__(self, config: Hetero, widths: dict[str, int], outputs: int) -> None:
        super().__init__()
        self.residual, self.layers = config.residual, nn.ModuleList()
        for layer in range(1, config.layers + 1):
            flows = {(name, "near", name): GCNConv(width, config.width) for name, width in widths.items()}
            if len(widths) == 2 and layer in config.fusing_layers():
                flows[CROSS] = GATConv((widths["video"], widths["audio"]), config.width, add_self_loops=False)
            self.layers.append(HeteroConv(flows, aggr="sum"))
            widths = dict.fromkeys(widths, config.width)
        self.curves = nn.ParameterDict({name: torch.ones(config.pooling_weights) for name in widths})
        self.names, self.classifier = list(widths), nn.Linear(config.width * len(widths), outputs)
        nn.init.xavier_uniform_(self.classifier.weight)

    def forward(self, batch: HeteroData) -> Tensor:
        nodes = batch.x_dict
        for number, layer in enumerate(self.layers):
            updated = {name: x.relu() for name, x in layer(nodes, batch.edge_index_dict).items()}
            nodes = {name: x + nodes[name] for name, x in updated.items()} if number and self.residual else updated
        pooled = []
        for name in self.names:
            curve, store = self.curves[name], batch[name]
            points = torch.arange(len(curve), device=curve.device)
            nearness = 1 - (store.place[:, None] * (len(curve) - 1) - points).abs()
            weighted = nodes[name] * (nearness.relu() @ curve * store.share)[:, None]
            pooled.append(global_add_pool(weighted, store.batch, batch.num_graphs))
        return self.classifier(torch.cat(pooled, 1))


class StockGated(nn.Module):
    """PyG's ResGatedGraphConv doesn't update edges, so this is the layer as its authors wrote it down."""

    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.own, self.message, self.source, self.target = (nn.Linear(before, width) for _ in range(4))
        self.edge = nn.Linear(before, width, bias=False)
        self.node_norm, self.edge_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(width)

    def forward(self, nodes: Tensor, edges: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        source, target = edge_index
        raw = self.edge(edges) + self.source(nodes).index_select(0, source) + self.target(nodes).index_select(0, target)
        gates = raw.sigmoid()
        total = scatter(gates * self.message(nodes).index_select(0, source), target, 0, len(nodes))
        new_nodes = self.node_norm(self.own(nodes) + total / (scatter(gates, target, 0, len(nodes)) + 1e-6)).relu()
        new_edges = self.edge_norm(raw).relu()
        return (nodes + new_nodes, edges + new_edges) if nodes.shape == new_nodes.shape else (new_nodes, new_edges)


def vector_graph(nodes: int, **vectors: Tensor) -> Data:
    """A complete graph with self-loops, whose node features the model makes from `vectors`."""
    pairs = torch.cartesian_prod(torch.arange(nodes), torch.arange(nodes)).T.flip(0)
    return Data(edge_index=pairs, num_nodes=nodes, **{name: vector[None] for name, vector in vectors.items()})


class StockHgrl(nn.Module):
    def __init__(self, config: Hgrl, width: int, counts: list[int]) -> None:
        super().__init__()
        self.counts, self.dropout = counts, nn.Dropout(config.dropout)
        self.embeddings = nn.ModuleList(nn.Linear(width, config.embedding) for _ in counts)
        self.to_nodes = nn.ModuleList(nn.Linear(config.embedding, count * config.node_width) for count in counts)
        self.first_edge = nn.Parameter(torch.zeros(config.node_width))
        widths = [config.node_width, *[config.hidden] * (config.layers - 1), config.node_width]
        self.layers = nn.ModuleList(StockGated(*pair) for pair in zip(widths, widths[1:]))  # noqa: RUF007
        self.readouts = nn.ModuleList(nn.Linear(count, count) for count in counts)

    def forward(self, batch: Data) -> Tensor:
        given = self.dropout(batch.audio)
        levels = [node(self.dropout(embed(given).relu())) for embed, node in zip(self.embeddings, self.to_nodes)]
        nodes, edges = torch.cat(levels, 1).view(batch.num_nodes, -1), self.first_edge.expand(batch.num_edges, -1)
        for layer in self.layers:
            nodes, edges = layer(nodes, edges, batch.edge_index)
        pooled = (nodes.amax(1) + nodes.mean(1)).view(len(given), -1)
        return torch.cat([read(part) for read, part in zip(self.readouts, pooled.split(self.counts, 1))], 1)


class StockMemoryBank(nn.Module):
    def __init__(self, config: Memory) -> None:
        super().__init__()
        self.heads, self.residual = config.heads, config.residual
        self.slots = nn.Buffer(nn.init.xavier_uniform_(torch.empty(config.slots, config.width)))
        self.read, self.compose = nn.Linear(config.slots, config.slots), nn.Linear(config.width, config.width)
        self.attention = nn.MultiheadAttention(config.width // config.heads, 1, bias=False, batch_first=True)
        nn.init.xavier_uniform_(self.compose.weight)

    def forward(self, features: Tensor) -> Tensor:
        key = self.read(features @ self.slots.T / features.shape[1] ** 0.5).softmax(1)
        parts = self.compose((features + key @ self.slots) / 2).relu().view(len(features), self.heads, -1)
        attended = self.attention(parts, parts, parts, need_weights=False)[0]
        composed = (attended + parts if self.residual else attended).relu().flatten(1)
        if self.training:
            means = self.slots.scatter_reduce(
                0, key.argmax(1, keepdim=True).expand_as(composed), composed.detach(), "mean", include_self=False
            )
            self.slots = (self.slots + means) / 2
        return composed


class StockMemory(nn.Module):
    def __init__(self, config: Memory, widths: dict[str, int], outputs: int) -> None:
        super().__init__()
        width = config.width
        self.adapters = nn.ModuleList(nn.Identity() if w == width else nn.Linear(w, width) for w in widths.values())
        self.pair = GATConv(width, width // config.heads, config.heads, add_self_loops=False)
        self.banks = nn.ModuleList(StockMemoryBank(config) for _ in range(3))
        self.classifier = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU(), nn.Linear(width, outputs))
        self.shortcut = nn.Linear(sum(widths.values()), outputs, bias=False) if config.shortcut else None
        if self.shortcut:
            nn.init.zeros_(self.shortcut.weight)

    def forward(self, batch: Data) -> Tensor:
        first, second = self.adapters[0](batch.first), self.adapters[1](batch.second)
        joint = global_mean_pool(
            self.pair(torch.stack([first, second], 1).flatten(0, 1), batch.edge_index), batch.batch, len(first)
        )
        fused = self.classifier(torch.cat([bank(x) for bank, x in zip(self.banks, (first, second, joint))], 1))
        return fused + self.shortcut(torch.cat([batch.first, batch.second], 1)) if self.shortcut else fused


def focal_loss(logits: Tensor, labels: Tensor, weights: Tensor, gamma: float, smoothing: float = 0.0) -> Tensor:
    log_p = logits.log_softmax(1)
    wanted = functional.one_hot(labels, logits.shape[1]) * (1 - smoothing) + smoothing / logits.shape[1]
    focus = (1 - log_p.exp()).clamp(min=1e-12) ** gamma if gamma else 1
    return (-(wanted * focus * log_p).sum(1) * weights[labels]).mean()
