"""Hub models in a folder: those that work equal transformers, and the others are refused by name."""

import hashlib
import json

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import Trap, edit_json, pickled, save_model

from auricle import UserError
from auricle.corpus.chunks import Chunking
from auricle.features import catalog
from auricle.features.encoder import name_encoder, parse_encoder
from auricle.features.networks import hub
from auricle.features.spec import FeatureSpec
from auricle.storage.keys import fingerprint
from auricle.testing import check_encoder

SOUND = torch.from_numpy(np.random.default_rng(0).normal(0, 0.1, (3, 8000)).astype(np.float32))
SHARDED = {"max_shard_size": "10KB"}


def encoder(folder, name="lab/model", **settings):
    return parse_encoder(name_encoder(name) | {"weights": str(folder)} | settings, "audio").pinned()


@torch.no_grad()
def frames(config, inputs=SOUND):
    return config.build().eval()(inputs)


@torch.no_grad()
def by_transformers(folder):
    prepare = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs = prepare(list(SOUND.numpy()), sampling_rate=16_000, return_tensors="pt")
    network = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager")
    return network(**inputs, output_hidden_states=True)


@pytest.mark.parametrize("kind", ["wav2vec2", "hubert", "wavlm", "data2vec-audio", "wav2vec2-bert"])
def test_an_architecture_equals_transformers(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(hub, "SAMPLES_AT_ONCE", 16_000)
    output = by_transformers(save_model(tmp_path, kind))
    expected = torch.cat([output.hidden_states[2], output.last_hidden_state], -1)
    np.testing.assert_allclose(frames(encoder(tmp_path, layers=2)), expected, atol=1e-4)


def test_layers_at_another_frame_rate_are_stretched_to_the_last(tmp_path):
    output = by_transformers(save_model(tmp_path, "sew"))
    expected = torch.cat([output.hidden_states[2].repeat_interleave(2, 1), output.last_hidden_state], -1)
    np.testing.assert_allclose(frames(encoder(tmp_path, layers=2)), expected, atol=1e-4)


def test_only_the_chosen_layers_are_held_for_a_part_of_the_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "SAMPLES_AT_ONCE", 16_000)
    network, outputs = encoder(save_model(tmp_path, "wav2vec2"), layers=2).build().trunk, []
    network.network.register_forward_hook(lambda _, __, output: outputs.append(output.hidden_states))
    network(SOUND)
    assert [[len(state) for state in states if state is not None] for states in outputs] == [[2], [1]]
    assert network.network.config._attn_implementation == "sdpa"


def test_the_type_in_the_files_decides_and_not_the_name(tmp_path):
    speech, other = save_model(tmp_path / "a", "whisper"), save_model(tmp_path / "b", "wav2vec2")
    plain, named = encoder(speech, "lab/swedish-asr"), encoder(speech, "lab/whisper-sv")
    assert torch.equal(frames(plain), frames(named)) and plain.timing() == named.timing() == (0.005, 0.02)
    edit_json(other / "preprocessor_config.json", sampling_rate=8000)
    misnamed = encoder(other, "lab/whispered-speech")
    assert (misnamed.sample_rate, misnamed.timing()) == (8000, None)
    assert torch.equal(frames(misnamed), frames(encoder(other)))
    assert "auricle.features.networks.hub" in FeatureSpec.of(misnamed, Chunking()).code.files


def test_settings_inside_processor_config(tmp_path):
    folder = save_model(tmp_path / "m", "wav2vec2")
    (folder / "preprocessor_config.json").unlink()
    (tmp_path / "vocab.json").write_text('{"<pad>": 0, "<unk>": 1, "|": 2}')
    tokenizer, pins = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json"), set()
    for rate in (16_000, 8000):
        extractor = transformers.Wav2Vec2FeatureExtractor(sampling_rate=rate)
        transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
        pins.add(encoder(folder).pin)
    assert not (folder / "preprocessor_config.json").exists()
    assert encoder(folder).sample_rate == 8000 and len(pins) == 2
    check_encoder(encoder(folder, precision="float32"))


@pytest.mark.parametrize("kind", ["wav2vec2", "whisper"])
@pytest.mark.parametrize("saving", [{}, SHARDED])
def test_bin_files_give_what_safetensors_give(tmp_path, kind, saving):
    expected = frames(encoder(save_model(tmp_path / "a", kind)))
    assert torch.equal(frames(encoder(save_model(tmp_path / "b", kind, **saving))), expected)
    assert torch.equal(frames(encoder(pickled(tmp_path / "b"))), expected)
    other = pickled(save_model(tmp_path / "c", kind, seed=1, **saving))
    assert encoder(other).pin != encoder(tmp_path / "b").pin


def test_a_second_copy_is_not_loaded_and_the_pin_is_the_released_one(tmp_path):
    expected = frames(encoder(save_model(tmp_path, "whisper")))
    for name in ("model.fp32-00001-of-00002.safetensors", "pytorch_model.bin"):
        (tmp_path / name).write_bytes(b"not weights")
    (tmp_path / "processor_config.json").write_text("{}")
    assert torch.equal(frames(encoder(tmp_path)), expected)
    pinned = ["config.json", "model.fp32-00001-of-00002.safetensors", "model.safetensors", "preprocessor_config.json"]
    hashes = [hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()[:32] for name in pinned]
    assert encoder(tmp_path).pin == fingerprint(hashes)


def tiny_timm(folder):
    network = timm.create_model("test_resnet.r160_in1k")
    timm.models.save_for_hf(network, folder, safe_serialization=True)
    return network


@pytest.mark.parametrize("kind", ["wav2vec2", "whisper", "timm"])
def test_a_pickle_that_holds_more_than_tensors_is_refused(tmp_path, kind):
    tiny_timm(tmp_path) if kind == "timm" else save_model(tmp_path, kind)
    state, name = load_file(tmp_path / "model.safetensors"), "timm/a.b" if kind == "timm" else "lab/model"
    pickled(tmp_path)
    for content in (state | {"more": Trap(tmp_path / "ran")}, state | {"epoch": 3}, [1, 2]):
        torch.save(content, tmp_path / "pytorch_model.bin")
        with pytest.raises(UserError, match=r"pytorch_model\.bin is damaged, or holds more than weights"):
            encoder(tmp_path, name).build()
    assert not (tmp_path / "ran").exists()


def test_timm_reads_either_form_and_refuses_what_is_not_its_own(tmp_path):
    original = tiny_timm(tmp_path / "a").state_dict()
    for prepare in (lambda folder: folder, pickled):
        loaded = encoder(prepare(tmp_path / "a"), "timm/a.b").build().network.state_dict()
        assert all(torch.equal(value, original[name]) for name, value in loaded.items())
    torch.save(dict(list(original.items())[1:]), tmp_path / "a" / "pytorch_model.bin")
    for folder, cause in [(tmp_path / "a", "it lacks the weights conv1"), (save_model(tmp_path / "b", "bert"), "")]:
        with pytest.raises(UserError, match=rf"a\.b in .* can't be used as an encoder of pictures: {cause}"):
            encoder(folder, "timm/a.b").build()
    with pytest.raises(UserError, match="no model_type"):
        catalog.Whisper(weights=str(tmp_path / "a")).pinned()


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("bert", "this bert model has no settings for sound"),
        ("vit", "this vit model reads pictures"),
        ("speecht5", "this speecht5 model is an encoder-decoder"),
        ("encodec", "this encodec model can't run"),
        ("qwen2_audio_encoder", "as many frames for any length"),
    ],
)
def test_a_model_that_cannot_work_is_refused_by_name(tmp_path, kind, cause):
    with pytest.raises(UserError, match=f"lab/model in .* can't be used as an encoder of sound: .*{cause}"):
        encoder(save_model(tmp_path, kind)).build()


def test_a_text_model_with_a_preprocessor_for_sound_is_refused(tmp_path):
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(save_model(tmp_path, "bert"))
    with pytest.raises(UserError, match="bert model can't run on sound alone"):
        encoder(tmp_path).build()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "needs code from its repository"),
        ({"model_type": "mine"}, "mine, is unknown to transformers"),
        ({"num_hidden_layers": 5}, r"lacks the weights encoder\.layers\.4"),
        ({"intermediate_size": 32}, "intermediate_dense.*another shape"),
        ({"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_and_runs_no_code(tmp_path, changes, cause):
    edit_json(save_model(tmp_path, "wav2vec2") / "config.json", **changes)
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match=f"lab/model in .*{cause}"):
        encoder(tmp_path).build()
    assert not (tmp_path / "ran").exists()


def test_a_config_cannot_choose_the_code_for_attention(tmp_path):
    expected = frames(encoder(save_model(tmp_path, "wav2vec2")))
    edit_json(tmp_path / "config.json", attn_implementation="lab/kernel", _attn_implementation="lab/kernel")
    assert torch.equal(frames(encoder(tmp_path)), expected)


def test_a_chunk_that_the_model_cannot_take_is_named(tmp_path):
    with pytest.raises(UserError, match=r"lab/model in .* fails on a chunk of 0\.01 s"):
        frames(encoder(save_model(tmp_path, "wav2vec2")), SOUND[:, :160])


def test_broken_folders_are_refused(tmp_path):
    index = save_model(tmp_path, "whisper", **SHARDED) / "model.safetensors.index.json"
    shard = tmp_path / json.loads(index.read_text())["weight_map"]["model.encoder.conv1.weight"]
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(UserError, match=f"{shard.name} is damaged"):
        encoder(tmp_path).build()
    save_file({}, shard)
    with pytest.raises(UserError, match=r"lacks.*conv1\.weight"):
        encoder(tmp_path).build()
    shard.unlink()
    with pytest.raises(UserError, match=f"holds no {shard.name} of lab/model"):
        encoder(tmp_path)
    edit_json(index, weight_map={"a": "../model.safetensors"})
    with pytest.raises(UserError, match="must list the files beside it"):
        encoder(tmp_path)
