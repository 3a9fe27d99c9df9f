import numpy as np
import torch

from auricle.training import feed
from auricle.api.session import Request
from support import CPU


def test_streamed_batches_equal_loaded_ones_across_windows(clips, quick, monkeypatch):
    table = Request.read(clips, quick).session().runner.dataset.table
    monkeypatch.setattr(feed, "WINDOW_BYTES", table.nbytes // 4)
    streamed, loaded = feed.StreamedBatches(table, CPU), feed.Batches(table.load(), CPU)
    order = streamed.shuffle(np.arange(240), np.random.default_rng(0))
    assert sorted(order) == list(range(240)) and abs(np.corrcoef(order, range(240))[0, 1]) < 0.5
    batches = list(order.reshape(-1, 1, 16))
    torch.testing.assert_close(list(streamed.batches(batches)), list(loaded.batches(batches)))
