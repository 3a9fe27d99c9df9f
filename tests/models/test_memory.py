import math

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch
from torch_geometric.nn import GATConv

from auricle.models import Memory
from auricle.models.memory.network import Memories, PairAttention, _attend
from stock.models import vector_graph


def close(found, expected):
    torch.testing.assert_close(found, torch.tensor(expected), atol=1e-5, rtol=1e-5)


def small(slots, heads=1, residual=False):
    memory = Memories(1, Memory(width=len(slots[0]), slots=len(slots), heads=heads, residual=residual))
    memory.slots.copy_(torch.tensor([slots]))
    for weight in (memory.compose_weight, memory.affinity, memory.value):
        weight.data.copy_(torch.eye(weight.shape[-1]))
    return memory


def test_read_by_hand():
    # The matches are ln 3 and 0 once divided by the root of the width, so the key is 3/4 and 1/4.
    key, recalled = small([[1.0, 0, 0, 0], [0, 2, 0, 0]]).read(torch.tensor([[[2 * math.log(3), 0, 5, 5]]]))
    close(key, [[[0.75, 0.25]]])
    close(recalled, [[[0.75, 0.5, 0, 0]]])


def test_compose_by_hand():
    # The mean is (1, 2), which is two sub-spaces of one number. The first scores them 1 and 2, the second 2 and 4.
    features, recalled = torch.tensor([[[2.0, 1]]]), torch.tensor([[[0.0, 3]]])
    attended = [1 + 1 / (1 + math.exp(-1)), 1 + 1 / (1 + math.exp(-2))]
    close(small([[0.0, 0]], heads=2).compose(features, recalled), [[attended]])
    close(small([[0.0, 0]], 2, residual=True).compose(features, recalled), [[[attended[0] + 1, attended[1] + 2]]])


@given(st.integers(1, 9), st.integers(1, 8), st.integers(1, 40))
def test_attention_equals_torchs_whether_or_not_sets_share_a_product(sets, tokens, width):
    torch.manual_seed(0)
    parts = torch.randn(3, sets, tokens, width, requires_grad=True)
    found, expected = _attend(*parts), torch.nn.functional.scaled_dot_product_attention(*parts, scale=1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    slopes = (torch.autograd.grad(output.square().sum(), parts) for output in (found, expected))
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=1e-3)


def test_write_by_hand_in_any_order():
    key = torch.tensor([[[0.8, 0.1, 0.1], [0.1, 0.1, 0.8], [0.5, 0.3, 0.2]]])
    composed = torch.tensor([[[2.0, 0], [1, 1], [4, 2]]])
    for order in ([0, 1, 2], [2, 0, 1]):
        memory = small([[1.0, 1], [7, 7], [3, 5]])
        memory.write(key[:, order], composed[:, order])
        close(memory.slots, [[[2.0, 1], [7, 7], [2, 3]]])


def test_only_training_writes():
    memory, features = small([[1.0, 0], [0, 1]]), torch.tensor([[[5.0, 1]]])
    memory.eval()(features)
    close(memory.slots, [[[1.0, 0], [0, 1]]])
    memory.train()(features)
    assert memory.slots[0, 0, 0] > 1


def test_the_third_mode_equals_pygs_gat():
    torch.manual_seed(0)
    ours, theirs, pair = PairAttention(12, 3), GATConv(12, 4, 3), torch.randn(2, 5, 12)
    theirs.lin.weight.data = ours.project.weight.data
    theirs.att_src.data, theirs.att_dst.data = ours.roles.data[:, None]
    edges = Batch.from_data_list([vector_graph(2)] * 5).edge_index
    torch.testing.assert_close(ours(pair), theirs(pair.transpose(0, 1).flatten(0, 1), edges).view(5, 2, 12).mean(1))
