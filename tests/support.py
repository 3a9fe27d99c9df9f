"""Makers of files and in-memory problems that several tests use."""

import json
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import torch

from auricle.corpus.chunks import Chunking
from auricle.corpus.corpus import Corpus
from auricle.corpus.media import Recording
from auricle.corpus.task import Task
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.splits import Protocol, Splitter
from auricle.evaluation.runner import Runner, all_cells
from auricle.features.catalog import Mfcc
from auricle.features.store import Encoded, to_table
from auricle.features.table import FeatureTable
from auricle.features.spec import FeatureSpec
from auricle.models.baselines.classical import Classical
from auricle.models.nodes import Nodes
from auricle.training.classical import fit_classical
from auricle.training.spec import Fit
from auricle.training.batches import Batches
from auricle.training.fitting import stacks, train_stack

ROOT = Path(__file__).parents[1]
CPU = torch.device("cpu")


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the real data in {path} are not here")
    return path


def tone(seconds=1.0, rate=16_000, hertz=440, level=0.5):
    return (level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def recording(path, start=0.0, end=None):
    return Recording(Path(path).name, str(path), start, end)


def sound_packets(stream, samples, rate, start=0.0):
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None], np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts, frame.time_base = rate, round(start * rate), Fraction(1, rate)
    return [*stream.encode(frame), *stream.encode(None)]


def encode_sound(path, samples, rate, codec):
    with av.open(str(path), "w") as container:
        container.mux(sound_packets(container.add_stream(codec, rate, layout="mono"), samples, rate))
    return path


def random_nodes(lengths, width, step=0.1, first=0.05, seed=0):
    """Padding holds large values, so that any use of it shows."""
    generator, position = torch.Generator().manual_seed(seed), torch.arange(max(lengths))
    mask = position < torch.tensor(lengths)[:, None]
    values = torch.randn(*mask.shape, width, generator=generator) + 50 * ~mask[..., None]
    return Nodes(values, mask, (first + step * position).expand(mask.shape))


def labelled(classes, subjects=None, **columns):
    """A corpus with no files behind it."""
    names = sorted(set(classes))
    labels = np.array([[name == one for name in names] for one in classes], np.uint8)
    arrays = {k: np.array(v, object) for k, v in {"subjects": subjects, **columns}.items() if v is not None}
    recordings = [Recording(f"{row}.wav", f"{row}.wav") for row in range(len(classes))]
    return Corpus(recordings, Task(tuple(map(str, names))), labels, **arrays)


def keys(corpus):
    return np.array([one.name for one in corpus.recordings], object)


def dataset_of(corpus, model, features):
    """`features` is [recordings, chunks, nodes, width]; a model that takes vectors gets the first three nodes."""
    views = {name: FeatureSpec(Mfcc(), Chunking(), need.statistics) for name, need in model.needs().items()}
    tables = {
        view.folder: to_table(
            (key, key, [Encoded(n, 0, 1, 0.05, 0.1, c[:3] if view.statistics else c) for n, c in enumerate(chunks)])
            for key, chunks in zip(keys(corpus), features.astype(np.float32))
        )
        for view in views.values()
    }
    return Dataset(corpus, keys(corpus), FeatureTable.in_memory(views, tables, list(keys(corpus))), "generated")


def local_problem(dataset, model, training):
    recipe = Runner(dataset, None, None).recipe(model, training)
    return recipe, Batches(dataset.table.load(), CPU), dataset.targets(recipe.task)[dataset.table.recording]


def fits_of(dataset, cells):
    sides = ("train", "validation", "test")
    return [
        Fit(f"{fold.name}/{seed}", fold.name, seed, *(dataset.chunks_of(getattr(fold, side)) for side in sides))
        for fold, seed in cells
    ]


def cells_of(dataset, protocol, seeds=1, **settings):
    return all_cells(Splitter(dataset.corpus, dataset.clips, Protocol(name=protocol, **settings)).folds(), seeds)


def train_here(dataset, model, training, fits, size=32):
    """What a worker does, without Ray."""
    recipe, feed, targets = local_problem(dataset, model, training)
    if isinstance(model, Classical):
        return [fit_classical(recipe, dataset.table.load(), targets, fit) for fit in fits]
    groups = stacks(recipe, fits, size if recipe.stackable else 1)
    done = {outcome.key: outcome for stack in groups for outcome in train_stack(recipe, feed, targets, stack)}
    return [done[fit.key] for fit in fits]


def write_table(path, rows):
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


def command(*arguments):
    return [sys.executable, "-m", "auricle", *map(str, arguments)]


def run_json(*arguments, **options):
    done = subprocess.run(command(*arguments, "--json"), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def tiny_ast(folder):
    """An untrained Audio Spectrogram Transformer, saved as the hub would serve it."""
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.ASTModel(transformers.ASTConfig(max_length=128, **sizes)).save_pretrained(folder)
    transformers.ASTFeatureExtractor(max_length=128).save_pretrained(folder)
    return folder


def tracked(workspace, uri=None, **tags):
    """MLflow's runs whose auricle.* tags have these values."""
    from mlflow import MlflowClient

    client = MlflowClient(uri or f"sqlite:///{workspace.root}/mlflow/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("auricle").experiment_id])
    return [run for run in runs if all(run.data.tags.get(f"auricle.{k}") == value for k, value in tags.items())]
