"""What a run would cost, from timing a little of it on one core of this machine."""

import time
from dataclasses import replace
from functools import cache
from typing import TypedDict

import numpy as np
import psutil

from auricle import limits
from auricle.corpus.corpus import Corpus
from auricle.corpus.decoder import Decoder
from auricle.evaluation.folds import Fold
from auricle.features.spec import FeatureSpec
from auricle.features.store import to_table
from auricle.features.table import FeatureTable
from auricle.training.learner import Allowance
from auricle.training.learners import learner_of
from auricle.training.spec import FitSpec

SAMPLE_RECORDINGS = 12
SAMPLE_SECONDS = 30  # of each
# Starting Ray, scoring and writing to MLflow take about this many times as long as importing torch.
OVERHEAD_IMPORTS = 7
LOCAL_OVERHEAD_IMPORTS = 3
RAY_BYTES = 600 << 20


class Cost(TypedDict):
    seconds: float
    extraction_seconds: float
    seconds_per_fit: float
    cores: int
    memory_bytes: int
    disk_bytes: int


@cache
def torch_import_seconds() -> float:
    """A yardstick for all start-up. Call it before anything else imports torch."""
    started = time.perf_counter()
    import torch  # noqa: F401

    return max(1.0, time.perf_counter() - started)


def estimate_cost(
    corpus: Corpus,
    seconds: np.ndarray,
    spec: FitSpec,
    folds: list[Fold],
    fits: int,
    unextracted: list[int],
    local: bool,
    copies: int,
) -> Cost:
    """`seconds` has each recording's length, `fits` and `unextracted` what is left to do, `copies` the augmented."""
    importing = torch_import_seconds()
    from auricle.hardware import computing

    workers = 1 if local else limits.cores()
    chunking = next(iter(spec.inputs.values())).chunking
    chunks = np.round(np.maximum(seconds - chunking.seconds, 0) / chunking.hop) + 1
    sizes = [
        int(np.mean([chunks[getattr(fold, side)].sum() for fold in folds])) for side in ("train", "validation", "test")
    ]
    sizes[0] *= 1 + copies
    with computing(threads=None if local else 1):
        table, loading, per_second = _sample(corpus, seconds, spec.inputs)
    targets = spec.task.targets(corpus.labels, corpus.ratings)
    targets = np.random.default_rng(0).choice(targets, max(len(table.recording), len(targets)))
    learner = learner_of(spec.model)(replace(spec, widths=table.widths), table.load(), targets, Allowance())
    fit_seconds = learner.seconds_per_fit(sizes)
    extraction = loading + (1 + copies) * per_second * seconds[unextracted].sum() / workers if unextracted else 0
    overhead = (LOCAL_OVERHEAD_IMPORTS if local else OVERHEAD_IMPORTS) * importing
    scale = (1 + copies) * chunks.sum() / len(table.recording)
    folders = {spec.inputs[name].folder: place for name, place in table.places.items()}
    stored = sum(4 * float((place["nodes"] * place["width"]).sum()) for place in folders.values())
    return Cost(
        seconds=float(overhead + extraction + fit_seconds * -(-fits // workers)),
        extraction_seconds=float(extraction),
        seconds_per_fit=fit_seconds,
        cores=limits.cores(),
        memory_bytes=int(RAY_BYTES * (not local) + table.nbytes * scale + workers * psutil.Process().memory_info().rss),
        disk_bytes=int(stored * scale + fits * (2000 + 8 * sizes[2] * spec.task.outputs)),
    )


def _sample(corpus: Corpus, seconds: np.ndarray, inputs: dict[str, FeatureSpec]) -> tuple[FeatureTable, float, float]:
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
        for folder, features in {features.folder: features for features in inputs.values()}.items():
            started, sources = time.perf_counter(), list(map(features.encoder.source, sample))
            pipeline = Pipeline(features, decoder)
            list(pipeline.run(sources[:1]))
            loaded = time.perf_counter()
            results = [result if isinstance(result, list) else [] for result in pipeline.run(sources)]
            loading, encoding = loading + loaded - started, encoding + time.perf_counter() - loaded
            tables[folder] = to_table(zip(keys, keys, results))
    return (
        FeatureTable.in_memory(inputs, tables, keys),
        loading,
        encoding / seconds[rows].clip(max=SAMPLE_SECONDS).sum(),
    )
