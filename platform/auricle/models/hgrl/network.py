"""A node for each class, each coarse class and the rating, joined by a gated GCN."""

import torch
from torch import Tensor, nn

from auricle.corpus.task import Task
from auricle.errors import UserError
from auricle.models.dropout import dropout
from auricle.models.hgrl.config import Hgrl
from auricle.models.hgrl.gated import GatedLayer
from auricle.models.nodes import Inputs

MAX_NODES = 600
POOLED_AT_START = 2.5  # about the maximum plus the mean of a few dozen rectified standard normals


def hierarchy_links(task: Task) -> Tensor:
    """[target, source]: each class with its coarse class, the top level with the rating, each node with itself."""
    linked = torch.eye(task.outputs, dtype=torch.bool)
    for child, parent in enumerate(task.parents):
        linked[child, len(task.classes) + parent] = True
    if task.rating:
        linked[task.coarse_columns if task.coarse else task.class_columns, -1] = True
    return linked | linked.T


class HierarchicalGraph(nn.Module):
    def __init__(self, config: Hgrl, width: int, task: Task) -> None:
        super().__init__()
        if task.outputs > MAX_NODES:
            raise UserError(
                f"HGRL's graph would have {task.outputs} nodes; the limit is {MAX_NODES}. Set data.classes."
            )
        self.counts = [count for count in (len(task.classes), len(task.coarse), int(task.rating)) if count]
        self.embeddings = nn.Linear(width, len(self.counts) * config.embedding)
        self.dropout = config.dropout
        self.to_nodes = nn.ModuleList(nn.Linear(config.embedding, count * config.node_width) for count in self.counts)
        self.first_edge = nn.Parameter(torch.zeros(config.node_width))
        widths = [config.node_width, *[config.hidden] * (config.layers - 1), config.node_width]
        self.layers = nn.ModuleList(
            GatedLayer(widths[n], widths[n + 1], n == config.layers - 1) for n in range(config.layers)
        )
        self.readouts = nn.ModuleList(nn.Linear(count, count) for count in self.counts)
        with torch.no_grad():  # each node starts as the evidence for its own class
            for readout in self.readouts.children():
                nn.init.eye_(readout.get_parameter("weight"))
                readout.get_parameter("bias").fill_(-POOLED_AT_START)
        links = hierarchy_links(task).flatten().nonzero()[:, 0] if config.edges == "hierarchy" else None
        self.register_buffer("links", links, persistent=False)

    def forward(self, inputs: Inputs) -> Tensor:
        given = dropout(inputs["audio"].values[:, 0], self.dropout, self.training)
        embeddings = dropout(self.embeddings(given).relu_(), self.dropout, self.training)
        levels = zip(self.to_nodes, embeddings.chunk(len(self.counts), -1), self.counts)
        nodes = torch.cat([layer(part).unflatten(-1, (count, -1)) for layer, part, count in levels], 1)
        edges: Tensor = self.first_edge
        for layer in self.layers:
            nodes, edges = layer(nodes, edges, self.links)
        pooled = nodes.amax(-1) + nodes.mean(-1)
        with torch.autocast(pooled.device.type, enabled=False):
            return torch.cat([read(part) for read, part in zip(self.readouts, pooled.float().split(self.counts, 1))], 1)
