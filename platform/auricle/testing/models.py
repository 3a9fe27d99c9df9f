"""What must hold for every model."""

from dataclasses import replace

import numpy as np
import torch

from auricle.corpus.task import Task
from auricle.evaluation.built_in_metrics import measure
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import FoldSeed
from auricle.models import MODELS, ModelConfig
from auricle.models.adoption import adopt
from auricle.models.nodes import Nodes
from auricle.testing.generated import dataset_of, fit_here, fits_of, labelled, places_of, random_nodes, spec_of
from auricle.training.config import TrainingConfig
from auricle.training.learners import learner_of
from auricle.training.spec import Fit

TRAINING = TrainingConfig(epochs=15, batch_size=16, learning_rate=0.02, precision="float32")
CHANCE_MARGIN = 0.17  # about three standard errors for 96 subjects


def check_model(model: object) -> None:
    """Run every check on a model, given as `auricle.evaluate` takes it. It takes seconds, on generated features."""
    config = config_of(model)
    if learner_of(config).by_gradient:
        check_batches_change_nothing(config)
    check_fits_are_independent(config)
    check_learns(config, multilabel=False)
    check_learns(config, multilabel=True)
    check_chance_on_random_labels(config)


def config_of(model: object) -> ModelConfig:
    settings = {"name": model} if isinstance(model, str) else adopt(model)
    return MODELS[settings.pop("name")].parse(settings, "model")


def check_batches_change_nothing(model: ModelConfig) -> None:
    """A prediction is the same alone, padded, and in any order."""
    torch.manual_seed(0)
    task = model.task(Task(("a", "b", "c"), False, ("x", "y"), (0, 0, 1), True))
    lengths = {name: [1] * 4 if need.statistics else [19, 3, 8, 1] for name, need in model.needs().items()}
    inputs = {name: random_nodes(counts, 6, seed=seed) for seed, (name, counts) in enumerate(lengths.items())}
    network = model.build(dict.fromkeys(inputs, 6), task)
    network(inputs)  # moves batch norm and memories off their starting state
    together = network.eval()(inputs)
    assert together.shape == (4, task.outputs), f"{model.name} gave {tuple(together.shape)}, not [batch, outputs]"

    def require_equal(found: torch.Tensor, expected: torch.Tensor, cause: str) -> None:
        assert torch.allclose(found, expected, atol=1e-5, rtol=1e-4), f"A prediction of {model.name} depends on {cause}"

    backwards = network({name: Nodes(*(part.flip(0) for part in nodes)) for name, nodes in inputs.items()})
    require_equal(backwards.flip(0), together, "the order of its batch, or on earlier batches")
    for at in range(4):
        alone = {name: Nodes(*(part[at : at + 1, : lengths[name][at]] for part in x)) for name, x in inputs.items()}
        require_equal(network(alone)[0], together[at], "padding, or on its neighbours in the batch")


def check_fits_are_independent(model: ModelConfig) -> None:
    """A fit is the same whichever fits run beside it or before it, and a network's depends on its seed."""
    dataset = _learnable(model, 40)
    spec = spec_of(dataset, model, TRAINING.model_copy(update={"epochs": 2, "learning_rate": 0.003}))
    fits = fits_of(dataset, places_of(dataset, "kfold", seeds=2, folds=3))[1:5]
    stacked, alone = fit_here(dataset, spec, fits), fit_here(dataset, spec, fits[::-1], stack=1)[::-1]
    for one, other in zip(stacked, alone):
        assert np.allclose(one.scores, other.scores, atol=1e-4), f"A fit of {model.name} depends on other fits"
    if learner_of(model).by_gradient:  # the first and the last are one fold with two seeds
        assert not np.allclose(stacked[0].scores, stacked[3].scores, atol=1e-4), f"{model.name} ignores its seed"


def check_learns(model: ModelConfig, multilabel: bool) -> None:
    """It learns an easy task, in its default precision."""
    dataset = _learnable(model, 90, multilabel)
    precision = model.defaults.get("training", {}).get("precision", "auto")
    training = TRAINING.model_copy(update={"precision": precision})
    score = _score(dataset, model, training, places_of(dataset, "kfold")[:1])
    assert score > 0.75, f"{model.name} scores only {score:.2f} on classes that are far apart"


def check_chance_on_random_labels(model: ModelConfig, protocol: str = "kfold", leak: bool = False) -> None:
    """Each subject has an unmistakable voice, and a label that has nothing to do with it.

    `leak` trains on every other chunk of each test recording, which this check must catch.
    """
    scores = []
    for seed in range(8 if protocol == "split" else 4):
        dataset = _voices_with_random_labels(model, seed)
        places = places_of(dataset, protocol, folds=3)
        fits = fits_of(dataset, places)
        if leak:
            fits = [replace(fit, train=np.r_[fit.train, fit.test[::2]]) for fit in fits]
        training = TRAINING.model_copy(update={"epochs": 20 if leak else 3, "batch_size": 64})
        scores.append(_score(dataset, model, training, places, fits))
    mean = float(np.mean(scores))
    assert abs(mean - 0.5) < CHANCE_MARGIN, f"{model.name} scores {mean:.2f} on random labels, where chance is 0.5"


def _score(
    dataset: Dataset,
    model: ModelConfig,
    training: TrainingConfig,
    places: list[FoldSeed],
    fits: list[Fit] | None = None,
) -> float:
    spec = spec_of(dataset, model, training)
    fitted = Fitted(dataset, spec.task, places, fit_here(dataset, spec, fits or fits_of(dataset, places)), "last")
    fitted.require_success()
    return float(measure(fitted.predictions("chunk"))["balanced_accuracy"].mean())


def _learnable(model: ModelConfig, count: int, multilabel: bool = False) -> Dataset:
    rng, corpus = np.random.default_rng(0), labelled(np.arange(count) % 3)
    if multilabel:
        corpus = replace(corpus, task=replace(corpus.task, multilabel=True), labels=rng.integers(2, size=(count, 3)))
    signal = 3 * np.repeat(corpus.labels, 2, 1)[:, None, None]
    return dataset_of(corpus, model, rng.normal(size=(count, 1, 4, 6)) + signal)


def _voices_with_random_labels(model: ModelConfig, seed: int) -> Dataset:
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(24), 3)
    labels = rng.permutation(np.arange(24) % 2)
    splits, folds = np.where(subject % 2, "train", "test"), (subject % 3).astype(str)
    voice = rng.normal(size=(24, 1, 1, 24))[subject]
    corpus = labelled(labels[subject], subject.astype(str), splits, folds)
    return dataset_of(corpus, model, voice + 0.1 * rng.normal(size=(72, 2, 3, 24)))
