"""Opening a recording as a file and nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from auricle.storage.files import open_file

MAX_SECONDS = 24 * 3600
AUDIO_SUFFIXES = set(".wav .wave .w64 .flac .mp3 .ogg .oga .opus .m4a .aac .aif .aiff .caf .wma .amr .au .sph".split())
VIDEO_SUFFIXES = set(".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .mts .3gp .flv .wmv .ogv".split())
MEDIA_SUFFIXES = AUDIO_SUFFIXES | VIDEO_SUFFIXES | {".npy"}

# Playlist formats (hls, concat, dash) are absent, and no protocol is allowed: a file can't fetch another.
_OPTIONS = {
    "format_whitelist": "wav,w64,flac,mp3,ogg,mov,aac,aiff,caf,asf,amr,au,nistsphere,matroska,avi,mpeg,mpegts,flv",
    "protocol_whitelist": "none",
}


class Unreadable(Exception):
    """Why one recording can't be used."""


@dataclass(frozen=True)
class Recording:
    """A file, or a stretch of one, in seconds."""

    name: str  # as the user wrote it
    path: str
    start: float = 0.0
    end: float | None = None

    def __str__(self) -> str:
        if not self.start and self.end is None:
            return self.name
        return f"{self.name}@{self.start:.10g}-{'' if self.end is None else format(self.end, '.10g')}"


@dataclass(frozen=True)
class Description:
    """What a file's header claims."""

    seconds: float
    sample_rate: int | None
    channels: int | None
    has_video: bool


@contextmanager
def open_media(recording: Recording) -> Iterator[Any]:
    import av

    try:
        with open_file(recording.path) as file:
            if not file.size():
                raise Unreadable("the file is empty")
            with av.open(file, "r", container_options=_OPTIONS, metadata_errors="ignore") as container:
                yield container
    except av.FFmpegError as error:
        raise Unreadable(f"it is damaged, or is not audio or video ({error.strerror})") from None
    except (OSError, ValueError) as error:
        raise Unreadable(f"it can't be read ({error})") from None


def _default(streams: list[Any]) -> Any:
    import av

    return min(streams, key=lambda stream: av.stream.Disposition.default not in stream.disposition, default=None)


def sound_stream(container: Any) -> Any:
    """The track that a player starts with."""
    return _default(list(container.streams.audio))


def picture_stream(container: Any) -> Any:
    """The moving picture that a player starts with; cover art doesn't count."""
    import av

    return _default([s for s in container.streams.video if av.stream.Disposition.attached_pic not in s.disposition])


def origin(container: Any) -> float:
    """The timestamp, in seconds, that a player shows as 0:00."""
    streams = [sound_stream(container), picture_stream(container)]
    return min((float(s.start_time * s.time_base) for s in streams if s and s.start_time is not None), default=0.0)


def seek_before(container: Any, stream: Any, seconds: float) -> bool:
    """Jump to a little before `seconds`, so that the decoder has settled by then."""
    if seconds > 2:
        container.seek(int((origin(container) + seconds - 1) / stream.time_base), stream=stream)
    return seconds > 2


def check_length(recording: Recording, seconds: float) -> None:
    if seconds - recording.start > MAX_SECONDS and recording.end is None:
        raise Unreadable(f"it is longer than the limit of {MAX_SECONDS // 3600} hours; list stretches of it instead")


def describe(recording: Recording) -> Description:
    with open_media(recording) as container:
        sound = sound_stream(container)
        return Description(
            (container.duration or 0) / 1e6,
            sound.rate if sound else None,
            sound.channels if sound else None,
            picture_stream(container) is not None,
        )
