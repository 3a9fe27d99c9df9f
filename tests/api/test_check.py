import shutil

import numpy as np
import soundfile
import soxr

import auricle
from auricle.corpus.demo import wav_bytes
from support import encode_sound, write_table


def test_check_finds_what_was_planted(quick, tmp_path):
    rng, rows = np.random.default_rng(0), []

    def add(name, label):
        rows.append({"file": name, "label": label, "subject": len(rows), "site": rng.choice(["north", "south"])})

    def murmur():
        return np.convolve(rng.normal(0, 0.1, 16_000) * np.repeat(rng.random(8), 2000), np.hanning(8) / 3, "same")

    for number in range(40):
        rate = (16_000, 22_050)[number % 2]  # the ill were recorded with another device
        (tmp_path / f"{number}.wav").write_bytes(wav_bytes(soxr.resample(murmur(), 16_000, rate), rate))
        add(f"{number}.wav", ("well", "ill")[number % 2])
    shutil.copy(tmp_path / "0.wav", tmp_path / "copy.wav")
    soundfile.write(tmp_path / "lossless.flac", *soundfile.read(tmp_path / "2.wav", dtype="int16"))
    encode_sound(tmp_path / "lossy.mp3", 0.5 * soundfile.read(tmp_path / "4.wav")[0], 16_000, "libmp3lame")
    (tmp_path / "silent.wav").write_bytes(wav_bytes(np.zeros(16_000)))
    (tmp_path / "loud.wav").write_bytes(wav_bytes(50 * murmur()))
    (tmp_path / "broken.wav").write_bytes(b"RIFF")
    for name in ("copy.wav", "lossless.flac", "lossy.mp3", "silent.wav", "loud.wav", "broken.wav", "gone.wav"):
        add(name, "well")

    found = auricle.check(write_table(tmp_path / "labels.csv", rows), model="memory", seeds=2, **quick)
    assert [group["files"] for group in found["duplicates"]] == [
        ["0.wav", "copy.wav"],
        ["2.wav", "lossless.flac"],
        ["4.wav", "lossy.mp3"],
    ]
    assert found["duplicates"][0]["across"] == ["subjects"]
    assert (found["silent"], found["clipped"]) == (["silent.wav"], ["loud.wav"])
    assert [bad["file"] for bad in found["unreadable"]] == ["gone.wav", "broken.wav"]
    assert [one["column"] for one in found["confounds"] if one["suspect"]] == ["sample rate"]
    assert "site" in [one["column"] for one in found["confounds"]]
    assert (found["classes"], len(found["folds"]), found["estimate"]["fits"]) == ({"ill": 20, "well": 25}, 45, 90)
