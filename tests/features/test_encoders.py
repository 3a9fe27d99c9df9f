"""The conformance suite for every encoder, then each front end and checkpoint against an outside answer."""

import functools
import http.server
import threading

import librosa
import numpy as np
import pytest
import timm
import torch
import transformers
from tiny_models import Trap
from torchvision.models.video import s3d

from auricle import UserError
from auricle.corpus.chunks import Chunking
from auricle.features import ENCODERS, EncoderConfig, catalog
from auricle.features.networks import spectral, vgg
from auricle.features.spec import FeatureSpec
from auricle.features.weights import Download
from auricle.plugins import load_plugins
from auricle.testing import check_encoder
from support import ROOT, tiny_ast, tone

load_plugins([ROOT / "docs" / "plugin.py"])
NOISE = np.random.default_rng(0).normal(0, 0.1, 32_000).astype(np.float32) + tone(2)
RANDOM = {"weights": "random"}
SETTINGS = {
    "vgg16": RANDOM,
    "vggish": RANDOM | {"hop": 0.5},
    "soundnet": RANDOM,
    "cnn14": RANDOM | {"channels": 2},
    "s3d": RANDOM | {"size": 32},
    "timm": {"network": "mobilenetv3_small_100.lamb_in1k", "size": 32},
    "whisper": {"network": "openai/whisper-tiny"},
}


@pytest.mark.parametrize("name", ENCODERS.entries)
def test_conformance(name, tmp_path):
    own = {"network": "ast", "weights": str(tiny_ast(tmp_path))} if name == "hub" else SETTINGS.get(name, {})
    encoder = ENCODERS[name](**own).pinned()
    check_encoder(encoder)
    spec = FeatureSpec.of(encoder, Chunking())
    assert FeatureSpec.from_json(spec.dump()).folder == spec.folder


def test_conformance_catches_an_encoder_that_scales_by_its_batch():
    class ByBatch(torch.nn.Module):
        def forward(self, samples):
            return (samples / samples.abs().max().clamp(min=1e-6)).unfold(1, 8, 400)

    class Leaky(EncoderConfig):
        name = "leaky"

        def build(self):
            return ByBatch()

    with pytest.raises(AssertionError, match="depend on its neighbours"):
        check_encoder(Leaky)


def run(network, samples):
    with torch.no_grad():
        return network.eval()(torch.from_numpy(samples)[None])[0].numpy()


def librosa_planes(samples):
    mfcc = librosa.feature.mfcc(y=samples, sr=22_050, n_mfcc=32)
    return [mfcc, librosa.feature.delta(mfcc), librosa.feature.delta(mfcc, order=2)]


def test_mfcc_equals_librosa():
    fading = NOISE * np.logspace(0, -6, len(NOISE), dtype=np.float32)
    np.testing.assert_allclose(run(catalog.Mfcc().build(), fading), np.vstack(librosa_planes(fading)).T, atol=5e-3)


def test_vgg16_equals_timm_on_librosas_image():
    image = np.stack([(plane - plane.min()) / np.ptp(plane) for plane in librosa_planes(NOISE)])
    np.testing.assert_allclose(run(spectral.MfccImage(32), NOISE), image.reshape(96, -1).T, atol=1e-4)
    reference = timm.create_model("vgg16.tv_in1k", pretrained=True)
    mean, deviation = (np.float32(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = run(reference.features, (image - mean) / deviation).mean((1, 2))
    np.testing.assert_allclose(run(catalog.Vgg16().build(), NOISE).mean(0), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        (lambda: catalog.LogMel().build(), {"sr": 16_000, "n_fft": 400, "hop_length": 160}),
        (
            lambda: catalog.Cnn14(**SETTINGS["cnn14"]).build().front,
            {"sr": 32_000, "n_fft": 1024, "hop_length": 320, "fmin": 50, "fmax": 14_000, "pad_mode": "reflect"},
        ),
    ],
)
def test_log_mels_equal_librosa(network, settings):
    expected = librosa.power_to_db(librosa.feature.melspectrogram(y=NOISE, n_mels=64, **settings), top_db=None)
    np.testing.assert_allclose(run(network(), NOISE), expected.T, atol=2e-3)


def test_vggish_front_end_on_a_sine():
    bands = run(vgg.VggishBands(), tone(3, hertz=1000, level=1))
    assert (bands.shape, bands[95].argmax()) == ((298, 64), 19)
    np.testing.assert_allclose(bands[95, [0, 1, 2, 19]], [-4.48313, -4.27083, -4.17064, 4.81112], atol=1e-3)


def test_whisper_equals_transformers_on_thirty_seconds():
    samples, name = np.resize(NOISE, 480_000), "openai/whisper-tiny"
    bands = transformers.WhisperFeatureExtractor.from_pretrained(name)(samples, sampling_rate=16_000)
    with torch.no_grad():
        expected = transformers.WhisperModel.from_pretrained(name).encoder(torch.tensor(np.array(bands.input_features)))
    found = run(catalog.Whisper(network=name, layers=1).build(), samples)
    np.testing.assert_allclose(found, expected.last_hidden_state[0], atol=2e-2)


@pytest.mark.slow
def test_a_hub_encoder_equals_transformers():
    name = "facebook/wav2vec2-base-960h"
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(NOISE, sampling_rate=16_000, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state[0].detach()
    np.testing.assert_allclose(run(catalog.Hub(network=name, layers=1).build(), NOISE), expected, atol=1e-3)


def test_descriptors_find_the_pitch():
    assert np.exp(np.median(run(catalog.Descriptors().build(), tone(1, 22_050, 200))[:, 0])) == pytest.approx(200, 0.01)


def published_shapes(name):
    """Key names and shapes as the publishers' own loading code has them."""

    def norm(prefix, width):
        return {f"{prefix}.{part}": (width,) for part in ("weight", "bias", "running_mean", "running_var")}

    def layer(prefix, *shape):
        return {f"{prefix}.weight": shape, f"{prefix}.bias": shape[:1]}

    shapes = {}
    if name == "vggish":
        for at, before, width in zip((0, 3, 6, 8, 11, 13), (1, 64, 128, 256, 256, 512), (64, 128, 256, 256, 512, 512)):
            shapes |= layer(f"features.{at}", width, before, 3, 3)
        return (
            shapes
            | layer("embeddings.0", 4096, 12_288)
            | layer("embeddings.2", 4096, 4096)
            | layer("embeddings.4", 128, 4096)
        )
    if name == "soundnet":
        for at, (before, width, kernel) in enumerate(
            zip((1, 16, 32, 64, 128), (16, 32, 64, 128, 256), (64, 32, 16, 8, 4)), 1
        ):
            shapes |= layer(f"conv{at}.0", width, before, kernel, 1) | norm(f"conv{at}.1", width)
        return shapes
    for at, (before, width) in enumerate(zip((1, 64, 128, 256, 512, 1024), (64, 128, 256, 512, 1024, 2048)), 1):
        block = f"conv_block{at}"
        shapes |= {f"{block}.conv1.weight": (width, before, 3, 3), f"{block}.conv2.weight": (width, width, 3, 3)}
        shapes |= norm(f"{block}.bn1", width) | norm(f"{block}.bn2", width)
    return shapes | norm("bn0", 64) | layer("fc1", 2048, 2048)


@pytest.mark.parametrize(("name", "frames"), [("vggish", (41, 128)), ("soundnet", (13, 256)), ("cnn14", (1, 2048))])
def test_publishers_keys_and_shapes_load(tmp_path, name, frames):
    state = {
        key: torch.tensor(1e-4 * at).expand(shape) for at, (key, shape) in enumerate(published_shapes(name).items())
    }
    encoder = ENCODERS[name](weights=str(tmp_path), **({"embedding": True} if name == "cnn14" else {}))
    stored = {"model": state, "sampler": {"indexes": np.arange(3)}} if name == "cnn14" else state
    torch.save(stored, tmp_path / encoder.checkpoint().file)
    network = encoder.build()
    loaded = {key: value for key, value in network.trunk.state_dict().items() if "num_batches" not in key}
    assert loaded.keys() == state.keys() and all(torch.equal(loaded[key], state[key]) for key in state)
    assert run(network, tone(5, encoder.sample_rate)).shape == frames


def test_s3d_loads_torchvisions_and_coclrs_names(tmp_path):
    state = s3d().state_dict()
    torch.save(state, tmp_path / "s3d-d76dad2f.pth")
    loaded = catalog.S3d(weights=str(tmp_path)).build().state_dict()
    assert all(torch.equal(value, state[key]) for key, value in loaded.items())

    from auricle.features.networks.s3d import from_coclr

    names = {
        "encoder_q.0.Conv_1a.conv2.weight": "features.0.1.0.weight",
        "encoder_q.0.Conv_2b.bn.bias": "features.2.1.bias",
        "encoder_q.0.Mixed_3b.branch0.0.conv.weight": "features.5.branch0.0.weight",
        "encoder_q.0.Mixed_4f.branch2.1.bn1.running_var": "features.12.branch2.1.0.1.running_var",
        "encoder_q.0.Mixed_5c.branch3.1.conv.weight": "features.15.branch3.1.0.weight",
    }
    assert from_coclr(names | {"encoder_k.0.Conv_2b.bn.bias": "the key encoder"}) == {n: n for n in names.values()}
    assert set(names.values()) <= set(state)


def test_bad_checkpoints_are_refused_and_run_no_code(tmp_path):
    encoder = catalog.SoundNet(weights=str(tmp_path))
    with pytest.raises(UserError, match=r"sound8\.pth does not exist"):
        encoder.pinned()
    for content, message in [(Trap(tmp_path / "ran"), "more than weights"), ({}, r"lacks.*conv1\.0\.weight")]:
        torch.save(content, tmp_path / "sound8.pth")
        with pytest.raises(UserError, match=message):
            encoder.build()
    assert not (tmp_path / "ran").exists()


def test_other_weights_give_other_features(tmp_path):
    folders = set()
    for content in (b"one", b"two"):
        (tmp_path / "sound8.pth").write_bytes(content)
        folders.add(FeatureSpec.of(catalog.SoundNet(weights=str(tmp_path)).pinned(), Chunking()).folder)
    assert len(folders) == 2


def test_a_download_is_cached_and_a_failed_one_gives_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "w.pth").write_bytes(b"weights")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        download = Download("w.pth", f"{address}/w.pth", "its maker")
        assert download.published(None).read_bytes() == b"weights"
        with pytest.raises(UserError, match=r"404.*from its maker.*weights=FOLDER"):
            Download("x.pth", f"{address}/x.pth", "its maker").published(None)
        server.shutdown()
    assert download.published(None).read_bytes() == b"weights"
