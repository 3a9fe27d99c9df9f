import numpy as np
import torch

from auricle.api import stages
from auricle.api.request import Request
from auricle.execution.local import LocalExecutor
from auricle.training import batches as batching
from support import CPU


def test_streamed_batches_equal_loaded_ones_across_windows(clips, quick, monkeypatch):
    request = Request.read({"source": clips, **quick})
    experiment = request.resolve()
    executor = LocalExecutor(experiment.compute, request.workspace)
    table = stages.extract(stages.load(request, experiment), experiment, executor).table
    monkeypatch.setattr(batching, "WINDOW_BYTES", table.nbytes // 4)
    monkeypatch.setattr(batching, "FULL_SHUFFLE_BYTES", 0)
    streamed, loaded = batching.StreamedBatches(table, CPU), batching.Batches(table.load(), CPU)
    order = streamed.shuffle(np.arange(240), np.random.default_rng(0))
    assert sorted(order) == list(range(240)) and abs(np.corrcoef(order, range(240))[0, 1]) < 0.5
    batches = list(order.reshape(-1, 1, 16))
    torch.testing.assert_close(list(streamed.batches(batches)), list(loaded.batches(batches)))
