import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch

from auricle.corpus.task import Task
from auricle.models import Hetero
from auricle.models.hetero.graph import cross_edges, own_edges, to_hetero_data
from auricle.testing.generated import random_nodes
from stock.models import CROSS, StockHetero, clip_graph

TASK = Task(("a", "b", "c"))


def matching_weights(ours, theirs):
    pairs = [(ours.classifier.weight, theirs.classifier.weight), (ours.classifier.bias, theirs.classifier.bias)]
    pairs += [(pooling.curve, theirs.curves[name]) for name, pooling in ours.pooling.items()]
    for dense, sparse in zip(ours.layers, theirs.layers):
        for name, gcn in dense.within.items():
            conv = sparse.convs[name, "near", name]
            pairs += [(gcn.weight, conv.lin.weight), (gcn.bias, conv.bias)]
        if gat := dense.across:
            conv = sparse.convs[CROSS]
            pairs += [(gat.source, conv.lin_src.weight), (gat.target, conv.lin_dst.weight), (gat.bias, conv.bias)]
            pairs += [(gat.from_source, conv.att_src), (gat.from_target, conv.att_dst)]
    assert len(pairs) == len(list(ours.parameters())) == len(list(theirs.parameters()))
    return pairs


@given(
    reach=st.fixed_dictionaries(
        {f"{e}_{k}": st.integers(k == "dilation", 5) for e in ("audio", "video", "cross") for k in ("span", "dilation")}
    ),
    lengths=st.lists(st.tuples(st.integers(1, 30), st.integers(1, 12)), min_size=1, max_size=4),
    residual=st.booleans(),
    fuse=st.sampled_from(["all", "first", [2, 3]]),
    video=st.sampled_from([True, True, False]),
)
def test_outputs_and_gradients_equal_pyg(reach, lengths, residual, fuse, video):
    torch.manual_seed(0)
    config = Hetero(
        width=12, layers=3, residual=residual, fuse=fuse, pooling_weights=7, video_gain=1, video_dropout=0, **reach
    )
    inputs = {"audio": random_nodes([a for a, _ in lengths], 5)}
    if video:
        inputs["video"] = random_nodes([v for _, v in lengths], 20, step=0.25, first=0.31, seed=1)
    widths = {name: nodes.values.shape[-1] for name, nodes in inputs.items()}
    ours, theirs = config.build(widths, TASK), StockHetero(config, widths, 3)
    for one, other in (pairs := matching_weights(ours, theirs)):
        other.data.copy_(one.data.add_(0.1 * torch.randn_like(one)).view_as(other))
    graphs = [
        clip_graph(
            {name: x.values[clip, x.mask[clip]] for name, x in inputs.items()},
            {name: x.times[clip, x.mask[clip]].numpy() for name, x in inputs.items()},
            config,
        )
        for clip in range(len(lengths))
    ]
    outputs = ours(inputs), theirs(Batch.from_data_list(graphs))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    for output in outputs:
        output.sin().sum().backward()
    for one, other in pairs:
        torch.testing.assert_close(one.grad, other.grad.view_as(one), atol=1e-4, rtol=1e-4)
    for exported, graph in zip(to_hetero_data(inputs, config), graphs):
        for kind, index in graph.edge_index_dict.items():
            assert sorted(exported[kind].edge_index.T.tolist()) == sorted(index.T.tolist())


def test_span_and_dilation_by_hand():
    linked = own_edges(random_nodes([10], 1), span=2, dilation=3)[0]
    assert linked[4].nonzero().flatten().tolist() == [1, 4, 7]
    assert linked[0].nonzero().flatten().tolist() == [0, 3, 6]


def test_cross_edges_follow_timestamps():
    audio, late_video = random_nodes([20], 1), random_nodes([4], 1, step=0.25, first=1.12)
    centres = cross_edges(audio, late_video, span=0, dilation=1)[0].int().argmax(1)
    assert centres.tolist() == [0] * 12 + [1] * 3 + [2] * 2 + [3] * 3


@pytest.mark.parametrize(("fuse", "millions"), [("none", 2.2), ("all", 4.4)])
def test_size_at_the_papers_settings(fuse, millions):
    network = Hetero(width=512, layers=4, fuse=fuse).build({"audio": 128, "video": 1024}, Task(tuple("c" * 33)))
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6, 1) == millions


def test_a_clip_with_no_picture_ignores_its_video_input():
    network = Hetero(width=8).build({"audio": 3, "video": 4}, TASK)
    outputs = [network({"audio": random_nodes([5, 5], 3), "video": random_nodes([2, 0], 4, seed=s)}) for s in (0, 1)]
    torch.testing.assert_close(outputs[0][1], outputs[1][1])
    assert not torch.allclose(outputs[0][0], outputs[1][0])
