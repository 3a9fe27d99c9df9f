"""Sound stays where a player has it, and what is really damaged is named."""

import av
import numpy as np
import pytest
import soundfile

from auricle.corpus.audio import audio_chunks
from auricle.corpus.chunks import Chunking
from auricle.corpus.media import Unreadable
from corpora import noise, write
from support import encode_sound, recording, sound_packets, tone

RATE = 48_000


def sound(path, start=0.0, end=None):
    return next(audio_chunks(recording(path, start, end), 8000, Chunking(seconds=600))).values


def pitch(samples):
    """To 10 Hz, and 0 for silence."""
    spectrum = np.abs(np.fft.rfft(samples, 8000))
    return round(int(spectrum.argmax()), -1) if np.abs(samples).max() > 0.01 else 0


def pitches(path, seconds):
    """In the middle of each second, which is the same whether the file is read whole or from there."""
    whole = sound(path)
    assert len(whole) / 8000 == pytest.approx(seconds, abs=0.15)
    found = [pitch(whole[8000 * at + 2400 : 8000 * at + 5600]) for at in range(seconds)]
    assert found == [pitch(sound(path, at + 0.3, at + 0.7)) for at in range(seconds)]
    return found


def steps(*hertz, rate=RATE):
    return np.concatenate([tone(1, rate, one) for one in hertz])


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libopus"), ("a.mka", "aac"), ("a.ts", "mp2")])
def test_a_gap_is_silence(tmp_path, name, codec):
    with av.open(str(tmp_path / name), "w") as container:
        packets = sound_packets(container.add_stream(codec, RATE, layout="mono"), steps(*range(200, 900, 100)), RATE)
        container.mux([packet for packet in packets if not 2 <= packet.pts * packet.time_base < 5])
    assert pitches(tmp_path / name, 7) == [200, 300, 0, 0, 0, 700, 800]


@pytest.mark.parametrize("default", [0, 1])
def test_the_default_track(tmp_path, default):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [container.add_stream("aac", RATE, layout="mono") for _ in range(2)]
        streams[default].disposition = av.stream.Disposition.default
        container.mux(
            [one for stream, hertz in zip(streams, (300, 700)) for one in sound_packets(stream, steps(hertz), RATE)]
        )
    assert pitches(tmp_path / "a.mkv", 1) == [(300, 700)[default]]


@pytest.mark.parametrize(
    ("suffix", "codec", "second_rate"),
    [(".opus", "libopus", RATE), (".mp3", "libmp3lame", RATE), (".mp3", "libmp3lame", 32_000), (".aac", "aac", 32_000)],
)
def test_two_files_joined(tmp_path, suffix, codec, second_rate):
    parts = [(steps(200, 300, 400, 500), RATE), (steps(600, 700, 800, 900, rate=second_rate), second_rate)]
    joined = b"".join(encode_sound(tmp_path / f"part{suffix}", *part, codec).read_bytes() for part in parts)
    assert pitches(write(tmp_path / f"a{suffix}", joined), 8) == list(range(200, 1000, 100))


def test_a_change_of_channels(tmp_path):
    soundfile.write(tmp_path / "1.mp3", steps(300), RATE)
    soundfile.write(tmp_path / "2.mp3", np.c_[steps(500), steps(500)], RATE)
    assert pitches(
        write(tmp_path / "a.mp3", b"".join((tmp_path / name).read_bytes() for name in ("1.mp3", "2.mp3"))), 2
    ) == [300, 500]


@pytest.mark.parametrize(
    "tail", [b"TAG" + bytes(125), b"LYRICSBEGIN" + b"la " * 50, b"APETAGEX" + noise(0).tobytes(), b"\n"]
)
def test_what_follows_the_sound(tmp_path, tail):
    content = encode_sound(tmp_path / "a.mp3", steps(300, 400), RATE, "libmp3lame").read_bytes()
    assert pitches(write(tmp_path / "a.mp3", content + tail), 2) == [300, 400]


@pytest.mark.parametrize("kind", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
def test_big_endian_wav(tmp_path, kind):
    soundfile.write(tmp_path / "a.wav", np.c_[noise(0), noise(0)], 8000, kind, endian="BIG")
    np.testing.assert_allclose(sound(tmp_path / "a.wav"), noise(0), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.flac", "flac"), ("a.mp3", "libmp3lame"), ("a.aac", "aac"), ("a.mka", "aac")]
)
@pytest.mark.parametrize("harm", ["cut short", "overwritten", "zeroed"])
def test_real_damage_is_named(tmp_path, name, codec, harm):
    content = encode_sound(tmp_path / name, noise(0, 6, 16_000), 16_000, codec).read_bytes()
    half, fifth = len(content) // 2 + 1, len(content) // 5
    middle = np.random.default_rng(0).bytes(fifth) if harm == "overwritten" else bytes(fifth)
    rest = b"" if harm == "cut short" else middle + content[half + fifth :]
    with pytest.raises(Unreadable, match=r"damaged|cut short"):
        sound(write(tmp_path / name, content[:half] + rest))
