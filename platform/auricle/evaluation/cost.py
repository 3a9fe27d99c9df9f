"""What a run would cost, from timing a little of it on one core of this machine."""

import os
import time
from dataclasses import replace

import numpy as np
import psutil

from auricle.corpus.corpus import Corpus
from auricle.corpus.decoder import Decoder
from auricle.evaluation.protocols import Fold
from auricle.features.store import to_table
from auricle.features.table import FeatureTable
from auricle.features.view import View
from auricle.models import ModelConfig
from auricle.models.baselines.classical import Classical
from auricle.settings import Tree
from auricle.training.config import Fit, Recipe, TrainingConfig

SAMPLE_RECORDINGS = 12
SAMPLE_SECONDS = 30  # of each
SAMPLE_STEPS = 6
# Starting Ray, scoring and writing to MLflow take about this many times as long as importing torch.
OVERHEAD_IMPORTS = 7
RAY_BYTES = 600 << 20


def estimate_cost(
    corpus: Corpus,
    seconds: np.ndarray,
    views: dict[str, View],
    model: ModelConfig,
    training: TrainingConfig,
    folds: list[Fold],
    fits: int,
    unextracted: np.ndarray,
) -> Tree:
    """`seconds` has each recording's length; `fits` and `unextracted` are what is still to do."""
    started = time.perf_counter()
    import torch

    importing, threads, cores = max(1.0, time.perf_counter() - started), torch.get_num_threads(), os.cpu_count() or 1
    torch.set_num_threads(1)
    try:
        table, loading, per_second = _sample(corpus, seconds, views)
        chunking = next(iter(views.values())).chunking
        chunks = np.round(np.maximum(seconds - chunking.seconds, 0) / chunking.hop) + 1
        sizes = [
            int(np.mean([chunks[getattr(fold, side)].sum() for fold in folds]))
            for side in ("train", "validation", "test")
        ]
        recipe = Recipe(model, training, views, table.widths, model.task(corpus.task))
        fit_seconds = _fit_seconds(recipe, table, recipe.task.targets(corpus.labels, corpus.ratings), sizes)
    finally:
        torch.set_num_threads(threads)
    extraction = loading + per_second * seconds[unextracted].sum() / cores if len(unextracted) else 0
    in_memory = table.nbytes * chunks.sum() / len(table.recording)
    stored = sum(
        4 * float((place["nodes"] * place["width"]).sum())
        for place in {views[n].folder: p for n, p in table.places.items()}.values()
    )
    return {
        "seconds": float(OVERHEAD_IMPORTS * importing + extraction + fit_seconds * -(-fits // cores)),
        "extraction_seconds": float(extraction),
        "seconds_per_fit": fit_seconds,
        "cores": cores,
        "memory_bytes": int(RAY_BYTES + in_memory + cores * psutil.Process().memory_info().rss),
        "disk_bytes": int(
            stored * chunks.sum() / len(table.recording) + fits * (2000 + 8 * sizes[2] * recipe.task.outputs)
        ),
    }


def _sample(corpus: Corpus, seconds: np.ndarray, views: dict[str, View]) -> tuple[FeatureTable, float, float]:
    """A few recordings' features, the time to load the encoders, and the time for each second of recording."""
    from auricle.features.pipeline import Pipeline

    rows = np.unique(np.linspace(0, len(corpus) - 1, SAMPLE_RECORDINGS).astype(int))
    sample = [
        replace(r := corpus.recordings[row], end=r.start + SAMPLE_SECONDS)
        if seconds[row] > SAMPLE_SECONDS
        else corpus.recordings[row]
        for row in rows
    ]
    keys, tables, loading, encoding = list(map(str, rows)), {}, 0.0, 0.0
    with Decoder() as decoder:
        for folder, view in {view.folder: view for view in views.values()}.items():
            started, sources = time.perf_counter(), list(map(view.encoder.source, sample))
            pipeline = Pipeline(view, decoder)
            list(pipeline.run(sources[:1]))
            loaded = time.perf_counter()
            results = [result if isinstance(result, list) else [] for result in pipeline.run(sources)]
            loading, encoding = loading + loaded - started, encoding + time.perf_counter() - loaded
            tables[folder] = to_table(zip(keys, keys, results))
    return FeatureTable.in_memory(views, tables, keys), loading, encoding / seconds[rows].clip(max=SAMPLE_SECONDS).sum()


def _fit_seconds(recipe: Recipe, table: FeatureTable, targets: np.ndarray, sizes: list[int]) -> float:
    """Time fits on the sample's features, repeated to the real folds' sizes."""
    from auricle.precision import device
    from auricle.training.classical import fit_classical
    from auricle.training.feed import Feed
    from auricle.training.fitting import stack_size
    from auricle.training.loop import Trainer

    rng, training = np.random.default_rng(0), recipe.training
    if isinstance(recipe.model, Classical):
        count = min(sum(sizes), 2000)
        noise = {
            name: replace(c, values=rng.normal(size=(count, c.values.shape[1])), offsets=np.arange(count + 1))
            for name, c in table.load().items()
        }
        fit = Fit("", "", 0, np.arange(count - 1), np.arange(0), np.array([count - 1]))
        labels = targets[rng.integers(len(targets), size=count)]
        return min(fit_classical(recipe, noise, labels, fit).seconds for _ in range(2)) * sum(sizes) / count
    share = min(1, SAMPLE_STEPS * training.batch_size / sizes[0])
    sides = [rng.integers(len(table.recording), size=max(1, round(size * share))) for size in sizes]
    feed = Feed(table.load(), device())
    stacked = min(8, stack_size(recipe, feed, 1)) if recipe.stackable else 1
    trainer = Trainer(
        recipe, feed, np.resize(targets, (len(table.recording), targets.shape[1])), [Fit("", "", 0, *sides)] * stacked
    )
    trainer.run_epoch()
    started = time.perf_counter()
    trainer.run_epoch()
    epochs = (
        min(training.epochs, training.patience_from + 2 * training.patience) if training.patience else training.epochs
    )
    return (time.perf_counter() - started) * (epochs + 1) / share / stacked
