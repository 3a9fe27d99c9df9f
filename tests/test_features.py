import shutil

import numpy as np
import pandas as pd
import pytest

import auricle
from auricle import UserError
from auricle.corpus.demo import wav_bytes
from support import tone, write_table


def test_extraction_is_incremental_readable_and_survives_bad_files(quick, tmp_path):
    def table(names):
        return write_table(tmp_path / "labels.csv", [{"file": f"{n}.wav", "label": n % 2, "subject": n} for n in names])

    def write(number, seconds=1.0):
        (tmp_path / f"{number}.wav").write_bytes(wav_bytes(tone(seconds, hertz=200 + number)))

    for number in range(8):
        write(number)
    (tmp_path / "8.wav").write_bytes(b"not sound" * 50)
    options = quick | {"encoder": "logmel", "set": {"chunks": {"seconds": 1, "overlap": 0.5}}}
    with pytest.raises(UserError, match=r"(?s)1 of 9.*8\.wav: it is damaged.*--skip-bad"):
        auricle.extract(table(range(9)), **options)
    assert auricle.extract(table(range(8)), **options)["computed"] == 0

    write(0, 2.0)
    for number in range(9, 13):
        write(number)
    shutil.copy(tmp_path / "1.wav", tmp_path / "13.wav")
    result = auricle.extract(table(range(14)), skip_bad=True, **options)
    assert result["computed"] == 6  # one changed, four added, and the bad one tried again
    assert [left["file"] for left in result["left_out"]] == ["8.wav"]
    assert "subjects 8" in result["notes"][-1]
    assert list(result["features"]) == ["audio"]  # nothing here has a picture

    stored = pd.read_parquet(result["features"]["audio"])
    longer = stored[stored["clip"] == stored.query("chunk == 2")["clip"].item()]
    assert longer["start"].tolist() == [0, 0.5, 1]
    assert np.stack(longer["values"].iloc[0]).shape == (11, 64)


def test_precomputed_embeddings_stand_in_for_an_encoder(workspace, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(30):
        np.save(tmp_path / f"{number}.npy", rng.normal(4 * (number % 2), 1, 6))
    table = write_table(tmp_path / "labels.csv", [{"file": f"{n}.npy", "label": n % 2} for n in range(30)])
    result = auricle.evaluate(table, model="linear", encoder="precomputed", seeds=1, workspace=workspace.root)
    assert result["metrics"]["accuracy"]["mean"] == 1


def test_dropping_short_recordings_is_never_silent(quick, voices):
    with pytest.raises(UserError, match=r"No recording is left.*shorter than a chunk"):
        auricle.extract(voices, model="memory", set={"chunks.short": "drop"}, **quick)
