"""A batch of one input."""

from typing import NamedTuple

from torch import Tensor


class Nodes(NamedTuple):
    """Shorter chunks are padded at the end, with finite values that mean nothing."""

    values: Tensor  # [batch, nodes, width]
    mask: Tensor  # [batch, nodes], true for real nodes
    times: Tensor  # [batch, nodes], seconds into the chunk

    def mean(self, values: Tensor | None = None) -> Tensor:
        """[batch, width]: the mean over real nodes, of these values or of others laid out like them."""
        values = self.values if values is None else values
        return (values * self.mask[..., None]).sum(1) / self.mask.sum(1, keepdim=True).clamp(min=1)


Inputs = dict[str, Nodes]
