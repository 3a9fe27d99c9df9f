"""A fit is the same in any stack, and wherever its features are."""

import numpy as np
import pytest
import torch
from problems import STACKED, TRAINING, assert_same, learner_for, ragged, train

from auricle.models import Hetero, Hgrl
from auricle.testing.generated import dataset_of, labelled, spec_of
from auricle.training import batches, loop
from auricle.training.network import Network
from auricle.training.stacking import sample_bytes
from support import CPU, local_problem


@pytest.mark.parametrize("model", STACKED.values(), ids=STACKED)
def test_a_fit_with_dropout_and_padding_is_the_same_in_any_stack(model):
    dataset, spec, fits = ragged(model)
    assert [len(group) for group in learner_for(dataset, spec, stack=4).groups(fits)] == [4]
    alone = train(dataset, spec, fits, stack=1)
    assert_same(train(dataset, spec, fits, stack=4), alone)
    assert_same(train(dataset, spec, fits[:0:-1], stack=2), alone[:0:-1])


def test_each_step_sample_and_fit_draws_masks_of_its_own(monkeypatch):
    dataset, _, fits = ragged(STACKED["hgrl"])
    trainer, seen = loop.Trainer(*local_problem(dataset, STACKED["hgrl"], TRAINING), fits), []
    monkeypatch.setattr(trainer, "_update", lambda inputs, targets, samples, rate: seen.append(samples) or 0)
    trainer.run_epoch()
    trainer.run_epoch()
    assert len(torch.stack(seen).unique()) == 2 * trainer.steps * trainer.batch * len(fits)


@pytest.mark.parametrize("in_windows", [False, True])
@pytest.mark.parametrize("model", STACKED.values(), ids=STACKED)
def test_a_fit_is_the_same_wherever_its_features_are(model, in_windows, monkeypatch):
    """In the default precision, where vmap rounds far otherwise than a plain call."""
    dataset, spec, fits = ragged(model, TRAINING.model_copy(update={"precision": "auto", "epochs": 2}))
    fully_shuffled = train(dataset, spec, fits[:1])
    monkeypatch.setattr(batches, "WINDOW_BYTES", dataset.table.nbytes // 3)
    monkeypatch.setattr(batches, "FULL_SHUFFLE_BYTES", dataset.table.nbytes - in_windows)
    loaded = train(dataset, spec, fits[:1])
    assert np.allclose(loaded[0].curves[0], fully_shuffled[0].curves[0], atol=1e-4) != in_windows
    assert_same(train(dataset, spec, fits[:1], streamed=True), loaded)
    monkeypatch.setattr(batches, "FEATURES_SHARE", 0)  # on a GPU, they now stay in the host's memory
    assert_same(train(dataset, spec, fits[:1]), loaded)


@pytest.mark.parametrize("name", ["hetero", "hgrl"])
def test_the_larger_models_stack_on_a_gpu_only(name):
    spec = ragged(STACKED[name])[1]
    assert spec.stacks(on_gpu=True) and not spec.stacks(on_gpu=False)


@pytest.mark.parametrize("parent", [Hetero, Hgrl])
def test_a_subclass_with_torchs_dropout_still_trains(parent):
    class Noisy(parent):
        def build(self, widths, task):
            return torch.nn.Sequential(super().build(widths, task), torch.nn.Dropout(0.1))

    dataset, spec, fits = ragged(Noisy(), TRAINING.model_copy(update={"epochs": 1}))
    assert not spec.replayable
    assert [result.error for result in train(dataset, spec, fits[:2], stack=2)] == [None, None]


def test_a_stacks_size_counts_what_the_model_makes_of_its_input():
    def needed(model, classes):
        dataset = dataset_of(labelled(np.arange(classes)), model, np.zeros((classes, 1, 10, 4)))
        spec = spec_of(dataset, model, TRAINING)
        return sample_bytes(Network(spec), spec, batches.Batches(dataset.table.load(), CPU))

    edges, nodes = 40 * 40 * 32 * 4, 10 * 512 * 4  # the bytes of one layer's
    assert 3 * edges < needed(Hgrl(), 40) < 15 * edges
    assert 4 * nodes < needed(Hetero(width=512), 2) < 20 * nodes
