import shutil

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

import auricle
from auricle import UserError
from auricle.corpus.copies import similar_pairs, sound_keys
from auricle.corpus.demo import video_bytes, wav_bytes
from auricle.corpus.media import Recording
from auricle.corpus.overlaps import Timeline, refuse_overlap
from auricle.testing.generated import labelled
from corpora import lines, read, sounds, write
from support import encode_sound, recording, shared, write_table

TIME = np.arange(16_000) / 16_000


def murmur(seed, seconds=1):
    rng = np.random.default_rng(seed)
    return np.convolve(
        rng.normal(0, 0.1, 16_000 * seconds) * np.repeat(rng.random(8 * seconds), 2000), np.hanning(8) / 3, "same"
    )


def groups(paths):
    keys = sound_keys(list(map(recording, paths)))
    return [np.flatnonzero(keys == one).tolist() for one in dict.fromkeys(keys) if (keys == one).sum() > 1]


def re_encoded(folder, samples, rate=16_000):
    wide = soxr.resample(samples, rate, 48_000)
    soundfile.write(folder / "phone.wav", np.r_[np.zeros(900), -soxr.resample(samples, rate, 8000)], 8000, "ULAW")
    codecs = {"a.mp3": "libmp3lame", "a.opus": "libopus", "a.aac": "aac"}
    return [folder / "phone.wav", *(encode_sound(folder / name, wide / 2, 48_000, codecs[name]) for name in codecs)]


@pytest.mark.parametrize("name", ["fsdd/audio", "esc10/audio", "voiced74/audio", "emodb"])
def test_copies_of_real_recordings_and_no_others(tmp_path, name):
    originals = sorted(shared(name).iterdir())[:12]
    assert groups([*originals, *re_encoded(tmp_path, *soundfile.read(originals[5]))]) == [[5, 12, 13, 14, 15]]


def test_takes_of_one_tone_are_no_copies(tmp_path):
    templates = [
        np.sin(2 * np.pi * 440 * TIME),
        sum(np.sin(2 * np.pi * 120 * k * TIME) / k for k in range(1, 12)) / 2,
        np.sin(2 * np.pi * (200 + 600 * TIME) * TIME),
        0 * TIME,
    ]
    takes = [
        0.4 * one + np.random.default_rng([at, n]).normal(0, 0.003, 16_000)
        for at, one in enumerate(templates)
        for n in range(4)
    ]
    hiss = np.random.default_rng(9).normal(0, 0.02, 16_000)
    takes += [0.4 * np.sin(2 * np.pi * hertz * TIME) + hiss for hertz in (300, 305, 900)]
    takes += [0.4 * np.sin(2 * np.pi * 440 * TIME + phase) for phase in (0, 1, 2)]
    assert groups([write(tmp_path / f"{n}.wav", wav_bytes(take)) for n, take in enumerate(takes)]) == []


def test_a_shared_jingle_or_sound_track_is_no_copy(tmp_path):
    shows = [np.r_[murmur(0, 11), murmur(n, 2 + 3 * n)] for n in (1, 2)]
    films = [video_bytes(murmur(5), np.full((8, 32, 32, 3), shade, np.uint8)) for shade in (20, 200, 21)]
    files = [write(tmp_path / f"{n}.wav", wav_bytes(one)) for n, one in enumerate(shows)]
    assert groups(files + [write(tmp_path / f"{n}.mp4", film) for n, film in enumerate(films)]) == [[2, 4]]


def test_near_sketches_are_found_among_many():
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (5000, 256), dtype=np.uint8)
    bits[1:100:2] = bits[0:100:2] ^ (rng.random((50, 256)) < 0.15)
    assert similar_pairs([row.tobytes().hex() for row in np.packbits(bits, axis=1)]) == [
        (n, n + 1) for n in range(0, 100, 2)
    ]


@pytest.mark.parametrize("kept_by", ["nothing", "subject", "split", "fold"])
def test_a_re_encoded_copy_is_never_on_two_sides(tmp_path, quick, kept_by):
    rows = []
    for n in range(8):
        write(tmp_path / f"{n}.wav", wav_bytes(murmur(n)))
        rows.append({"file": f"{n}.wav", "label": "ab"[n % 2], "subject": n, "split": "train", "fold": n // 2})
        if n < 4:
            encode_sound(tmp_path / f"{n + 20}.mp3", murmur(n) / 2, 16_000, "libmp3lame")
            rows.append(rows[-1] | {"file": f"{n + 20}.mp3", "subject": n + 20, "split": "test", "fold": 3 - n // 2})
    table = write_table(
        tmp_path / "t.csv", [{name: row[name] for name in ("file", "label", kept_by) if name in row} for row in rows]
    )
    folds = auricle.evaluate(table, model="linear", seeds=1, **quick).folds
    folds["sound"] = [int(name.partition(".")[0]) % 20 for name in folds["file"]]
    assert folds.groupby(["fold", "sound"])["side"].nunique().max() == 1


def test_skipping_duplicates(tmp_path):
    for n in range(3):
        write(tmp_path / f"{n}.wav", wav_bytes(murmur(n)))
    encode_sound(tmp_path / "lossy.mp3", murmur(0), 16_000, "libmp3lame")
    shutil.copy(tmp_path / "1.wav", tmp_path / "disputed.wav")
    rows = ["0.wav,a,train", "1.wav,a,train", "2.wav,b,train", "lossy.mp3,a,test", "disputed.wav,b,train"]
    assert read(lines(tmp_path / "t.csv", "file,label,split", *rows), "file", skip_duplicates=True) == ["2", "lossy"]


STRETCHES = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 12), st.integers(0, 4), st.booleans()), min_size=2, max_size=9
)


@given(STRETCHES)
def test_overlaps_equal_a_comparison_of_every_pair(drawn):
    recordings = [
        Recording(str(file), str(file), start, start + length if length else None) for file, start, length, _ in drawn
    ]
    files, is_test = np.array([one[0] for one in drawn]), np.array([one[3] for one in drawn])
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)

    def overlap(one, other):
        return one.path == other.path and max(one.start, other.start) < min(one.end or 99, other.end or 99)

    expected = [any(overlap(recordings[row], recordings[other]) for other in test) for row in train]
    assert Timeline(recordings, files).overlapped(train, test).tolist() == expected
    if len(set(recordings)) == len(recordings):
        corpus = labelled([0] * len(drawn))
        corpus.recordings[:] = recordings
        try:
            refuse_overlap(corpus, is_test, "split")
            assert not any(expected)
        except UserError:
            assert any(expected)


def test_speakers_who_talk_at_once(tmp_path, quick):
    sounds(tmp_path, "meeting.wav", seconds=9)
    rows = [f"meeting.wav,{n},{n + 1 + 0.5 * (n == 2)},s{n % 4},{'ab'[n // 4]}" for n in range(8)]
    table = lines(tmp_path / "t.csv", "file,start,end,speaker,label", *rows)
    folds = auricle.evaluate(table, model="linear", seeds=1, **quick).folds
    assert "meeting.wav@2-3.5" not in set(folds.query("fold == 's3'")["file"])
    assert "meeting.wav@4-5" in set(folds.query("fold == 's3'")["file"])
