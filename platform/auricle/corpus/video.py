"""Decoding pictures to upright RGB frames at a steady rate, by their real timestamps."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from auricle.corpus.chunks import Chunk, Chunking, cut
from auricle.corpus.media import Recording, Unreadable, check_length, open_media, origin, picture_stream, seek_before

MAX_PIXELS = 8192 * 8192


def video_chunks(recording: Recording, rate: float, size: int, chunking: Chunking) -> Iterator[Chunk]:
    """Chunks of uint8 [frames, size, size, 3]; none for a file with no moving picture."""
    with open_media(recording) as container:
        if (stream := picture_stream(container)) is None:
            return
        if stream.width * stream.height > MAX_PIXELS:
            raise Unreadable(f"its {stream.width} x {stream.height} picture is past the limit of 8192 x 8192")
        frames = _sampled(container, stream, recording, rate, size)
        if (first := next(frames, None)) is not None:
            blocks = (picture[None] for _, picture in itertools.chain([first], frames))
            yield from cut(blocks, rate, chunking, position=first[0])


def _sampled(
    container: Any, stream: Any, recording: Recording, rate: float, size: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Number n is the picture on screen at (n + 1/2) / rate seconds."""
    from av.video.reformatter import VideoReformatter

    scaler = VideoReformatter()

    def upright(frame: Any) -> np.ndarray:
        picture = scaler.reformat(frame, size, size, "rgb24", interpolation="AREA").to_ndarray()
        return np.rot90(picture, round(frame.rotation / 90))

    seek_before(container, stream, recording.start)
    length = np.inf if recording.end is None else recording.end - recording.start
    number, shown, last = None, False, None
    for frame, since, until in _on_screen(container, stream, origin(container) + recording.start):
        if since >= length:
            break
        check_length(recording, recording.start + until)
        number = max(0, int(np.ceil(since * rate - 0.5))) if number is None else number
        picture, last = None, frame if until > 0 else None
        while (number + 0.5) / rate < min(until, length):
            picture = upright(frame) if picture is None else picture
            yield number, picture
            number, shown = number + 1, True
    if last is not None and not shown:  # shorter than half a step
        yield 0, upright(last)


def _on_screen(container: Any, stream: Any, zero: float) -> Iterator[tuple[Any, float, float]]:
    """Each frame with the times at which it appears and goes."""
    usual = 1 / float(stream.average_rate or 25)
    frame, since = None, -usual
    for following in container.decode(stream):
        until = since + usual if following.time is None else following.time - zero
        if frame is not None:
            yield frame, since, until
        frame, since = following, until
    if frame is not None:
        yield frame, since, since + (float(frame.duration * stream.time_base) if frame.duration else usual)
