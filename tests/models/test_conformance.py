"""The shipped conformance suite over every model, and the losses that each is known to reach."""

import numpy as np
import pytest
import torch

from auricle.models import MODELS, ModelConfig
from auricle.plugins import load_plugins
from auricle.testing import check_model
from auricle.testing import models as suite
from auricle.testing.generated import dataset_of, fits_of, labelled, places_of
from auricle.training.config import TrainingConfig
from support import ROOT, train_here

load_plugins([ROOT / "docs" / "plugin.py"])
SMALL = {"width": 8, "embedding": 16, "node_width": 8, "hidden": 8, "trees": 10, "blocks": 1}
ALL = {
    name: MODELS[name](**{key: value for key, value in SMALL.items() if key in MODELS[name].model_fields})
    for name in [*sorted(set(MODELS.built_in) - {"auto", "columns"}), "gated"]  # a search, and a deaf model
}
NETWORKS = {name: model for name, model in ALL.items() if model.learner == "network"} | {
    "hetero-ablated": ALL["hetero"].model_copy(update={"attention": False, "pooling": "max", "combine": "add"}),
    "hgrl-hierarchy": ALL["hgrl"].model_copy(update={"edges": "hierarchy"}),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_prediction_is_the_same_alone_padded_and_in_any_order(name):
    suite.check_batches_change_nothing(NETWORKS[name])


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("name", [name for name in ALL | NETWORKS if name != "majority"])
def test_it_learns_in_the_default_precision(name, multilabel):
    suite.check_learns((ALL | NETWORKS)[name], multilabel)


@pytest.mark.parametrize("name", ALL | NETWORKS)
def test_a_fit_does_not_depend_on_its_neighbours_or_their_order(name):
    suite.check_fits_are_independent((ALL | NETWORKS)[name])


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
    suite.check_chance_on_random_labels(ALL[name], protocol)


@pytest.mark.parametrize("name", ["forest", "memory"])
def test_the_same_check_catches_a_split_by_chunk(name):
    with pytest.raises(AssertionError, match="on random labels"):
        suite.check_chance_on_random_labels(ALL[name], leak=True)


def test_the_suite_catches_a_model_that_averages_over_padding():
    class Mean(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs["audio"].values.mean(1))

    class Careless(ModelConfig):
        def build(self, widths, task):
            return Mean(widths["audio"], task.outputs)

    with pytest.raises(AssertionError, match="careless depends on padding"):
        check_model(Careless)


# The test rows' log loss, and for a network each epoch's training loss. A change here changes users' results: make
# it on purpose, and say so in CHANGELOG.md.
PINNED = {
    "cnn": [1.0911, 1.0308, 0.7877, 0.6815],
    "cnn_transformer": [0.9512, 1.1031, 0.7849, 0.6757],
    "concat": [1.0605, 1.0818, 1.0441, 1.0429],
    "dnn": [1.0885, 1.0993, 1.094, 1.0925],
    "extra_trees": [0.7196],
    "forest": [0.7666],
    "gated": [1.0537, 1.0784, 1.0676, 1.0604],
    "hetero": [1.0345, 1.2074, 1.143, 1.1141],
    "hetero-ablated": [1.7121, 1.8463, 1.7029, 1.6427],
    "hgrl": [1.323, 1.4315, 1.2171, 1.0143],
    "hgrl-hierarchy": [1.2014, 1.6308, 1.4167, 1.0871],
    "linear": [0.6585],
    "lstm": [1.1043, 1.1107, 1.1052, 1.1036],
    "majority": [4.6052],
    "memory": [1.0428, 1.0907, 1.0519, 1.0352],
    "naive_bayes": [1.2863],
    "panns": [1.0765, 0.9626, 0.9357, 0.9084],
    "probe": [0.5716],
    "resnet1d": [0.9934, 1.0137, 0.8501, 0.7995],
    "svm": [0.7663],
    "tree": [2.8782],
    "voting": [1.0064],
}


def losses(model):
    rng, classes = np.random.default_rng(0), np.arange(60) % 3
    corpus = labelled(classes)
    dataset = dataset_of(corpus, model, rng.normal(size=(60, 1, 4, 6)) + np.repeat(corpus.labels, 2, 1)[:, None, None])
    training = TrainingConfig(epochs=3, batch_size=16, learning_rate=0.003, precision="float32", monitor="loss")
    (fit,) = fits_of(dataset, places_of(dataset, "kfold"))[:1]
    (result,) = train_here(dataset, model, training, [fit])
    right = result.scores[1][np.arange(len(fit.test)), classes[fit.test]]
    return [-np.log(right.clip(min=1e-3)).mean(), *result.curves[0]]


@pytest.mark.parametrize("name", ALL | NETWORKS)
def test_losses_are_as_pinned(name, on_the_processor):
    assert losses((ALL | NETWORKS)[name]) == pytest.approx(PINNED[name], abs=5e-4)
