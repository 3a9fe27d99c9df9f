"""Generated corpora and features that need no files, and fits on them that store nothing."""

from collections.abc import Mapping

import numpy as np
import torch

from auricle.corpus.chunks import Chunking
from auricle.corpus.corpus import Corpus
from auricle.corpus.media import Recording
from auricle.corpus.task import Task
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.folds import FoldSeed, fits_at, fold_seeds
from auricle.evaluation.splits import Protocol, Splitter
from auricle.features.catalog import Mfcc
from auricle.features.spec import FeatureSpec
from auricle.features.store import Encoded, to_table
from auricle.features.table import FeatureTable
from auricle.models import ModelConfig
from auricle.models.nodes import Nodes
from auricle.training.config import TrainingConfig
from auricle.training.learner import Allowance
from auricle.training.learners import fit_code, learner_of
from auricle.training.spec import Fit, FitResult, FitSpec

Column = np.ndarray | list[str] | list[int]


def random_nodes(lengths: list[int], width: int, step: float = 0.1, first: float = 0.05, seed: int = 0) -> Nodes:
    """Padding holds large values, so that any use of it shows."""
    generator, position = torch.Generator().manual_seed(seed), torch.arange(max(lengths))
    mask = position < torch.tensor(lengths)[:, None]
    values = torch.randn(*mask.shape, width, generator=generator) + 50 * ~mask[..., None]
    return Nodes(values, mask, (first + step * position).expand(mask.shape))


def labelled(
    classes: Column, subjects: Column | None = None, splits: Column | None = None, folds: Column | None = None
) -> Corpus:
    """A corpus with no files behind it."""
    names = np.unique(classes)
    labels = (np.array(classes)[:, None] == names).astype(np.uint8)
    recordings = [Recording(f"{row}.wav", f"{row}.wav") for row in range(len(classes))]
    columns = [None if column is None else np.array(column, object) for column in (subjects, splits, folds)]
    return Corpus(recordings, Task(tuple(map(str, names))), labels, None, columns[0], columns[1], columns[2])


def dataset_of(corpus: Corpus, model: ModelConfig, features: np.ndarray) -> Dataset:
    """`features` is [recordings, chunks, nodes, width]; a model that takes vectors gets the first three nodes."""
    inputs = {name: FeatureSpec.of(Mfcc(), Chunking(), need.statistics) for name, need in model.needs().items()}
    return dataset_with(corpus, inputs, dict.fromkeys(inputs, features), dict.fromkeys(inputs, 0.1))


def dataset_with(
    corpus: Corpus, inputs: dict[str, FeatureSpec], features: Mapping[str, np.ndarray], steps: Mapping[str, float]
) -> Dataset:
    """As `dataset_of`, with features and seconds between nodes for each input."""
    clips, tables = [recording.name for recording in corpus.recordings], {}
    for name, spec in inputs.items():
        kept, step = features[name][:, :, :3] if spec.statistics else features[name], steps[name]
        encoded = [[Encoded(n, 0, 1, step / 2, step, x) for n, x in enumerate(own)] for own in kept.astype("f4")]
        tables[spec.folder] = to_table(zip(clips, clips, encoded))
    contents = np.array(clips, object)
    return Dataset(corpus, contents, contents, FeatureTable.in_memory(inputs, tables, clips), {})


def places_of(dataset: Dataset, protocol: str, seeds: int = 1, folds: int | None = None) -> list[FoldSeed]:
    settings = Protocol.parse({"name": protocol, "folds": folds}, "protocol")
    return fold_seeds(Splitter(dataset.corpus, dataset.clips, settings).folds(), seeds)


def fits_of(dataset: Dataset, places: list[FoldSeed]) -> list[Fit]:
    return fits_at(dataset, {f"{place.fold.key}/{place.seed}": place for place in places})


def spec_of(dataset: Dataset, model: ModelConfig, training: TrainingConfig) -> FitSpec:
    table = dataset.table
    return FitSpec(model, training, table.inputs, table.widths, model.task(dataset.corpus.task), fit_code(model))


def fit_here(dataset: Dataset, spec: FitSpec, fits: list[Fit], stack: int = 32) -> list[FitResult]:
    """What a worker does, less the storing."""
    learner = learner_of(spec.model)(
        spec, dataset.table.load(), dataset.chunk_targets(spec.task), Allowance(stack=stack)
    )
    done = {result.key: result for group in learner.groups(fits) for result in learner.fit(group)}
    return [done[fit.key] for fit in fits]
