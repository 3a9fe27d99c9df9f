"""From recordings to encoded chunks, in one process. Extraction and prediction both use it."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from auricle import hardware
from auricle.corpus.chunks import Chunk
from auricle.corpus.decoder import Decoder
from auricle.corpus.media import Recording, Unreadable
from auricle.errors import UserError, out_of_memory
from auricle.features.encoder import EncoderConfig
from auricle.features.spec import FeatureSpec
from auricle.features.store import Encoded
from auricle.features.winograd import use_winograd

# Values in a batch: on a processor its activations should stay in cache.
BATCH_VALUES = {"cpu": 500_000, "cuda": 8_000_000}


def summarise(frames: Tensor) -> Tensor:
    """[batch, frames, width] to [batch, STATISTICS, width]."""
    mean = frames.mean(1)
    # The floor keeps the gradient finite for a channel that never varies.
    deviation = (frames - mean[:, None]).square().mean(1).clamp(min=1e-12).sqrt()
    return torch.stack([mean, deviation, frames.amax(1)], 1)


def to_nodes(frames: Tensor, seconds: float, spec: FeatureSpec) -> tuple[Tensor, float, float]:
    """Average frames over windows. Overlapping windows share their frames, so each is encoded once."""
    first, step = spec.encoder.timing() or (seconds / frames.shape[1] / 2, seconds / frames.shape[1])
    hop = spec.encoder.hop or step
    stride = max(1, round(hop / step))
    size = min(max(1, round((spec.encoder.window or hop) / step)), frames.shape[1])
    if (size, stride) != (1, 1):
        frames = nn.functional.avg_pool1d(frames.mT, size, stride, ceil_mode=True).mT
    return frames, first + (size - 1) * step / 2, stride * step


def build_network(encoder: EncoderConfig) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # random weights must be the same in every process
        return encoder.build()


class Pipeline:
    def __init__(self, spec: FeatureSpec, decoder: Decoder) -> None:
        self.spec, self.decoder = spec, decoder
        with spec.encoder.placed():
            self.device = hardware.device()
        self.precision = hardware.resolved(spec.encoder.precision, self.device)
        self.most_values = sys.maxsize  # in a batch; it falls when memory runs out
        try:
            self.network = self._ready_network()
        except Exception as error:
            if not out_of_memory(error):
                raise
            raise self._no_room("its weights", "Choose a smaller encoder") from None

    def _ready_network(self) -> nn.Module:
        encoder = self.spec.extracting
        if encoder.finetune:
            network = build_network(encoder.without_weights()).get_submodule("front")
        else:
            network = build_network(encoder)
        network.eval().requires_grad_(False)
        reduced = self.precision == "bfloat16"
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
            if reduced and isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
                layer.weight.data = layer.weight.data.bfloat16()  # or autocast would convert it for every batch
        if self.device.type == "cpu" and not reduced:
            use_winograd(network)
        return network.to(self.device)

    def _no_room(self, what: str, remedy: str) -> UserError:
        place = "the GPU's memory" if self.device.type == "cuda" else "memory"
        return UserError(
            f"The encoder {self.spec.encoder.name} found no room in {place} for {what}. "
            f"{remedy}, or run fewer workers at once."
        )

    def run(self, recordings: Iterable[Recording]) -> Iterator[list[Encoded] | Unreadable]:
        """Each recording's chunks, or why it has none, in order."""
        results: list[list[Encoded] | Unreadable] = []
        waiting: list[tuple[list[Encoded], Chunk]] = []
        held = 0
        for recording in recordings:
            results.append(encoded := list[Encoded]())
            try:
                for chunk in self.spec.encoder.decode(self.decoder, recording, self.spec.chunking):
                    waiting.append((encoded, chunk))
                    if (held := held + chunk.values.size) >= BATCH_VALUES[self.device.type]:
                        self._encode(waiting)
                        held = 0
                        yield from map(_checked, results[:-1])
                        del results[:-1]
            except Unreadable as error:
                results[-1] = error
        self._encode(waiting)
        yield from map(_checked, results)

    def _encode(self, waiting: list[tuple[list[Encoded], Chunk]]) -> None:
        """Only chunks of one shape share a batch, so that none is padded to match another."""
        batches = defaultdict(list)
        for target, chunk in waiting:
            altered = self._altered(chunk.values)
            values = self._padded(altered)
            batches[values.shape].append((target, chunk, values, len(chunk.values) / len(altered)))
        waiting.clear()
        for batch in batches.values():
            results = self._in_parts([values for _, _, values, _ in batch])
            for (target, chunk, _, speed), (values, first, step) in zip(batch, results):
                # A faster copy keeps its original's times, and so stays in step with the pictures.
                start, first, step = chunk.index * self.spec.chunking.hop, speed * first, speed * step
                target.append(Encoded(chunk.index, start, chunk.seconds, chunk.lead + first, step, values))

    def _altered(self, values: np.ndarray) -> np.ndarray:
        sound, copy, rate = self.spec.sound, self.spec.copy, self.spec.encoder.sample_rate
        samples = sound.noisy(values)
        samples = copy.altered(samples, rate) if copy else samples
        return sound.filtered(samples, rate).astype(values.dtype, copy=False)

    def _in_parts(self, chunks: list[np.ndarray]) -> list[tuple[np.ndarray, float, float]]:
        """Each chunk's frames and their timing. A part that doesn't fit in memory is halved, for later batches too."""
        results: list[tuple[np.ndarray, float, float]] = []
        size = max(1, chunks[0].size)
        while len(results) < len(chunks):
            part = chunks[len(results) :][: max(1, self.most_values // size)]
            if (encoded := self._if_it_fits(part)) is not None:
                results += encoded
            elif len(part) > 1:
                self.most_values = len(part) // 2 * size
                torch.cuda.empty_cache()  # for the workers that share the card; without CUDA it does nothing
            else:
                seconds = len(part[0]) / self.spec.encoder.sample_rate
                remedy = f"Lower chunks.seconds, which is {self.spec.chunking.seconds:g}"
                raise self._no_room(f"a single chunk of {seconds:g} s", remedy)
        return results

    def _if_it_fits(self, chunks: list[np.ndarray]) -> list[tuple[np.ndarray, float, float]] | None:
        """Returning lets go of the error, whose traceback holds the failed try's tensors."""
        try:
            frames, first, step = self._frames(torch.from_numpy(np.stack(chunks)).to(self.device))
            return [(values, first, step) for values in frames.contiguous().cpu().numpy()]
        except Exception as error:
            if not out_of_memory(error):
                raise
            return None

    def _padded(self, values: np.ndarray) -> np.ndarray:
        encoder = self.spec.encoder
        if encoder.modality == "video":
            missing, mode = -len(values) % getattr(encoder, "frames_per_node", 1), "edge"
        else:
            missing, mode = max(0, round(encoder.min_seconds * encoder.sample_rate) - len(values)), "constant"
        return np.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1), mode) if missing else values  # type: ignore[call-overload]

    @torch.inference_mode()
    def _frames(self, inputs: Tensor) -> tuple[Tensor, float, float]:
        with hardware.autocast(self.precision, self.device):
            frames = self.network(inputs).float()
        seconds = inputs.shape[1] / self.spec.encoder.sample_rate
        if self.spec.form == "statistics":
            return summarise(frames), seconds / 2, 0.0
        if self.spec.form == "front end":
            return frames, seconds / frames.shape[1] / 2, seconds / frames.shape[1]
        return to_nodes(frames, seconds, self.spec)


def _checked(result: list[Encoded] | Unreadable) -> list[Encoded] | Unreadable:
    if isinstance(result, Unreadable):
        return result
    if not all(np.isfinite(chunk.values).all() for chunk in result):
        return Unreadable("its features hold NaN or infinite values")
    return sorted(result, key=lambda chunk: chunk.index)
