"""The conformance suite: what must hold for every model, a user's own included."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from auricle.corpus.task import Task
from auricle.evaluation.built_in_metrics import measure
from auricle.evaluation.predictions import pool_chunks
from auricle.models import MODELS
from auricle.models.baselines.classical import Classical
from auricle.models.nodes import Nodes
from auricle.plugins import load_plugins
from auricle.training.config import TrainingConfig
from support import ROOT, cells_of, dataset_of, fits_of, labelled, random_nodes, train_here

load_plugins([ROOT / "docs" / "plugin.py"])
SMALL = {"width": 8, "embedding": 16, "node_width": 8, "hidden": 8, "trees": 10, "blocks": 1}
ALL = {
    name: kind(**{key: value for key, value in SMALL.items() if key in kind.model_fields})
    for name, kind in MODELS.classes.items()
}
NETWORKS = {name: model for name, model in ALL.items() if not isinstance(model, Classical)} | {
    "hetero-ablated": ALL["hetero"].model_copy(update={"attention": False, "pooling": "max", "combine": "add"}),
    "hgrl-hierarchy": ALL["hgrl"].model_copy(update={"edges": "hierarchy"}),
}
TRAINING = TrainingConfig(epochs=6, batch_size=16, learning_rate=0.02, precision="float32")


def score(dataset, model, cells, fits=None, training=TRAINING):
    outcomes = train_here(dataset, model, training, fits or fits_of(dataset, cells))
    pooled = pool_chunks(dataset, model.task(dataset.corpus.task), cells, outcomes, "last")
    return measure(pooled)["balanced_accuracy"].mean()


def learnable(model, count=90, multilabel=False):
    rng, classes = np.random.default_rng(0), np.arange(count) % 3
    corpus = labelled(classes)
    if multilabel:
        corpus = replace(corpus, task=replace(corpus.task, multilabel=True), labels=rng.integers(2, size=(count, 3)))
    signal = 3 * np.repeat(corpus.labels, 2, 1)[:, None, None]
    return dataset_of(corpus, model, rng.normal(size=(count, 1, 4, 6)) + signal)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_prediction_is_the_same_alone_padded_and_in_any_order(name):
    torch.manual_seed(0)
    model = NETWORKS[name]
    task = model.task(Task(("a", "b", "c"), False, ("x", "y"), (0, 0, 1), True))
    lengths = {key: [1] * 4 if need.statistics else [19, 3, 8, 1] for key, need in model.needs().items()}
    inputs = {key: random_nodes(counts, 6, seed=seed) for seed, (key, counts) in enumerate(lengths.items())}
    network = model.build(dict.fromkeys(inputs, 6), task)
    network(inputs)  # moves batch norm and memories off their starting state
    together = network.eval()(inputs)
    assert together.shape == (4, task.outputs)
    backwards = network({key: Nodes(*(part.flip(0) for part in nodes)) for key, nodes in inputs.items()})
    torch.testing.assert_close(backwards.flip(0), together, atol=1e-5, rtol=1e-4)
    for at in range(4):
        alone = {key: Nodes(*(part[at : at + 1, : lengths[key][at]] for part in x)) for key, x in inputs.items()}
        torch.testing.assert_close(network(alone)[0], together[at], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("name", [name for name in ALL | NETWORKS if name != "majority"])
def test_it_learns_in_the_default_precision(name, multilabel):
    model = (ALL | NETWORKS)[name]
    dataset, training = (
        learnable(model, multilabel=multilabel),
        TRAINING.model_copy(update={"precision": "auto", "epochs": 15}),
    )
    assert score(dataset, model, cells_of(dataset, "kfold")[:1], training=training) > 0.75


@pytest.mark.parametrize("name", NETWORKS)
def test_a_fit_does_not_depend_on_its_neighbours_or_their_order(name):
    model = NETWORKS[name]
    dataset, training = learnable(model, 40), TRAINING.model_copy(update={"epochs": 2, "learning_rate": 0.003})
    fits = fits_of(dataset, cells_of(dataset, "kfold", seeds=2, folds=3))[1:5]
    stacked, alone = train_here(dataset, model, training, fits), train_here(dataset, model, training, fits[::-1], 1)
    for one, other in zip(stacked, alone[::-1]):
        np.testing.assert_allclose(one.scores, other.scores, atol=1e-4)
    assert not np.allclose(stacked[0].scores, stacked[3].scores, atol=1e-4)  # the same fold with another seed


def voices_with_random_labels(model, seed):
    """Each subject has an unmistakable voice, and a label that has nothing to do with it."""
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(24), 3)
    labels = rng.permutation(np.arange(24) % 2)
    corpus = labelled(labels[subject], subject.astype(str), folds=(subject % 3).astype(str))
    corpus = replace(corpus, splits=np.where(subject % 2, "train", "test").astype(object))
    voice = rng.normal(size=(24, 1, 1, 24))[subject]
    return dataset_of(corpus, model, voice + 0.1 * rng.normal(size=(72, 2, 3, 24)))


def mean_score_on_random_labels(model, protocol, corpora, by_chunk=False):
    scores = []
    for seed in range(corpora):
        dataset = voices_with_random_labels(model, seed)
        cells = cells_of(dataset, protocol, folds=3)
        fits = fits_of(dataset, cells)
        if by_chunk:  # every other chunk of each test recording is trained on
            fits = [replace(fit, train=np.r_[fit.train, fit.test[::2]]) for fit in fits]
        training = TRAINING.model_copy(update={"epochs": 20 if by_chunk else 3, "batch_size": 64})
        outcomes = train_here(dataset, model, training, fits)
        scores.append(measure(pool_chunks(dataset, dataset.corpus.task, cells, outcomes, "last"))["balanced_accuracy"])
    return np.mean(scores)


def at_chance(value):
    return abs(value - 0.5) < 0.17  # about three standard errors for 96 subjects


@pytest.mark.parametrize(
    ("name", "protocol"),
    [
        pytest.param(
            name, protocol, marks=() if protocol == "kfold" or name in ("memory", "majority") else pytest.mark.slow
        )
        for name in ALL
        for protocol in ("loso", "losgo", "kfold", "folds", "split")
    ],
)
def test_random_labels_score_chance(name, protocol):
    assert at_chance(mean_score_on_random_labels(ALL[name], protocol, 8 if protocol == "split" else 4))


@pytest.mark.parametrize("name", ["forest", "memory"])
def test_the_same_check_catches_a_split_by_chunk(name):
    assert not at_chance(mean_score_on_random_labels(ALL[name], "kfold", 4, by_chunk=True))
