"""What only a real card can show."""

import gc
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from problems import STACKED, TRAINING, assert_same, learner_for, ragged, train

from auricle import cards, hardware
from auricle.models import MODELS, Hetero
from auricle.testing.generated import dataset_of, fits_of, labelled, places_of, spec_of
from auricle.training import loop, replay, stacking
from auricle.training.batches import open_batches

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
LONGER = TRAINING.model_copy(update={"epochs": 6})
NETWORKS = {name: MODELS[name]() for name in sorted(MODELS.built_in) if MODELS[name].learner == "network"}


@pytest.fixture
def replays(monkeypatch):
    counted, original = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: counted.append(1) or original(graph))
    return counted


def share_for(budget):
    return (budget + hardware.CONTEXT_BYTES) / torch.cuda.get_device_properties(0).total_memory


def wide_problem():
    """40 fits on 16 MB of features, of which each needs some 50 MB."""
    model, corpus = Hetero(), labelled(np.arange(80) % 2)
    dataset = dataset_of(corpus, model, np.random.default_rng(0).normal(size=(80, 1, 100, 256)))
    spec = spec_of(dataset, model, TRAINING.model_copy(update={"batch_size": 32}))
    return dataset, spec, fits_of(dataset, places_of(dataset, "kfold", seeds=8))


@pytest.mark.parametrize("model", STACKED.values(), ids=STACKED)
def test_a_stack_on_the_gpu_equals_lone_fits_on_the_processor(model, replays):
    problem = ragged(model, LONGER)
    with cards.given(None):
        expected = train(*problem, stack=1)
    assert not replays
    assert_same(train(*problem), expected)
    assert replays


@pytest.mark.parametrize("model", NETWORKS.values(), ids=NETWORKS)
def test_graphs_change_no_fit(model, replays, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    dataset, spec, fits = ragged(model, LONGER)
    replayed = train(dataset, spec, fits[:2])
    assert replays
    monkeypatch.setattr(replay, "MOST_GRAPHS", 0)
    assert_same(replayed, train(dataset, spec, fits[:2]))


def test_a_resumed_fit_equals_one_that_ran_on_with_its_graphs():
    dataset, spec, fits = ragged(STACKED["hetero"], LONGER)
    problem = spec, open_batches(dataset.table.load(), None, 1), dataset.chunk_targets(spec.task), fits[:1]
    interrupted, resumed = loop.Trainer(*problem), loop.Trainer(*problem)
    for _ in range(3):
        interrupted.run_epoch()
    resumed.resume(interrupted.checkpoint())
    assert_same(resumed.run(), interrupted.run())


def test_a_users_loss_runs_at_every_step(replays):
    seen = []

    def loss(outputs, targets):
        seen.append(outputs.sum().item())  # a graph can't wait for a value
        return (outputs - targets).square().mean()

    dataset, spec, fits = ragged(STACKED["memory"], LONGER)
    train(dataset, replace(spec, loss=loss), fits[:1])
    assert len(seen) == LONGER.epochs * (LONGER.batches(len(fits[0].train))[0] + 1) and not replays


def test_a_step_with_no_room_for_its_graph_runs_without():
    weight, replayer = torch.zeros((), device="cuda"), replay.Replayer(True)

    def step(inputs):
        weight.add_(1)
        torch.empty(1 << 45 if torch.cuda.is_current_stream_capturing() else 1, device="cuda")
        return weight.clone()

    assert [replayer(step, {}).item() for _ in range(5)] == [1, 2, 3, 4, 5]


def test_features_stay_on_the_card_only_while_they_fit_the_share():
    columns = wide_problem()[0].table.load()
    roomy = open_batches(columns, "key", share_for(64 << 20))
    assert roomy.values["audio"].is_cuda and open_batches(columns, "key", share_for(64 << 20)) is roomy
    tight = open_batches(columns, "key", share_for(24 << 20))
    assert not tight.values["audio"].is_cuda and not hardware.kept
    torch.testing.assert_close(tight.take(np.arange(5)), roomy.take(np.arange(5)))


@pytest.mark.parametrize("stack", [None, 40])
def test_stacks_keep_to_the_share_even_when_asked_for_more(stack, monkeypatch):
    dataset, spec, fits = wide_problem()
    expected, tried = train(dataset, spec, fits), []
    monkeypatch.setattr(stacking, "Trainer", lambda *given: tried.append(len(given[3])) or loop.Trainer(*given))
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    budget = torch.cuda.memory_reserved() + (600 << 20)
    assert_same(train(dataset, spec, fits, gpu_share=share_for(budget), stack=stack), expected)
    assert torch.cuda.max_memory_reserved() <= budget and min(tried) > 1
    assert (sum(tried) > len(fits)) == bool(stack)  # only a stack that was asked for is halved
    assert torch.cuda.get_per_process_memory_fraction() == 1


@pytest.mark.parametrize("model", STACKED.values(), ids=STACKED)
def test_fits_leave_nothing_on_the_card_but_the_kept_features(model):
    dataset, spec, fits = ragged(model, LONGER)
    train(dataset, spec, fits)
    gc.collect()
    before = torch.cuda.memory_allocated()
    gc.disable()
    try:
        learner_for(dataset, spec, features_key="key").fit(fits)
        assert torch.cuda.memory_allocated() > before
        with cards.given(None):
            hardware.device()
        assert torch.cuda.memory_allocated() == before
    finally:
        gc.enable()


def test_a_process_that_is_given_no_card_starts_no_cuda():
    program = """
import problems, torch
from auricle import cards
with cards.given(None):
    problems.train(*problems.ragged(problems.STACKED["memory"]))
assert not torch.cuda.is_initialized()
"""
    subprocess.run([sys.executable, "-c", program], cwd=os.path.dirname(__file__), check=True)
