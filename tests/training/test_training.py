import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from auricle.models import Hgrl, Memory
from auricle.models.collectives import share_batch_norm
from auricle.testing.generated import dataset_of, fits_of, labelled, places_of
from auricle.training import stacking
from auricle.training.config import TrainingConfig
from auricle.training.loop import Trainer
from auricle.training.losses import binary_focal, focal
from auricle.training.selection import Selection
from auricle.training.stack import Adam
from support import local_problem, train_here

MODEL = Memory(width=8, heads=2)
TRAINING = TrainingConfig(epochs=4, batch_size=8)


def patients(model=MODEL, flip=None, scramble=None):
    subject = np.repeat(np.arange(10), 2)
    features = np.random.default_rng(0).normal(size=(20, 2, 3, 5)) + (subject % 2)[:, None, None, None]
    features[subject == scramble] *= 1000
    return dataset_of(labelled((subject % 2) ^ (subject == flip), subject.astype(str)), model, features)


def test_losses_against_torch():
    torch.manual_seed(0)
    logits, labels, weights = torch.randn(6, 3), torch.tensor([0, 1, 2, 2, 1, 0]), torch.tensor([1.0, 2, 3])
    one_hot, several = functional.one_hot(labels).float(), (torch.rand(6, 3) > 0.5).float()
    plain = functional.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(
        focal(logits, one_hot, weights, 2, 0), weights[labels] * (1 - (-plain).exp()) ** 2 * plain
    )
    smooth = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=0.1)
    torch.testing.assert_close(focal(logits, one_hot, torch.ones(3), 0, 0.1), smooth)
    torch.testing.assert_close(
        binary_focal(logits, several, 1.0, 2, 0), sigmoid_focal_loss(logits, several, -1).mean(1)
    )
    weighted = functional.binary_cross_entropy_with_logits(logits, several, pos_weight=weights, reduction="none")
    torch.testing.assert_close(binary_focal(logits, several, weights, 0, 0), weighted.mean(1))


def test_a_certain_prediction_has_a_finite_gradient():
    logits = torch.tensor([[200.0, -200.0]], requires_grad=True)
    focal(logits, torch.tensor([[1.0, 0]]), torch.ones(2), 0.5, 0).backward()
    assert logits.grad.isfinite().all()


def test_class_weights_equal_scikit_learns():
    labels = np.array([0, 0, 0, 1, 2, 2])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    np.testing.assert_allclose(TrainingConfig().class_weights(np.eye(3)[labels], False), expected)


def test_adam_equals_torchs():
    ours, theirs = (torch.linspace(-1, 1, 50).requires_grad_() for _ in range(2))
    adam, reference = Adam({"weight": ours}, 0.1, 1), torch.optim.AdamW([theirs], 0.01, weight_decay=0.1)
    for _ in range(5):
        adam.step(ours.sin().sum(), 0.01)
        reference.zero_grad()
        theirs.sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_the_papers_schedules():
    hetero = TrainingConfig(learning_rate=0.005, schedule="constant", warmup_steps=1000, decay_after_steps=1500)
    assert [hetero.rate(step, 90) for step in (499, 1200, 1500)] == pytest.approx([0.0025, 0.005, 0.0005])
    losgo = TrainingConfig(schedule="constant", decay_after_epochs=50)
    assert [losgo.rate(step, 2) for step in (99, 100)] == pytest.approx([1e-3, 1e-4])


def test_first_and_last_best_epochs_and_early_stopping():
    dataset = patients()
    stack = Trainer(*local_problem(dataset, MODEL, TRAINING), fits_of(dataset, places_of(dataset, "loso"))[:2]).stack
    selection = Selection(stack, TrainingConfig(epochs=9, patience=3, patience_from=3))
    accuracies = [[0.5, 0.9, 0.7, 0.9, 0.8, 0.8, 1.0, 1.0, 1.0], [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.7, 0.1]]
    for epoch, pair in enumerate(zip(*accuracies), 1):
        stack.state["rating_scale"].fill_(epoch)
        selection.record(np.array([[1, 1], [1, 1], pair]), by_accuracy=True)
    kept = {name: state["rating_scale"][:, 0].tolist() for name, state in selection.states.items()}
    assert kept == {"first": [2, 7], "last": [4, 8]}  # the first fit stopped after epoch 6
    assert selection.trained.tolist() == [6, 9]


@pytest.mark.parametrize("change", [{"flip": 4}, {"scramble": 4}])
def test_the_test_subject_changes_nothing_that_its_fold_trained(change):
    states = []
    for dataset in (patients(), patients(**change)):
        # Folds whose classes are evened out differ in size, and so can't all share a stack.
        own, other = fits_of(dataset, places_of(dataset, "loso"))[4:6]
        trainers = [Trainer(*local_problem(dataset, MODEL, TRAINING), fits) for fits in ([own, other], [other])]
        for trainer in trainers:
            trainer.run()
        states.append([trainer.stack.state for trainer in trainers])
    (own, other), (own_after, other_after) = states
    assert all(torch.equal(own[name][0], own_after[name][0]) for name in own)
    assert not all(torch.equal(other[name][0], other_after[name][0]) for name in other)


def test_a_resumed_fit_equals_an_undisturbed_one():
    model = Hgrl(embedding=8, node_width=4, hidden=4)  # it has dropout and batch norm
    dataset = patients(model)
    problem = *local_problem(dataset, model, TRAINING), fits_of(dataset, places_of(dataset, "loso"))[:1]
    interrupted, resumed = Trainer(*problem), Trainer(*problem)
    interrupted.run_epoch()
    interrupted.run_epoch()
    resumed.resume(interrupted.checkpoint())
    (found,), (expected,) = resumed.run(), Trainer(*problem).run()
    np.testing.assert_array_equal(found.scores, expected.scores)
    np.testing.assert_array_equal(found.curves, expected.curves)


def test_a_diverged_fit_fails_alone(on_the_processor):
    dataset = patients()
    fits = fits_of(dataset, places_of(dataset, "loso"))[:2]
    trainer = Trainer(*local_problem(dataset, MODEL, TRAINING), fits)
    trainer.stack.state["model.pair.bias"][0] = torch.nan
    diverged, healthy = trainer.run()
    assert "diverged" in diverged.error
    np.testing.assert_array_equal(healthy.scores, train_here(dataset, MODEL, TRAINING, fits)[1].scores)


def test_a_stack_that_does_not_fit_in_memory_is_halved(monkeypatch):
    class Hungry(Trainer):
        def run(self):
            torch.empty(1 << 60 if len(self.fits) > 2 else 1)
            return super().run()

    monkeypatch.setattr(stacking, "Trainer", Hungry)
    dataset = patients()
    results = train_here(dataset, MODEL, TRAINING, fits_of(dataset, places_of(dataset, "loso")))
    assert [result.error for result in results] == [None] * 10


def test_a_rating_is_predicted_in_its_own_units():
    model, features = (
        Hgrl(targets="rating", embedding=16, dropout=0),
        np.random.default_rng(0).normal(size=(200, 1, 3, 2)),
    )
    corpus = labelled(np.arange(200) % 2)
    corpus = replace(corpus, task=replace(corpus.task, rating=True), ratings=(500 + 100 * features[:, 0, 0, 0]))
    dataset = dataset_of(corpus, model, features)
    (fit,) = fits_of(dataset, places_of(dataset, "kfold"))[:1]
    (result,) = train_here(dataset, model, TrainingConfig(learning_rate=0.01), [fit])
    assert np.abs(result.scores[1, :, 0] - corpus.ratings[fit.test]).mean() < 30


def test_shared_batch_norm_equals_torchs():
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.BatchNorm2d(3))
    shared, values = copy.deepcopy(plain), torch.randn(5, 3, 4, 2) * 2 + 1
    share_batch_norm(shared)
    assert type(shared[0]) is not type(plain[0])
    for training in (True, False):
        torch.testing.assert_close(shared.train(training)(values), plain.train(training)(values))
    plain.load_state_dict(shared.state_dict())
