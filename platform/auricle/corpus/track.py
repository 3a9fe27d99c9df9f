"""A sound track as a player plays it: one rate, on one time line, whatever the packets in between."""

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from auricle.corpus.media import Recording, Unreadable, check_length, origin, picture_stream, seek_before, sound_stream
from auricle.storage.files import open_file

BLOCK_SAMPLES = 1 << 15
# As in ffmpeg: smaller steps between timestamps are jitter, and in a format that can be spliced, larger ones a splice.
GAP_SECONDS, SPLICE_SECONDS = 0.1, 10
RESTART_SECONDS = 1  # timestamps that go back this far begin another stream
MAX_STRAY_PACKETS, MAX_STRAY_BYTES, MAX_STRAY_SHARE = 3, 2048, 0.1
MISSING_SECONDS = 0.15  # more than a codec's delay and padding
_TAG = re.compile(rb"ID3|TAG|APETAGEX|LYRICSBEGIN")
_UNTIMED = ("aac", "mp3")  # their timestamps are counted by ffmpeg, and those of AAC at the first rate throughout
_OGG_START = b"OggS\0\x02"  # the first page of a logical stream


class Track:
    """`blocks` follow each other without a gap from sample number `position` on."""

    def __init__(self, container: Any, recording: Recording) -> None:
        import av

        self.container, self.recording, self.stream = container, recording, sound_stream(container)
        if self.stream is None:
            raise Unreadable("it has no sound track")
        self.format = container.format.name
        self.can_be_spliced = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self.strays: list[Any] = []  # packets that didn't decode, since the last one that did
        self.lost_packets = self.lost_bytes = 0
        self.holds_more_than_sound = False
        jumped = self._may_seek() and seek_before(container, self.stream, recording.start)
        self.frames = self._decoded()
        if (first := next(self.frames, None)) is None:
            raise Unreadable(f"it holds no sound{f' from {recording.start:g} s on' if jumped else ''}")
        self.first, self.rate, self.channels = first, first.sample_rate, first.layout.nb_channels
        timed = first.time is not None and (jumped or picture_stream(container) is not None)
        self.zero = origin(container) if timed else first.time or 0.0  # the timestamp of 0:00
        self.position = round((first.time - self.zero) * self.rate) if timed else 0

    def _may_seek(self) -> bool:
        """Each link of a chained Ogg counts from 0 again, so a seek may land in the wrong one."""
        if self.format == "ogg" and self.recording.start:
            return _ogg_streams(self.recording.path, self.container.size) <= len(self.container.streams)
        return self.format != "aac"

    def _codec(self) -> Any:
        """ffmpeg reads the header of a big-endian WAV, and then takes its samples for little-endian."""
        import av

        own = self.stream.codec_context
        if own is None:
            raise Unreadable("its sound is in a codec that can't be decoded")
        if self.format != "wav" or not own.name.endswith("le"):
            return own
        with open_file(self.recording.path) as file:
            if file.read(4) != b"RIFX":
                return own
        swapped = av.CodecContext.create(own.name.removesuffix("le") + "be", "r")
        swapped.sample_rate, swapped.layout = own.sample_rate, own.layout
        return swapped

    def _decoded(self) -> Iterator[Any]:
        """Frames, past tags and the odd packet that is no sound. What follows the last frame may be anything."""
        import av

        codec, in_tag, last = self._codec(), False, av.Packet()
        for packet in self.container.demux(self.stream):
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                self.holds_more_than_sound, in_tag = True, in_tag or bool(_TAG.match(bytes(packet)))
                self.strays += [] if in_tag else [packet]
                continue
            for frame in frames:
                frame.time_base = self.stream.time_base
                yield frame
            if frames and packet.size:
                self._pass_strays(packet)
                in_tag, last = False, packet
        if self.lost_packets and self.format == "aac":  # what its reader skips shows only at the end
            self._lose(self.container.size - last.pos - last.size)
        if self.strays and not codec.name.startswith("pcm"):
            begins_as_sound = bytes(self.strays[0])[:2] == bytes(last)[:2]
            if begins_as_sound or self.strays[0].is_corrupt or self.format == "asf":
                raise Unreadable("it is cut short in the middle of a packet")

    def _pass_strays(self, following: Any) -> None:
        if not self.strays:
            return
        self.lost_packets += len(self.strays)
        is_alone = len(self.container.streams) == 1 and following.pos and self.strays[0].pos
        self._lose(following.pos - self.strays[0].pos if is_alone else 0)
        self.strays = []

    def _lose(self, size: int) -> None:
        self.lost_bytes += size
        most_bytes = min(MAX_STRAY_BYTES, MAX_STRAY_SHARE * self.container.size)
        if self.lost_packets > MAX_STRAY_PACKETS or self.lost_bytes > most_bytes:
            raise Unreadable("it is damaged: part of its sound can't be decoded")

    def blocks(self) -> Iterator[np.ndarray]:
        """[samples, channels] of float32."""
        import av

        converter, form, now = None, None, self.position / self.rate
        for frame in itertools.chain([self.first], self.frames):
            gap, own_form = self._gap_before(frame, now), (frame.sample_rate, frame.format.name, frame.layout.name)
            if gap < 0:  # its time has been played
                continue
            if gap or own_form != form:
                yield from self._converted(converter, None)
                yield from silence(round(gap * self.rate), self.channels)
                converter, form = av.AudioResampler("flt", self.first.layout, self.rate, BLOCK_SAMPLES), own_form
            now += gap + frame.samples / frame.sample_rate
            yield from self._converted(converter, frame)
        yield from self._converted(converter, None)
        if now < (promised := self._promised_seconds()) - MISSING_SECONDS:
            raise Unreadable(f"it is damaged or cut short: {now:.2f} s of its {promised:.2f} s can be decoded")

    def _gap_before(self, frame: Any, now: float) -> float:
        """Seconds from the sound so far to this frame; negative if it comes too early."""
        gap = 0.0 if frame.pts is None or self.format in _UNTIMED else frame.time - self.zero - now
        if abs(gap) <= GAP_SECONDS:
            return 0.0
        if gap < -RESTART_SECONDS or (self.can_be_spliced and not 0 < gap <= SPLICE_SECONDS):
            self.zero += gap
            return 0.0
        if gap > 0 and (self.strays or self.format == "flac"):  # FLAC has no pauses
            raise Unreadable(f"it is damaged: {gap:.2f} s are lost after {now:.2f} s")
        check_length(self.recording, now + gap)
        return gap

    def _converted(self, converter: Any, frame: Any) -> Iterator[np.ndarray]:
        for converted in converter.resample(frame) if converter else ():
            yield converted.to_ndarray().reshape(-1, self.channels)

    def _promised_seconds(self) -> float:
        """The length in a header that its encoder wrote at the end. Those of other formats are often estimates."""
        kind, stream = self.format.partition(",")[0], self.stream
        if kind == "matroska" and len(self.container.streams) == 1:
            return (self.container.duration or 0) / 1e6 - self.zero
        # Only an MP3 with a Xing header has a delay. With bytes to spare, ffmpeg estimates its length all the same.
        counted = kind in ("flac", "mov") or (kind == "mp3" and stream.start_time and not self.holds_more_than_sound)
        return float(stream.duration * stream.time_base) if counted and stream.duration else 0.0


def silence(samples: int, channels: int) -> Iterator[np.ndarray]:
    for at in range(0, samples, BLOCK_SAMPLES):
        yield np.zeros((min(BLOCK_SAMPLES, samples - at), channels), np.float32)


@lru_cache(maxsize=64)
def _ogg_streams(path: str, size: int) -> int:
    count, tail = 0, b""
    with open_file(path) as file:
        for _ in range(0, size, 1 << 22):
            block = tail + file.read(1 << 22)
            count, tail = count + block.count(_OGG_START), block[1 - len(_OGG_START) :]
    return count
