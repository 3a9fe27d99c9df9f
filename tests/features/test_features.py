import shutil

import numpy as np
import pandas as pd
import pytest

import auricle
from auricle import UserError
from auricle.corpus.demo import wav_bytes
from auricle.execution.local import LocalExecutor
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
    result = auricle.evaluate(
        table, model="linear", encoder="precomputed", seeds=1, workspace=workspace.root, local=True
    )
    assert result["metrics"]["accuracy"]["mean"] == 1


def test_dropping_short_recordings_is_never_silent(quick, voices):
    with pytest.raises(UserError, match=r"No recording is left.*shorter than a chunk"):
        auricle.extract(voices, model="memory", set={"chunks.short": "drop"}, **quick)


@pytest.fixture
def sound_and_vectors(tmp_path):
    """Recordings of three chunks each, all of which sound alike. Only the vector beside each tells its class."""
    for number in range(12):
        (tmp_path / f"{number}.wav").write_bytes(wav_bytes(tone(3, level=0.5 + number / 1e4)))
        np.save(tmp_path / f"{number}.npy", np.array([2.0 * (number % 2), 1]))
    return write_table(tmp_path / "labels.csv", [{"file": f"{n}.wav", "label": n % 2} for n in range(12)])


@pytest.mark.parametrize("model", ["linear", "memory"])
@pytest.mark.parametrize("inputs", [("mfcc", "precomputed"), ("precomputed", "mfcc")])
@pytest.mark.parametrize("short", ["keep", "drop"])
def test_one_vector_goes_with_every_chunk_of_its_recording(sound_and_vectors, quick, model, inputs, short):
    settings = {
        "inputs": dict(zip(("first", "second"), inputs)),
        "chunks": {"seconds": 1, "overlap": 0, "short": short},
        "training": {"standardise": False, "epochs": 60, "learning_rate": 0.02},
        "protocol.folds": 2,
    }
    result = auricle.evaluate(sound_and_vectors, model=model, seeds=1, set=settings, **quick)
    chunks = pd.read_parquet(result["chunks"])
    assert chunks["chunk_start"].tolist() == [0, 1, 2] * 12
    assert chunks.groupby("file")["score_1"].agg(np.ptp).max() < 0.05
    assert model == "memory" or (chunks["label"] == chunks["prediction"]).all()


def test_inputs_of_different_lengths_are_named_and_never_misread(sound_and_vectors, quick):
    np.save(sound_and_vectors.parent / "3.npy", np.ones((10, 2)))  # one second of frames beside three of sound
    np.save(sound_and_vectors.parent / "4.npy", np.ones((20, 2)))  # it lacks only the last chunk
    settings = {"inputs.second": "precomputed", "chunks": {"seconds": 1, "overlap": 0}}
    with pytest.raises(UserError, match=r"(?s)1 of 12.*3\.wav: its input second has 1 chunks, and another 3"):
        auricle.extract(sound_and_vectors, model="linear", set=settings, **quick)
    assert auricle.extract(sound_and_vectors, model="linear", set=settings, skip_bad=True, **quick)["chunks"] == 32


def test_a_run_has_one_precision_whichever_machine_adds_to_it(tmp_path, monkeypatch):
    def evaluate(count, has_bfloat16, folder="w"):
        monkeypatch.setattr(LocalExecutor, "has_bfloat16", lambda self: has_bfloat16)
        rows = [{"file": f"{n}.wav", "label": n % 2} for n in range(count)]
        options = {"model": "linear", "encoder": "soundnet", "weights": "random", "seeds": 1, "local": True}
        return auricle.evaluate(write_table(tmp_path / "labels.csv", rows), workspace=tmp_path / folder, **options)

    for number in range(12):
        (tmp_path / f"{number}.wav").write_bytes(wav_bytes(tone(0.5, hertz=200 + 50 * number)))
    for first, precision in [(True, "bfloat16"), (False, "float32")]:
        evaluate(8, first, precision)
        result = evaluate(12, not first, precision)
        assert [made["precision"] for made in result.provenance["features"]] == [precision]
        assert result.experiment["inputs"]["first"]["precision"] == precision
        assert f"Features were computed in {precision} on a CPU" in result.methods
    reduced, full = (pd.read_parquet(*tmp_path.glob(f"{name}/features/*")) for name in ("bfloat16", "float32"))
    reduced, full = (np.stack([np.stack(row) for row in one.sort_values("file")["values"]]) for one in (reduced, full))
    assert (np.abs(reduced - full).max((1, 2)) > 1e-4 * np.abs(full).max((1, 2))).all()  # the added four too
