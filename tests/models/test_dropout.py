import numpy as np
import torch

from auricle.models.dropout import drawing, dropout


def masks(samples, *shape, calls=1):
    with drawing(samples):
        return [dropout(torch.ones(len(samples), *shape), 0.5, training=True) > 0 for _ in range(calls)]


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    ones = torch.ones(333, 301)
    dropped = dropout(ones, 0.25, training=True)
    assert abs((dropped == 0).float().mean() - 0.25) < 0.01 and abs(dropped.mean() - 1) < 0.01
    assert dropout(ones, 0.25, training=False) is ones


def test_the_bytes_are_splitmix64s():
    # Its reference outputs from a state of 0, which follow the state's own hash.
    published = np.array([0, 0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F], np.uint64)
    assert masks(torch.tensor([0]), 32)[0][0].tolist() == (published.view(np.uint8) >= 128).tolist()


def test_samples_calls_and_columns_are_unrelated():
    kept = torch.cat(masks(torch.arange(500), 1000, calls=2)).float()
    for table in (kept, kept.T):
        assert (table.corrcoef() - torch.eye(1000)).abs().max() < 0.18  # 5.7 standard errors


def test_a_samples_mask_depends_on_neither_padding_nor_its_batch_nor_a_stack():
    samples = torch.tensor([[5, 6, 7], [2**55, 9, 6]])
    (alone,) = masks(torch.tensor([6]), 3, 5)
    (stacked,) = torch.vmap(lambda own: masks(own, 7, 5))(samples)
    assert torch.equal(stacked[0, 1, :3], alone[0]) and torch.equal(stacked[1, 2], stacked[0, 1])
