"""Any layer of a hub encoder from one pass, and fine-tuning its top ones."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from test_hub_models import by_transformers, encoder, frames
from tiny_models import save_model

import auricle
from auricle import UserError
from auricle.api import stages
from auricle.api.request import Request
from auricle.corpus.audio import audio_chunks
from auricle.corpus.chunks import Chunking
from auricle.execution.local import LocalExecutor


def test_a_layer_by_its_number_equals_transformers(tmp_path):
    states = by_transformers(save_model(tmp_path, "hubert")).hidden_states
    np.testing.assert_allclose(frames(encoder(tmp_path, layer=3)), states[3], atol=1e-4)
    np.testing.assert_allclose(frames(encoder(tmp_path, layers=[3, 1])), torch.cat(states[1:4:2], -1), atol=1e-4)


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2"])
def test_one_pass_serves_every_layer_and_statistic(voices, tmp_path, kind):
    folder = save_model(tmp_path / "model", kind)

    def extracted(**settings):
        first = {"statistics": ["maximum", "mean"], "precision": "float32"}
        options = {"model": "probe", "encoder": "lab/model", "weights": folder, "local": True}
        given = {"set": settings | {"inputs.first": first, "model.use": "first"}, "workspace": tmp_path / "w"}
        request = Request.read({"source": voices} | options | given)
        corpus = stages.load(request, experiment := request.resolve())
        executor = LocalExecutor(experiment.compute, request.workspace)
        return stages.extract(corpus, stages.settle_inputs(experiment, corpus), executor)

    for at, settings in enumerate([{"layer": 1}, {"layers": [1, 2]}, {"layers": 1}, {"layers": "all"}]):
        dataset = extracted(**settings)
        sound = next(audio_chunks(dataset.corpus.recordings[0], 16_000, Chunking(seconds=5))).values
        (own,) = frames(encoder(folder, **settings), torch.from_numpy(sound)[None])
        np.testing.assert_allclose(dataset.table.load()["first"].values[0], [*own.amax(0), *own.mean(0)], atol=1e-4)
        assert bool(dataset.computed) == (at == 0)
    with pytest.raises(UserError, match="no layer 9"):
        extracted(layer=9).table.load()


@pytest.mark.parametrize("kind", ["whisper", "wavlm"])
@pytest.mark.cluster
def test_fine_tuning_starts_as_published_trains_only_the_top_and_is_saved(voices, tmp_path, kind):
    folder = save_model(tmp_path / "model", kind)
    tuned = encoder(folder, finetune=True, tuned_layers=1, layers=1)
    np.testing.assert_allclose(frames(tuned), frames(encoder(folder, layers=1)), atol=1e-5)

    audio = {"encoder": "lab/model", "finetune": True, "tuned_layers": 1}
    settings = {"inputs.audio": audio, "training.epochs": 1, "chunks.seconds": 0.5, "training.precision": "float32"}
    run = auricle.train(voices, model="panns", weights=folder, set=settings, local=True, workspace=tmp_path / "w")
    saved, published = load_file(f"{run.model}/model.safetensors"), tuned.build().trunk.state_dict()
    changed = [name for name, was in published.items() if not torch.equal(was, saved[f"inputs.audio.trunk.{name}"])]
    top = ("layers.0.", "last_norm.") if kind == "whisper" else "network.encoder.layers.3."
    assert len(changed) > 4 and all(name.startswith(top) for name in changed)
    predicted = auricle.predict(run.model, [f"{voices.rpartition('/')[0]}/{name}" for name in run.recordings["file"]])
    np.testing.assert_allclose(*(one.filter(like="score_") for one in (predicted.table, run.recordings)), atol=1e-4)
