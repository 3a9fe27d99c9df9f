"""Decoding sound to mono float32 chunks, in memory that doesn't grow with the recording."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from auricle.corpus.chunks import Chunk, Chunking, cut
from auricle.corpus.media import Recording, Unreadable, check_length, open_media
from auricle.corpus.track import Track, silence

END_SLACK_SECONDS = 0.5


def sound_blocks(recording: Recording) -> Iterator[tuple[np.ndarray, int]]:
    """Blocks of [samples, channels] with their rate, as stored."""
    with open_media(recording) as container:
        track = Track(container, recording)
        rate = track.rate
        begin, end = round(recording.start * rate), None if recording.end is None else round(recording.end * rate)
        check_length(recording, track.position / rate)
        # Sound that starts after the picture is preceded by silence, as in a player.
        position = min(begin, track.position)
        for block in itertools.chain(silence(track.position - position, track.channels), track.blocks()):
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


def holds_stretch(recording: Recording) -> bool:
    try:
        return sum(len(block) for block, _ in sound_blocks(recording)) > 0
    except Unreadable:
        return False


def to_mono(samples: np.ndarray) -> np.ndarray:
    """The mean of the channels, with any that would cancel the loudest one inverted."""
    if samples.shape[1] == 1:
        return samples[:, 0]
    products = samples.T @ samples
    loudest = products.diagonal().argmax()
    opposed = products[loudest] < -0.5 * np.sqrt(products.diagonal()) * np.sqrt(products[loudest, loudest])
    return samples @ (np.where(opposed, -1, 1) / samples.shape[1]).astype(np.float32)


def _resampled(recording: Recording, rate: int) -> Iterator[np.ndarray]:
    import soxr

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
