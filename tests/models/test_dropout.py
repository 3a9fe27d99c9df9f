import torch

from auricle.models.dropout import dropout


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    ones = torch.ones(333, 301)
    dropped = dropout(ones, 0.25, training=True)
    assert abs((dropped == 0).float().mean() - 0.25) < 0.01 and abs(dropped.mean() - 1) < 0.01
    assert dropout(ones, 0.25, training=False) is ones
