"""Untrained models of several architectures, saved as the hub would serve them, and a hub on loopback to do so."""

import hashlib
import http.server
import json
import os
from urllib.parse import unquote, urlparse

import torch
import transformers as tf
from safetensors.torch import load_file

SIZES = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 16}
WAVES = SIZES | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
BOTH_HALVES = {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 3, "attention_heads": 2, "ffn_dim": 16}.items()
}
TOKENS = {"vocab_size": 8, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
RAW = "Wav2Vec2FeatureExtractor"
MODELS = {  # the network, its settings and its preprocessor
    "wav2vec2": ("Wav2Vec2ForCTC", WAVES, RAW),
    "hubert": ("HubertModel", WAVES, RAW),
    "wavlm": ("WavLMModel", WAVES, RAW),
    "data2vec-audio": ("Data2VecAudioModel", WAVES, RAW),
    "wav2vec2-bert": ("Wav2Vec2BertModel", SIZES | {"output_hidden_size": 16}, "SeamlessM4TFeatureExtractor"),
    "sew": ("SEWModel", WAVES | {"conv_dim": [8] * 13}, RAW),
    "whisper": ("WhisperForConditionalGeneration", BOTH_HALVES | TOKENS | {"d_model": 16}, "WhisperFeatureExtractor"),
    "speecht5": ("SpeechT5Model", BOTH_HALVES | {"hidden_size": 16}, "SpeechT5FeatureExtractor"),
    "encodec": (
        "EncodecModel",
        {"hidden_size": 8, "num_filters": 2, "codebook_size": 16, "target_bandwidths": [1.5]},
        "EncodecFeatureExtractor",
    ),
    "qwen2_audio_encoder": (
        "Qwen2AudioEncoder",
        {"d_model": 16, "num_mel_bins": 80, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16},
        "WhisperFeatureExtractor",
    ),
    "bert": ("BertModel", SIZES | {"vocab_size": 8}, None),
    "vit": ("ViTModel", SIZES | {"image_size": 32}, "ViTImageProcessor"),
}


def save_model(folder, kind, seed=0, **saving):
    name, settings, preprocessor = MODELS[kind]
    torch.manual_seed(seed)
    network = getattr(tf, name)
    network(network.config_class(**settings)).save_pretrained(folder, **saving)
    if preprocessor:
        getattr(tf, preprocessor)().save_pretrained(folder)
    return folder


def pickled(folder, keep=False):
    """The same weights as .bin files, in as many shards."""

    def renamed(text):
        return text.replace('"model-', '"pytorch_model-').replace(".safetensors", ".bin")

    for path in list(folder.glob("model*.safetensors*")):
        twin = folder / f"pytorch_{renamed(path.name)}"
        if path.suffix == ".json":
            twin.write_text(renamed(path.read_text()))
        else:
            torch.save(load_file(path), twin)
        if not keep:
            path.unlink()
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


class Trap:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class FakeHub(http.server.ThreadingHTTPServer):
    """Serves the folders that were pushed to it, as the commits of one repository."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.requests, self.sent = {}, [], []

    def push(self, folder):
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.commits[commit] = folder
        return commit


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        parts = unquote(urlparse(self.path).path).removeprefix("/api/models").split("/")
        action, revision, name = [*parts[3:], "", "", ""][:3]
        commit = list(self.server.commits)[-1] if revision in ("", "main") and self.server.commits else revision
        if (folder := self.server.commits.get(commit)) is None:
            return self.answer(b"{}", 404, {"X-Error-Code": "RevisionNotFound"})
        if action == "tree":
            files = [{"type": "file", "path": f.name, "size": f.stat().st_size, "oid": "0"} for f in folder.iterdir()]
            return self.answer(json.dumps(files).encode())
        if action != "resolve":
            return self.answer(json.dumps({"id": "/".join(parts[1:3]), "sha": commit}).encode())
        content = (folder / name).read_bytes()
        if self.command == "GET":
            self.server.sent.append(name)
        return self.answer(content, 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()})

    def do_HEAD(self):
        self.do_GET()

    def answer(self, content, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass
