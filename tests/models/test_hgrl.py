import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from auricle.corpus.recipes.delta import HIERARCHY
from auricle.corpus.task import Task
from auricle.models import Hgrl
from auricle.models.hgrl.gated import GatedLayer
from auricle.models.hgrl.network import hierarchy_links
from stock.models import StockGated

TASK = Task(("car", "bus", "dog"), True, ("vehicle", "animal"), (0, 0, 1), True)


@given(st.integers(2, 7), st.integers(2, 4), st.sampled_from([4, 6]), st.booleans(), st.booleans(), st.booleans())
def test_dense_gated_layer_equals_an_edge_list(count, batch, width, complete, first, last):
    torch.manual_seed(count)
    dense, sparse = GatedLayer(4, width, last).double(), StockGated(4, width).double()
    parts = sparse.own, sparse.message, sparse.source, sparse.target
    dense.project.weight.data = torch.cat([part.weight.data for part in parts])
    dense.project.bias.data = torch.cat([part.bias.data for part in parts])
    dense.edge.weight.data = sparse.edge.weight.data.clone()
    linked = (torch.rand(count, count) < (1 if complete else 0.4)) | torch.eye(count, dtype=torch.bool)
    clip, target, source = linked.expand(batch, -1, -1).nonzero().T
    nodes = torch.randn(batch, count, 4, dtype=torch.double, requires_grad=True)
    edges = torch.randn((4,) if first else (batch, count, count, 4), dtype=torch.double, requires_grad=True)

    new_nodes, new_edges = dense(nodes, edges, None if complete else linked.flatten().nonzero()[:, 0])
    listed = edges.expand(batch, count, count, 4)[clip, target, source]
    expected = sparse(nodes.flatten(0, 1), listed, torch.stack([clip * count + source, clip * count + target]))
    ours = [new_nodes.flatten(0, 1)] + ([] if last else [new_edges[clip, target, source]])
    torch.testing.assert_close(ours, list(expected[: len(ours)]), atol=1e-5, rtol=1e-5)

    def gradients(outputs, weights):
        return list(torch.autograd.grad(sum(output.sin().sum() for output in outputs), [nodes, edges, *weights]))

    found = gradients(ours, [dense.edge.weight, dense.project.weight])
    wanted = gradients(expected[: len(ours)], [sparse.edge.weight, *(part.weight for part in parts)])
    torch.testing.assert_close(found, [*wanted[:3], torch.cat(wanted[3:])], atol=1e-4, rtol=1e-4)


def test_edges_along_the_hierarchy():
    pairs = hierarchy_links(TASK).triu(1).nonzero().tolist()
    assert pairs == [[0, 3], [1, 3], [2, 4], [3, 5], [4, 5]]


@pytest.mark.parametrize(
    ("settings", "outputs", "weights"),
    [
        ({"variant": "fAR"}, 4, (1, 0, 1)),
        ({"variant": "fcAR-UL"}, 6, (1, 0, 1)),
        ({"variant": "fcAR-SL"}, 6, (1, 1, 1)),
        ({"variant": "fAR", "targets": "events"}, 3, (1, 0, 1)),
        ({"targets": "rating"}, 1, (1, 1, 1)),
    ],
)
def test_variants(settings, outputs, weights):
    config = Hgrl(rating_weight=1, **settings)
    assert (config.task(TASK).outputs, config.loss_weights()) == (outputs, weights)


def test_deltas_hierarchy_has_24_classes_in_7():
    assert (len({name for members in HIERARCHY.values() for name in members}), len(HIERARCHY)) == (24, 7)
