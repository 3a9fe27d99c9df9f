"""Handing a module each batch as PyTorch Geometric's `HeteroData`."""

import copy

import torch
from torch import Tensor, nn

from auricle.errors import UserError
from auricle.models.hetero.config import LinkedNodes
from auricle.models.hetero.graph import to_hetero_data
from auricle.models.nodes import Inputs, Nodes

SAMPLE_CLIPS, SAMPLE_NODES = 2, 4


class OnGraphs(nn.Module):
    def __init__(self, module: nn.Module, config: LinkedNodes, widths: dict[str, int], outputs: int) -> None:
        super().__init__()
        self.module, self.config, self.outputs = module, config, outputs
        # Layers given -1 as their width make their weights on first use, which must come before the optimiser.
        with torch.no_grad():
            self.eval()({name: _sample(width) for name, width in widths.items()})
        self.train()

    def forward(self, inputs: Inputs) -> Tensor:
        from torch_geometric.data import Batch

        graphs = to_hetero_data(inputs, self.config)
        logits = self.module(Batch.from_data_list(graphs))
        shape = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        if shape != (len(graphs), self.outputs):
            raise UserError(
                f"{type(self.module).__name__} returned {shape} for {len(graphs)} graphs and {self.outputs} outputs. "
                "It must return [graphs, outputs] logits: pool each graph's nodes, with size=batch.num_graphs."
            )
        return logits


def _sample(width: int) -> Nodes:
    times = torch.arange(SAMPLE_NODES, dtype=torch.float32).expand(SAMPLE_CLIPS, -1)
    return Nodes(torch.ones(SAMPLE_CLIPS, SAMPLE_NODES, width), times >= 0, times)


def untrained_copy(template: nn.Module) -> nn.Module:
    """A copy whose layers have drawn their weights again. Frozen layers keep theirs."""
    module = copy.deepcopy(template).cpu()
    frozen = {name: weight.clone() for name, weight in module.named_parameters() if not weight.requires_grad}
    for layer in reversed(list(module.modules())):  # a layer's own scheme overrides its children's
        if callable(reset := getattr(layer, "reset_parameters", None)):
            reset()
    module.load_state_dict(frozen, strict=False)
    return module
