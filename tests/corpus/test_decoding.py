import io
import os
import signal
import socket
import struct
from fractions import Fraction

import av
import librosa
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from auricle.corpus import media
from auricle.corpus.audio import audio_chunks
from auricle.corpus.chunks import Chunking, cut
from auricle.corpus.decoder import Decoder
from auricle.corpus.demo import wav_bytes
from auricle.corpus.media import Unreadable, describe
from auricle.corpus.video import video_chunks
from support import encode_sound, recording, sound_packets, tone

WHOLE = Chunking(seconds=600)


def sound(path, start=0.0, end=None, rate=16_000):
    (chunk,) = audio_chunks(recording(path, start, end), rate, WHOLE)
    return chunk.values


def sweep(seconds, rate):
    return 0.5 * librosa.chirp(fmin=100, fmax=1000, sr=rate, duration=seconds, linear=True).astype(np.float32)


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("kind", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_wav(tmp_path, container, kind):
    soundfile.write(tmp_path / "a.wav", tone(), 16_000, kind, format=container)
    np.testing.assert_allclose(sound(tmp_path / "a.wav"), tone(), atol=0.01 if kind == "PCM_U8" else 1e-4)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000])
def test_placeholder_sizes(tmp_path, size):
    content = bytearray(wav_bytes(tone()))
    content[4:8] = content[40:44] = struct.pack("<I", size)
    (tmp_path / "a.wav").write_bytes(content)
    np.testing.assert_allclose(sound(tmp_path / "a.wav"), tone(), atol=1e-4)


@pytest.mark.parametrize("name", ["a.flac", "a.mp3", "a.ogg", "a.opus", "a.m4a", "a.wav"])
def test_codecs_whole_and_from_the_middle(tmp_path, name):
    path, codec = tmp_path / name, {"a.opus": "libopus", "a.m4a": "aac", "a.mp3": "libmp3lame"}.get(name)
    encode_sound(path, sweep(8, 48_000), 48_000, codec) if codec else soundfile.write(path, sweep(8, 48_000), 48_000)
    expected = sweep(8, 16_000)
    whole, middle = sound(path), sound(path, 5.25, 6.5)
    assert abs(len(whole) - len(expected)) < 400 and len(middle) == 20_000
    assert np.corrcoef(whole[:120_000], expected[:120_000])[0, 1] > 0.99
    assert np.corrcoef(middle, expected[84_000:104_000])[0, 1] > 0.99


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (11_025, 2), (44_100, 6), (96_000, 12)])
def test_rates_and_channels_equal_librosa(tmp_path, rate, channels):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, (rate, channels)), rate, "FLOAT")
    np.testing.assert_allclose(sound(tmp_path / "a.wav"), librosa.load(tmp_path / "a.wav", sr=16_000)[0], atol=1e-4)


def test_stereo_out_of_phase_does_not_cancel(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.c_[tone(), -tone()], 16_000, "FLOAT")
    np.testing.assert_allclose(sound(tmp_path / "a.wav"), tone(), atol=1e-6)


def test_silence_short_clips_and_misnamed_files(tmp_path):
    soundfile.write(tmp_path / "silent.wav", np.zeros((800, 2)), 16_000)
    assert sound(tmp_path / "silent.wav").tolist() == [0] * 800
    soundfile.write(tmp_path / "really flac.mp3", tone(0.05), 16_000, format="FLAC")
    np.testing.assert_allclose(sound(tmp_path / "really flac.mp3"), tone(0.05), atol=1e-4)


def test_decoded_samples_win_over_the_header(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav_bytes(tone(2))[: 44 + 32_000])
    np.testing.assert_allclose(sound(tmp_path / "a.wav"), tone(), atol=1e-4)


def test_unreadable_sound_has_a_cause(tmp_path, monkeypatch):
    path = tmp_path / "a.wav"
    for content, cause in [(b"", "empty"), (b"<html>" * 99, "not audio"), (wav_bytes(tone(0)), "no sound")]:
        path.write_bytes(content)
        with pytest.raises(Unreadable, match=cause):
            sound(path)
    soundfile.write(path, np.r_[tone(), np.nan], 16_000, "FLOAT")
    with pytest.raises(Unreadable, match="NaN"):
        sound(path)
    soundfile.write(path, tone(3), 16_000)
    with pytest.raises(Unreadable, match=r"ends at 3\.00 s"):
        sound(path, 1, 9)
    monkeypatch.setattr(media, "MAX_SECONDS", 2)
    with pytest.raises(Unreadable, match="limit"):
        sound(path)


@pytest.mark.parametrize("name", ["list.m3u8", "list.wav"])
def test_a_playlist_fetches_nothing(tmp_path, name):
    (tmp_path / "other.wav").write_bytes(wav_bytes(tone()))
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"
        for playlist in (hls, f"ffconcat version 1.0\nfile '{tmp_path}/other.wav'\n"):
            (tmp_path / name).write_text(playlist)
            with pytest.raises(Unreadable):
                sound(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_crash_is_blamed_on_its_file_and_the_decoder_goes_on():
    with Decoder() as decoder:
        with pytest.raises(Unreadable, match=r"crashed the decoder \(SIGSEGV\)"):
            decoder.call(signal.raise_signal, signal.SIGSEGV)
        os.kill(first := decoder.call(os.getpid), signal.SIGKILL)
        assert decoder.call(os.getpid) != first


@given(st.integers(1, 200), st.integers(1, 50), st.sampled_from([0, 0.25, 0.5]), st.sampled_from(["keep", "drop"]))
def test_chunks_do_not_depend_on_the_blocks(length, block, overlap, short):
    values, chunking = np.arange(length), Chunking(seconds=4, overlap=overlap, short=short)
    found = [c.values.tolist() for c in cut(np.split(values, range(block, length, block)), 10, chunking)]
    starts = list(range(0, length - 39, hop := round(40 * (1 - overlap))))
    if short == "keep" and (not starts or length - starts[-1] - 40 >= 4):
        starts.append(len(starts) * hop)
    assert found == [values[start : start + 40].tolist() for start in starts]


def film(path, times, size=(32, 32), sound_from=None, rotation=0, picture=None):
    """Frame n is grey level 20 n, shown from times[n]."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264" if path.suffix == ".mp4" else "ffv1", 1000)
        video.width, video.height, video.pix_fmt, video.time_base = *size, "yuv444p", Fraction(1, 1000)
        if rotation:
            video.set_display_rotation(rotation)
        audio = None if sound_from is None else container.add_stream("pcm_s16le", 16_000, layout="mono")
        for number, time in enumerate(times):
            pixels = np.full((size[1], size[0], 3), 20 * number, np.uint8) if picture is None else picture
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(time * 1000), Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if audio:
            container.mux(sound_packets(audio, tone(2), 16_000, sound_from))
    return path


def frames(path, start=0.0, end=None):
    (chunk,) = video_chunks(recording(path, start, end), 4, 16, WHOLE)
    return chunk.lead, np.round(chunk.values.mean((1, 2, 3)) / 20).astype(int).tolist()


def test_variable_frame_rate_and_odd_size(tmp_path):
    path = film(tmp_path / "a.mkv", [0, 0.05, 0.1, 0.8, 0.85, 1.3, 1.5], size=(33, 17))
    assert frames(path) == (0, [2, 2, 2, 4, 4, 5])
    assert frames(path, 0.5, 1.25) == (0, [2, 4, 4])


def test_a_stretch_late_in_a_film(tmp_path):
    assert frames(film(tmp_path / "a.mp4", np.arange(12) / 2), 4, 5) == (0, [8, 8, 9, 9])


def test_streams_that_start_at_different_times(tmp_path):
    assert frames(film(tmp_path / "a.mkv", [10.5, 11, 11.5], sound_from=10)) == (0.5, [0, 0, 1, 1])
    np.testing.assert_allclose(sound(tmp_path / "a.mkv"), tone(2), atol=1e-4)
    film(tmp_path / "b.mkv", [0, 1, 2], sound_from=0.5)
    np.testing.assert_allclose(sound(tmp_path / "b.mkv"), np.r_[np.zeros(8000), tone(2)], atol=1e-4)


@pytest.mark.parametrize(("rotation", "bright"), [(0, (0, 0)), (90, (1, 0)), (-90, (0, 1)), (180, (1, 1))])
def test_phone_rotation(tmp_path, rotation, bright):
    picture = np.zeros((32, 64, 3), np.uint8)
    picture[:16, :32] = 255  # the top left, which a turn against the clock takes to the bottom left
    path = film(tmp_path / "a.mp4", [0, 0.5], (64, 32), rotation=rotation, picture=picture)
    quarters = next(video_chunks(recording(path), 4, 16, WHOLE)).values[0].reshape(2, 8, 2, 8, 3).mean((1, 3, 4))
    assert np.unravel_index(quarters.argmax(), (2, 2)) == bright


def test_no_sound_track(tmp_path):
    with pytest.raises(Unreadable, match="no sound track"):
        sound(film(tmp_path / "a.mp4", [0, 1]))


def test_cover_art_is_not_video(tmp_path):
    from PIL import Image

    Image.new("RGB", (8, 8)).save(art := io.BytesIO(), "PNG")
    body = b"\0image/png\0\3\0" + art.getvalue()
    tag = b"APIC" + struct.pack(">IH", len(body), 0) + body
    soundfile.write(plain := io.BytesIO(), tone(), 16_000, format="MP3")
    (path := tmp_path / "a.mp3").write_bytes(b"ID3\3\0\0\0\0" + bytes(divmod(len(tag), 128)) + tag + plain.getvalue())
    with av.open(path) as container:
        assert container.streams.video
    assert not describe(recording(path)).has_video
    assert not list(video_chunks(recording(path), 4, 16, WHOLE))
    assert np.corrcoef(sound(path)[:15_000], tone()[:15_000])[0, 1] > 0.99
