"""Decoding sound to mono float32 chunks, in memory that doesn't grow with the recording."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import soxr

from auricle.corpus.chunks import Chunk, Chunking, cut
from auricle.corpus.media import Recording, Unreadable, check_length, open_media, origin, picture_stream, seek_before

BLOCK_SAMPLES = 1 << 15
END_SLACK_SECONDS = 0.5


def sound_blocks(recording: Recording) -> Iterator[tuple[np.ndarray, int]]:
    """Blocks of [samples, channels] with their rate, as stored."""
    with open_media(recording) as container:
        if not container.streams.audio:
            raise Unreadable("it has no sound track")
        stream = container.streams.audio[0]
        jumped = seek_before(container, stream, recording.start)
        frames = container.decode(stream)
        if (first := next(frames, None)) is None:
            raise Unreadable(f"it holds no sound{f' from {recording.start:g} s on' if jumped else ''}")
        rate, channels = first.sample_rate, first.layout.nb_channels
        timed = first.time is not None and (jumped or picture_stream(container) is not None)
        position = round((first.time - origin(container)) * rate) if timed else 0
        begin, end = round(recording.start * rate), None if recording.end is None else round(recording.end * rate)
        check_length(recording, position / rate)
        # Sound that starts after the picture is preceded by silence, as in a player.
        for at in range(begin, min(position, end or position), BLOCK_SAMPLES):
            yield np.zeros((min(BLOCK_SAMPLES, min(position, end or position) - at), channels), np.float32), rate
        for block in _as_float(itertools.chain([first], frames), channels):
            wanted = block[max(0, begin - position) : None if end is None else max(0, end - position)]
            position += len(block)
            check_length(recording, position / rate)
            if not np.isfinite(wanted).all():
                raise Unreadable(f"it holds NaN or infinite samples before {position / rate:.1f} s")
            if len(wanted):
                yield wanted, rate
            if end is not None and position >= end:
                return
        if position <= begin or (end is not None and end - position > END_SLACK_SECONDS * rate):
            raise Unreadable(f"its sound ends at {position / rate:.2f} s, short of the stretch in the table")


def _as_float(frames: Iterator[Any], channels: int) -> Iterator[np.ndarray]:
    import av

    converter = av.AudioResampler(format="flt", frame_size=BLOCK_SAMPLES)
    for frame in itertools.chain(frames, [None]):
        for converted in converter.resample(frame):
            yield converted.to_ndarray().reshape(-1, channels)


def to_mono(samples: np.ndarray) -> np.ndarray:
    """The mean of the channels, with any that would cancel the loudest one inverted."""
    if samples.shape[1] == 1:
        return samples[:, 0]
    products = samples.T @ samples
    loudest = products.diagonal().argmax()
    opposed = products[loudest] < -0.5 * np.sqrt(products.diagonal()) * np.sqrt(products[loudest, loudest])
    return samples @ (np.where(opposed, -1, 1) / samples.shape[1]).astype(np.float32)


def _resampled(recording: Recording, rate: int) -> Iterator[np.ndarray]:
    resampler = None
    for block, own_rate in sound_blocks(recording):
        if own_rate != rate:
            resampler = resampler or soxr.ResampleStream(own_rate, rate, block.shape[1])
        yield resampler.resample_chunk(block) if resampler else block
    if resampler:
        yield resampler.resample_chunk(block[:0], last=True)


def audio_chunks(recording: Recording, rate: int, chunking: Chunking) -> Iterator[Chunk]:
    for chunk in cut(_resampled(recording, rate), rate, chunking):
        yield replace(chunk, values=to_mono(chunk.values))
