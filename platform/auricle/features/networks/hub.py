"""Speech and audio encoders from Hugging Face, other than Whisper."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from auricle.errors import UserError, listing
from auricle.features.hub_files import CONFIG, not_an_encoder, read_json
from auricle.features.networks.staged import Choice, Staged, read_hub_weights, refusing

_NO_CODE = {"trust_remote_code": False, "local_files_only": True}
# wav2vec 2.0's first layer turns each sample into 100 values, and holds them more than twice.
SAMPLES_AT_ONCE = 2_000_000
BLOCK = 160  # samples in a stored row


class Blocks(nn.Module):
    """The samples themselves, as frames. Models differ too much inside to store what their frozen layers give."""

    def forward(self, samples: Tensor) -> Tensor:
        return pad(samples, (0, -samples.shape[1] % BLOCK)).unflatten(1, (-1, BLOCK))


def hub_audio(name: str, folder: Path, choose: Choice, tuned: int | None, rate: int) -> Staged:
    """With `tuned`, so many of the top layers can train."""
    trunk = HubAudio(name, folder, choose, rate)
    if tuned:
        trunk.free_top(tuned)
    return Staged(Blocks() if tuned else nn.Identity(), trunk)


def _stretched(state: Tensor, frames: int) -> Tensor:
    """Some models, such as SEW, work at another frame rate than they put out."""
    return state if state.shape[1] == frames else interpolate(state.mT, frames, mode="nearest-exact").mT


def _load_network(name: str, folder: Path) -> Any:
    stated = read_json(folder / CONFIG)
    kind = stated["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        own_code = "needs code from its repository, which is never run"
        cause = own_code if "auto_map" in stated else f"is unknown to transformers {transformers.__version__}"
        raise not_an_encoder(name, f"its type, {kind}, {cause}")
    config = transformers.AutoConfig.from_pretrained(folder, **_NO_CODE)
    if config.is_encoder_decoder:
        raise not_an_encoder(name, f"this {kind} model is an encoder-decoder, and of those only Whisper works")
    if type(config) not in transformers.MODEL_MAPPING:
        raise not_an_encoder(name, f"transformers has no plain network for its type, {kind}")
    network, loaded = transformers.MODEL_MAPPING[type(config)].from_pretrained(
        None,
        config=config,
        state_dict=read_hub_weights(folder),
        dtype=torch.float32,
        # torch's fused attention where the model has it, and never a kernel that config.json names.
        attn_implementation=None,
        ignore_mismatched_sizes=True,  # so that they are named below
        output_loading_info=True,
    )
    # transformers fills these with random values. The mask's embedding is for pretraining only.
    unfilled = {*loaded["missing_keys"], *(key for key, *_ in loaded["mismatched_keys"])}
    if wrong := sorted(key for key in unfilled if "masked_spec_embed" not in key):
        raise not_an_encoder(name, f"it lacks the weights {listing(wrong, 4)}, or has another shape for them")
    return network


class HubAudio(nn.Module):
    """Any encoder that transformers ships code for, such as wav2vec 2.0, HuBERT, WavLM and AST."""

    def __init__(self, name: str, folder: Path, choose: Choice, rate: int) -> None:
        super().__init__()
        self.name, self.rate = name, rate
        with refusing(partial(not_an_encoder, name)):
            self.network = _load_network(name, folder)
            self.prepare = transformers.AutoFeatureExtractor.from_pretrained(folder, **_NO_CODE)
        self.depth = self._tried_depth()
        self.chosen = choose(self.depth)
        self.middle = [layer for layer in self.chosen if layer < self.depth]

    def free_top(self, count: int) -> None:
        """Only the top `count` of the layers up to the last chosen one will train."""
        lists = [part for part in self.network.modules() if isinstance(part, nn.ModuleList) and len(part) == self.depth]
        if not lists:
            raise self._refusal("has no list of layers whose top ones could be fine-tuned")
        layers = max(lists, key=lambda found: sum(weight.numel() for weight in found.parameters()))
        self.requires_grad_(False)
        layers[: self.chosen[-1]][-count:].requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        """Its own dropout and masks would draw from generators that no fit seeds."""
        return super().train(False)

    @torch.no_grad()
    def _tried_depth(self) -> int:
        """The number of layers. Only a try shows whether a model turns sound into a sequence of vectors."""
        if self._patches:
            return self.network.config.num_hidden_layers
        with refusing(lambda cause: self._refusal(f"can't run on sound alone ({cause})")):
            short, long = (self._run(torch.randn(1, size) / 10, True) for size in (self.rate // 2, self.rate))
        states, last = getattr(long, "hidden_states", None), getattr(long, "last_hidden_state", None)
        if not states or last is None or last.ndim != 3 or short.last_hidden_state.shape[2] != last.shape[2]:
            raise self._refusal("gives no sequence of hidden states")
        if short.last_hidden_state.shape[1] >= last.shape[1]:
            raise self._refusal("gives as many frames for any length of sound, so their times are unknown")
        return len(states) - 1  # the first is the layers' input

    def _refusal(self, clause: str) -> UserError:
        return not_an_encoder(self.name, f"this {self.network.config.model_type} model {clause}")

    def forward(self, samples: Tensor) -> Tensor:
        samples = samples.flatten(1)
        length = samples.shape[1]
        with refusing(lambda cause: self._refusal(f"fails on a chunk of {length / self.rate:g} s ({cause})")):
            # AST reads a fixed number of 10 ms frames: it would ignore the rest, and it pads a shorter chunk.
            longest = self.network.config.max_length * self.rate // 100 if self._patches else length
            # Copied back at once, so that the next part is prepared while a GPU works on this one.
            parts = samples.cpu().split(max(1, SAMPLES_AT_ONCE // longest))
            pieces = [part.tensor_split(-(-length // longest), 1) for part in parts]
            return torch.cat([torch.cat(list(map(self._encode, in_time)), 1) for in_time in pieces])

    @property
    def _patches(self) -> bool:
        return bool(self.network.config.model_type == "audio-spectrogram-transformer")

    def _run(self, samples: Tensor, hidden_states: bool | list[int]) -> Any:
        with torch.autocast("cpu", enabled=False):
            inputs = self.prepare(list(samples.numpy()), sampling_rate=self.rate, return_tensors="pt")
        return self.network(**inputs.to(self.network.device), output_hidden_states=hidden_states, return_dict=True)

    def _encode(self, samples: Tensor) -> Tensor:
        output = self._run(samples, self.middle or False)
        last = output.last_hidden_state.float()
        middle = [_stretched(output.hidden_states[layer].float(), last.shape[1]) for layer in self.middle]
        frames = torch.cat([*middle, last] if self.depth in self.chosen else middle, -1)
        if not self._patches:
            return frames
        # Two class tokens, then patches by frequency and time, of which the later ones may be padding.
        config = self.network.config
        rows = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
        heard = max(1, samples.shape[1] * 100 // self.rate // config.time_stride)
        return frames[:, 2:].unflatten(1, (rows, -1)).mean(1)[:, :heard]
