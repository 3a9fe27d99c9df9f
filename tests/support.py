"""Makers of files and in-memory problems that several tests use."""

import json
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path
from urllib.parse import quote

import av
import numpy as np
import pandas as pd
import pytest
import torch

from auricle.corpus.media import Recording
from auricle.storage.workspace import Workspace
from auricle.testing.generated import fit_here, spec_of
from auricle.training.batches import Batches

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


def keys(corpus):
    return np.array([one.name for one in corpus.recordings], object)


def local_problem(dataset, model, training):
    spec = spec_of(dataset, model, training)
    return spec, Batches(dataset.table.load(), CPU), dataset.chunk_targets(spec.task)


def train_here(dataset, model, training, fits):
    return fit_here(dataset, spec_of(dataset, model, training), fits)


def flags(options):
    """A function's options as the command line takes them."""
    words = []
    for name, value in options.items():
        if name == "set":
            typed = {key: one if isinstance(one, str) else json.dumps(one) for key, one in value.items()}
            words += [f"--set={key}={setting}" for key, setting in typed.items()]
        elif value is not False:
            words += [f"--{name}"] if value is True else [f"--{name}={value}"]
    return words


def scores(result):
    return pd.read_parquet(result["predictions"]).filter(regex="^(score_|predicted_)")


def trained(result):
    return result["fits"]["total"] - result["fits"]["reused"]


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

    folder = workspace.root if isinstance(workspace, Workspace) else str(workspace)
    client = MlflowClient(uri or f"sqlite:///{quote(folder)}/mlflow/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("auricle").experiment_id])
    return [run for run in runs if all(run.data.tags.get(f"auricle.{k}") == value for k, value in tags.items())]
