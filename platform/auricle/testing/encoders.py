"""What must hold for every encoder."""

import tempfile
from pathlib import Path

import numpy as np

from auricle.corpus.chunks import Chunking
from auricle.corpus.decoder import Decoder
from auricle.corpus.demo import RATE, video_bytes
from auricle.corpus.media import Recording, Unreadable
from auricle.features import ENCODERS, EncoderConfig
from auricle.features.pipeline import Pipeline
from auricle.features.spec import FeatureSpec
from auricle.features.store import Encoded

SECONDS = 2


def check_encoder(encoder: str | EncoderConfig | type[EncoderConfig]) -> None:
    """Encode a quiet clip, a loud one of its length, a 50 ms one and a silent one, together and alone."""
    kind = ENCODERS[encoder] if isinstance(encoder, str) else encoder
    config = (kind() if isinstance(kind, type) else kind).pinned()
    spec, name = FeatureSpec.of(config, Chunking()), config.name
    assert type(config).parse(config.dump(), name).dump() == config.dump(), f"The settings of {name} can't be stored"
    with tempfile.TemporaryDirectory() as folder, Decoder() as decoder:
        sources, pipeline = list(map(config.source, _write_clips(Path(folder)))), Pipeline(spec, decoder)
        together, (alone,) = _first_chunks(pipeline, sources), _first_chunks(pipeline, sources[:1])
    quiet, loud = together[0].values, together[1].values
    unchanged = np.allclose(alone.values, quiet, rtol=0, atol=1e-3 * np.abs(quiet).max())
    assert unchanged, f"A clip's features from {name} depend on its neighbours in the batch"
    assert not np.allclose(quiet, loud), f"{name} gives different clips the same features"
    assert len({chunk.values.shape[1] for chunk in together}) == 1, f"The width of {name} depends on the clip's length"
    last = alone.first + alone.step * (len(alone.values) - 1)
    assert 0 <= alone.first <= last <= SECONDS + 0.3, f"{name} puts the frames of {SECONDS} s at up to {last:.2f} s"


def _first_chunks(pipeline: Pipeline, sources: list[Recording]) -> list[Encoded]:
    chunks = []
    for source, result in zip(sources, pipeline.run(sources)):
        failure = f"{pipeline.spec.encoder.name} fails on the {Path(source.name).stem} clip: {result}"
        assert not isinstance(result, Unreadable) and result and len(result[0].values), failure
        chunks.append(result[0])
    return chunks


def _write_clips(folder: Path) -> list[Recording]:
    """Each has sound, pictures and a stored embedding, so that any kind of encoder has something to read."""
    rng, time = np.random.default_rng(0), np.arange(SECONDS * RATE) / RATE
    sound = rng.normal(0, 0.1, len(time)) + 0.5 * np.sin(2 * np.pi * 440 * time)
    recordings = []
    for name, samples in {"quiet": sound / 300, "loud": sound, "short": sound[:800], "silent": sound * 0}.items():
        pictures = rng.integers(256, size=(max(1, len(samples) // 2000), 32, 32, 3), dtype=np.uint8)
        (path := folder / f"{name}.mp4").write_bytes(video_bytes(samples, pictures))
        np.save(path.with_suffix(".npy"), rng.normal(size=(max(1, len(samples) // 1600), 5)))
        recordings.append(Recording(path.name, str(path)))
    return recordings
