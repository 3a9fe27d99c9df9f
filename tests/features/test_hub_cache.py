"""Downloads into Hugging Face's cache, from a hub on loopback."""

import json
import pickle
import shutil
import threading

import pytest
from huggingface_hub import constants, hf_hub_download
from tiny_models import FakeHub, pickled, save_model

from auricle import UserError
from auricle.features.catalog import Hub

NAME = "lab/model"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with FakeHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "own"))
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("sharded"), "wav2vec2", max_shard_size="20KB")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("saving", [{}, {"max_shard_size": "100KB"}])
@pytest.mark.parametrize("only_bin", [False, True])
def test_one_copy_is_downloaded_and_then_used_without_the_hub(hub, tmp_path, saving, only_bin):
    folder = save_model(tmp_path / "m", "whisper", **saving)
    (folder / "generation_config.json").unlink()
    needed = names(pickled(folder) if only_bin else folder)
    pickled(folder, keep=True)
    for name in ("model.fp32-00001-of-00002.safetensors", "model.safetensors.index.fp32.json", "flax_model.msgpack"):
        (folder / name).write_text(name)
    commit = hub.push(folder)
    assert Hub(network=NAME).pinned().pin == commit and sorted(hub.sent) == needed
    hub.requests.clear()
    Hub(network=NAME).pinned().build()
    assert hub.requests == []


@pytest.mark.parametrize(
    ("gap", "named"),
    [
        ("config.json", "config.json"),
        ("preprocessor*", "preprocessor_config.json"),
        ("model*", "model.safetensors"),
        ("model-00002*", "model-00002"),
        ("*index.json", "model.safetensors"),
    ],
)
def test_a_partly_filled_cache_is_completed_or_its_gap_is_named(hub, sharded, gap, named, monkeypatch):
    hub.push(sharded)
    missing = sorted(path.name for path in sharded.glob(gap))
    for name in set(names(sharded)) - set(missing):
        hf_hub_download(NAME, name)
    hub.sent.clear()
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(UserError, match=f"{NAME} could not be downloaded.*the copy here lacks {named}"):
            Hub(network=NAME).pinned()
    Hub(network=NAME).pinned().build()
    assert missing and sorted(hub.sent) == missing


def test_a_deleted_blob_is_downloaded_again(hub, sharded):
    hub.push(sharded)
    shard = next(Hub(network=NAME).folder().glob("model-00001*"))
    shard.resolve().unlink()
    Hub(network=NAME).pinned()
    assert shard.read_bytes() == (sharded / shard.name).read_bytes()


def test_a_node_downloads_the_pinned_commit_though_the_hub_has_moved_on(hub, sharded, tmp_path, monkeypatch):
    first = shutil.copytree(sharded, tmp_path / "first")
    settings = json.loads((first / "preprocessor_config.json").read_text()) | {"sampling_rate": 8000}
    (first / "preprocessor_config.json").unlink()
    (first / "processor_config.json").write_text(json.dumps({"feature_extractor": settings}))
    commit = hub.push(pickled(first))
    sent = pickle.dumps(Hub(network=NAME).pinned())
    hub.push(sharded)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "node"))
    assert Hub(network=NAME).pinned().pin != commit
    on_node = pickle.loads(sent)
    assert on_node.sample_rate == 8000 and on_node.folder().is_relative_to(tmp_path / "node")
    assert (on_node.folder().name, names(on_node.folder())) == (commit, names(first))
    hub.requests.clear()
    on_node.build()
    assert hub.requests == []


def test_a_text_model_is_refused_before_its_weights_are_downloaded(hub, tmp_path):
    hub.push(save_model(tmp_path / "m", "bert"))
    with pytest.raises(UserError, match=f"^{NAME} can't be used as an encoder of sound: this bert model"):
        Hub(network=NAME).pinned()
    assert hub.sent == ["config.json"]


@pytest.mark.parametrize(
    ("gap", "cause"),
    [
        ("config.json", "config.json"),
        ("model*", "model.safetensors or pytorch_model.bin"),
        ("model-00002*", "model-00002"),
    ],
)
def test_a_repository_that_lacks_files_is_refused(hub, sharded, tmp_path, gap, cause):
    hub.push(shutil.copytree(sharded, tmp_path / "m", ignore=shutil.ignore_patterns(gap)))
    with pytest.raises(UserError, match=f"{NAME} has no {cause}"):
        Hub(network=NAME).pinned()
