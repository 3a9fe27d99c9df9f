"""A clip's edges as dense matrices, indexed [clip, target, source]."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from auricle.errors import UserError
from auricle.models.hetero.config import LinkedNodes
from auricle.models.nodes import Inputs, Nodes

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

MAX_NODES = 4096


def within_reach(offsets: Tensor, span: int, dilation: int) -> Tensor:
    """True at 0, d, 2d, ... span * d steps on both sides."""
    return (offsets.abs() <= span * dilation) & (offsets % dilation == 0)


def own_edges(nodes: Nodes, span: int, dilation: int) -> Tensor:
    """One band for the whole batch, with self-loops, cut off at each clip's end."""
    if (count := nodes.mask.shape[1]) > MAX_NODES:
        raise UserError(f"A chunk has {count} nodes; the limit is {MAX_NODES}. Raise the hop or lower chunks.seconds.")
    position = torch.arange(count, device=nodes.mask.device)
    return within_reach(position[:, None] - position, span, dilation) & nodes.mask[:, :, None] & nodes.mask[:, None]


def cross_edges(audio: Nodes, video: Nodes, span: int, dilation: int) -> Tensor:
    """Edges into each audio node, centred on the video node nearest in time."""
    apart = (audio.times[:, :, None] - video.times[:, None]).abs().masked_fill(~video.mask[:, None], torch.inf)
    offsets = torch.arange(video.mask.shape[1], device=apart.device) - apart.argmin(-1, keepdim=True)
    return within_reach(offsets, span, dilation) & audio.mask[:, :, None] & video.mask[:, None]


def edges(inputs: Inputs, config: LinkedNodes) -> dict[str, Tensor]:
    reach = {"audio": (config.audio_span, config.audio_dilation), "video": (config.video_span, config.video_dilation)}
    found = {name: own_edges(nodes, *reach[name]) for name, nodes in inputs.items()}
    if len(inputs) == 2:
        found["cross"] = cross_edges(inputs["audio"], inputs["video"], config.cross_span, config.cross_dilation)
    return found


def gcn_weights(linked: Tensor) -> Tensor:
    scale = linked.sum(-1).clamp(min=1).rsqrt()
    return linked * scale[:, :, None] * scale[:, None]


def to_hetero_data(inputs: Inputs, config: LinkedNodes) -> list["HeteroData"]:
    """Each clip of a batch as a PyTorch Geometric graph."""
    from torch_geometric.data import HeteroData
    from torch_geometric.utils import remove_self_loops

    graphs = [HeteroData() for _ in next(iter(inputs.values())).values]
    for name, linked in edges(inputs, config).items():
        for clip, graph in enumerate(graphs):
            index = linked[clip].nonzero().flip(1).T
            if name == "cross":
                graph["video", "informs", "audio"].edge_index = index
                continue
            values, mask, times = (part[clip] for part in inputs[name])
            graph[name].x, graph[name].time = values[mask], times[mask]
            graph[name, "near", name].edge_index = remove_self_loops(index)[0]
    return graphs
