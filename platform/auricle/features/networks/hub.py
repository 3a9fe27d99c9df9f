"""Speech and audio encoders from Hugging Face. Middle layers join the last, since they transfer better."""

from pathlib import Path

import torch
import transformers
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.functional import gelu

from auricle.errors import UserError, listing
from auricle.features.networks.spectral import LogMelBands, within_decibels
from auricle.features.networks.staged import Staged, load_weights

_NO_CODE = {"trust_remote_code": False, "local_files_only": True}


def _spaced(states: list[Tensor], count: int) -> Tensor:
    chosen = sorted({-(-len(states) * step // count) - 1 for step in range(1, count + 1)})
    return torch.cat([states[layer].float() for layer in chosen], -1)


class WhisperBands(LogMelBands):
    def compute(self, samples: Tensor) -> Tensor:
        return within_decibels(super().compute(samples)[:, :-1], 80) / 40 + 1


class WhisperTrunk(nn.Module):
    """The encoder on the clip as it is, where Whisper itself pads to 30 s."""

    def __init__(self, folder: str, layers: int) -> None:
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        super().__init__()
        self.layers = layers
        config = transformers.WhisperConfig.from_pretrained(folder, attn_implementation="sdpa")
        with torch.device("meta"):
            self.encoder = WhisperEncoder(config)
        state: dict[str, Tensor] = {}
        for path in Path(folder).glob("model*.safetensors"):
            with safe_open(path, "pt") as file:
                names = [name for name in list(file.keys()) if name.startswith(("model.encoder.", "encoder."))]
                state |= {name.partition("encoder.")[2]: file.get_tensor(name).float() for name in names}
        load_weights(self.encoder, state, Path(folder))

    def forward(self, bands: Tensor) -> Tensor:
        positions = self.encoder.embed_positions.weight
        frames = gelu(self.encoder.conv2(gelu(self.encoder.conv1(bands.mT)))).mT
        return torch.cat(
            [self._encode(part + positions[: part.shape[1]]) for part in frames.split(len(positions), 1)], 1
        )

    def _encode(self, state: Tensor) -> Tensor:
        states = []
        for layer in self.encoder.layers:
            states.append(state := layer(state, None))
        return _spaced([*states[:-1], self.encoder.layer_norm(state)], self.layers)


def whisper(folder: str, layers: int) -> Staged:
    trunk = WhisperTrunk(folder, layers)
    return Staged(WhisperBands(16_000, 400, 160, trunk.encoder.config.num_mel_bins, pad="reflect"), trunk)


class HubAudio(nn.Module):
    """Any encoder that transformers ships code for, such as wav2vec 2.0, HuBERT, WavLM and AST."""

    def __init__(self, folder: str, layers: int) -> None:
        super().__init__()
        self.layers = layers
        try:
            self.prepare = transformers.AutoFeatureExtractor.from_pretrained(folder, **_NO_CODE)
            self.network, loaded = transformers.AutoModel.from_pretrained(
                folder,
                use_safetensors=True,
                dtype=torch.float32,
                attn_implementation="eager",
                output_loading_info=True,
                **_NO_CODE,
            )
        except (OSError, ValueError) as error:
            raise UserError(f"{folder} is not an audio encoder that transformers can load: {error}") from None
        # transformers fills missing weights with random ones. The mask's embedding is for pretraining only.
        if missing := [name for name in loaded["missing_keys"] if "masked_spec_embed" not in name]:
            raise UserError(f"{folder} lacks the weights {listing(missing, 4)}. Download the whole model again.")

    def forward(self, samples: Tensor) -> Tensor:
        rate = self.prepare.sampling_rate
        # AST reads a fixed number of 10 ms frames, and would ignore the rest.
        longest = getattr(self.network.config, "max_length", 0) * rate // 100 if self._patches else samples.shape[1]
        pieces = samples.tensor_split(-(-samples.shape[1] // longest), 1)
        return torch.cat([self._encode(piece, rate) for piece in pieces], 1)

    @property
    def _patches(self) -> bool:
        return bool(self.network.config.model_type == "audio-spectrogram-transformer")

    def _encode(self, samples: Tensor, rate: int) -> Tensor:
        with torch.autocast(samples.device.type, enabled=False):
            inputs = self.prepare(list(samples.cpu().numpy()), sampling_rate=rate, return_tensors="pt")
        output = self.network(**inputs.to(samples.device), output_hidden_states=True)
        frames = _spaced([*output.hidden_states[1:-1], output.last_hidden_state], self.layers)
        if not self._patches:
            return frames
        # Two class tokens, then patches by frequency and time, of which the later ones may be padding.
        config = self.network.config
        rows = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
        heard = max(1, samples.shape[1] * 100 // rate // config.time_stride)
        return frames[:, 2:].unflatten(1, (rows, -1)).mean(1)[:, :heard]
