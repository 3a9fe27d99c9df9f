"""Small fits on clips of many lengths, for the tests of stacks, sources and GPUs."""

from dataclasses import replace

import numpy as np

from auricle.corpus.chunks import Chunking
from auricle.features.catalog import Precomputed
from auricle.features.spec import FeatureSpec
from auricle.features.store import Encoded, to_table
from auricle.features.table import FeatureTable
from auricle.models import Hetero, Hgrl, Memory
from auricle.testing.generated import dataset_of, fits_of, labelled, places_of, spec_of
from auricle.training.config import TrainingConfig
from auricle.training.learner import Allowance
from auricle.training.networks import NetworkLearner

STACKED = {
    "memory": Memory(width=8, heads=2),
    "hetero": Hetero(width=8, dropout=0.3),
    "hgrl": Hgrl(embedding=8, node_width=4, hidden=4, edges="hierarchy"),
}
TRAINING = TrainingConfig(epochs=3, batch_size=8, learning_rate=0.003, precision="float32", monitor="loss")


def ragged(model, training=TRAINING):
    """A dataset, a spec, and four fits: two folds with two seeds."""
    rng, corpus, inputs, tables = np.random.default_rng(0), labelled(np.arange(48) % 3), {}, {}
    clips = [recording.name for recording in corpus.recordings]
    for name, need in model.needs().items():
        inputs[name] = FeatureSpec.of(Precomputed(suffix=f".{name}.npy"), Chunking(), need.statistics)
        lengths = np.full(48, 3) if need.statistics else rng.integers(1, 9, 48)
        values = [rng.normal(row % 3, 2, (length, 5)).astype("f4") for row, length in enumerate(lengths)]
        tables[inputs[name].folder] = to_table(zip(clips, clips, [[Encoded(0, 0, 1, 0.05, 0.1, x)] for x in values]))
    table = FeatureTable.in_memory(inputs, tables, clips)
    dataset = replace(dataset_of(corpus, model, np.zeros((48, 1, 3, 1))), table=table)
    return dataset, spec_of(dataset, model, training), fits_of(dataset, places_of(dataset, "kfold", 2, 2))


def learner_for(dataset, spec, streamed=False, **allowance):
    features = dataset.table if streamed else dataset.table.load()
    return NetworkLearner(spec, features, dataset.chunk_targets(spec.task), Allowance(**allowance))


def train(dataset, spec, fits, **options):
    learner = learner_for(dataset, spec, **options)
    done = {result.key: result for group in learner.groups(fits) for result in learner.fit(group)}
    return [done[fit.key] for fit in fits]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.error is None
        np.testing.assert_allclose(one.curves[0], other.curves[0], atol=1e-4)
        np.testing.assert_allclose(one.scores, other.scores, atol=1e-4)
