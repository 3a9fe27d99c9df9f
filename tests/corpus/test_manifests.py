import gzip
import json

import pandas as pd
import pytest

import auricle
from auricle import UserError
from auricle.corpus.readers import cells
from corpora import lines, read, sounds, write

STRETCH = ("file", "start", "end", "label")


@pytest.fixture
def folder(tmp_path):
    return sounds(tmp_path / "corpus", "a.wav", "b.wav", seconds=3)


def json_lines(path, *records):
    text = "".join(json.dumps(record) + "\n" for record in records).encode()
    return write(path, gzip.compress(text) if path.suffix == ".gz" else text)


def source(name, **changes):
    sources = [{"type": "file", "channels": [0], "source": f"corpus/{name}.wav"} | changes]
    return {"id": name, "sources": sources, "sampling_rate": 8000, "num_samples": 24_000, "duration": 3.0}


def supervision(name, start, label, channel=0):
    return {"id": f"{name}{start}", "recording_id": name, "start": start, "duration": 0.5, "channel": channel} | {
        "speaker": f"s{name}",
        "custom": {"label": label},
    }


def test_nemo_with_and_without_offsets(folder):
    whole = {"audio_filepath": "/data/a.wav", "duration": 2.9, "label": "x"}
    assert read(
        json_lines(folder / "m.json.gz", whole, whole | {"audio_filepath": "b.wav", "label": "y"}), *STRETCH
    ) == ["a   x", "b   y"]
    assert read(
        json_lines(folder / "m.json", whole | {"offset": 0.1}, whole | {"offset": 0, "duration": None, "label": "y"}),
        *STRETCH,
    ) == ["a 0.1 3 x", "a 0  y"]


def test_lhotse_supervisions_and_cuts(folder):
    table = json_lines(folder / "x_supervisions_dev.jsonl.gz", supervision("a", 1, "x"), supervision("b", 0, "y"))
    with pytest.raises(UserError, match="recordings' manifest"):
        auricle.table(table)
    json_lines(folder / "x_recordings_dev.jsonl.gz", source("a"), source("b"))
    assert read(table, *STRETCH, "subject") == ["a 1 1.5 x sa", "b 0 0.5 y sb"]
    cut = {"id": "c", "type": "MonoCut", "start": 1, "duration": 1, "channel": 0, "recording": source("a")}
    cuts = json_lines(
        folder / "cuts.jsonl", cut | {"supervisions": [supervision("a", -0.25, "x"), supervision("a", 0.75, "y")]}
    )
    assert read(cuts, *STRETCH) == ["a 1 1.25 x", "a 1.75 2 y"]
    sides = [supervision("a", 0, "x"), supervision("a", 0.5, "y", 1)]
    with pytest.raises(UserError, match="channels"):
        auricle.table(json_lines(cuts, cut | {"recording": source("a", channels=[0, 1]), "supervisions": sides}))


def test_commands_are_refused_and_not_run(folder):
    made = folder / "made"
    cut = {
        "id": "c",
        "type": "MonoCut",
        "start": 0,
        "duration": 1,
        "recording": source("a", type="command", source=f"touch {made}"),
    }
    for table in (lines(folder / "wav.scp", "a a.wav", f"b touch {made} |"), json_lines(folder / "cuts.jsonl", cut)):
        with pytest.raises(UserError, match="command"):
            auricle.table(table)
    assert not made.exists()


def test_kaldi(folder):
    data = folder / "data/all"
    lines(data / "wav.scp", "r1 a.wav", f"r2\t{folder}/b.wav")
    lines(data / "segments", "u1 r1 0.5 1", "u2 r2 1 -1")
    lines(data / "utt2spk", "u2 s2", "u1 s1")
    lines(data / "spk2gender", "s1 f", "s2 m")
    lines(data / "text", "u1 two words", "u2")
    assert read(data, *STRETCH, "subject", "text", label="gender", set={"data.root": str(folder)}) == [
        "a 0.5 1 f s1 two words",
        "b 1  m s2",
    ]
    lines(data / "utt2spk", "u1 u1", "u2 u2")
    lines(data / "utt2lang", "u1 de", "u2 en")
    assert read(data, "subject", "label", label="lang", set={"data.root": str(folder)}) == ["de", "en"]


@pytest.mark.parametrize(
    "document",
    [
        {"u1": {"wav": "{data_root}/a.wav", "label": "x"}, "u2": {"wav": "$root/b.wav", "label": "y"}},
        {"a": {"meta": {"label": "x"}}, "b": {"meta": {"label": "y"}}},
        {"a.wav": "x", "b.wav": "y"},
        {"version": 1, "data": [{"wav": "a.wav", "labels": ["x"]}, {"wav": "b.wav", "labels": ["y"]}]},
        {"file": {"0": "a", "1": "b"}, "label": {"0": "x", "1": "y"}},
        {"file": ["a", "b"], "label": ["x", "y"]},
        {"train": [{"path": "a", "class": "x"}], "test": [{"path": "b", "class": "y"}]},
    ],
)
def test_json_documents(folder, document):
    assert read(write(folder / "t.json", json.dumps(document, indent=1)), "file", "label") == ["a x", "b y"]


def test_audformat_tables_join(folder):
    index = pd.MultiIndex.from_arrays(
        [["a.wav", "b.wav"], pd.to_timedelta([1, 0], "s"), pd.to_timedelta([1.5, None], "s")], names=STRETCH[:3]
    )
    emotions = pd.DataFrame({"emotion": ["x", "y"]}, index)
    emotions.to_csv(folder / "db.emotion.csv")
    emotions.to_parquet(folder / "db.emotion.parquet")
    files = lines(folder / "db.files.csv", "file,speaker", "b.wav,8", "a.wav,3")
    for table in (folder / "db.emotion.csv", folder / "db.emotion.parquet"):
        assert read(table, *STRETCH, "subject", label="emotion", join=files) == ["a 1 1.5 x 3", "b 0  y 8"]


def test_embedded_recordings_stay_in_the_cache(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    contents = [(folder / name).read_bytes() for name in ("a.wav", "b.wav")]
    frame = pd.DataFrame({"audio": [{"bytes": one, "path": "../../../x.wav"} for one in contents], "label": ["x", "y"]})
    frame.to_parquet(tmp_path / "t.parquet")
    for given in (frame, tmp_path / "t.parquet"):
        files = auricle.table(given).table["file"]
        assert [(tmp_path / name).read_bytes() for name in files] == contents
    assert len(list(tmp_path.rglob("x.wav"))) == len(list(tmp_path.glob("cache/auricle/embedded/*/x.wav"))) == 2


def test_a_gzipped_table_has_the_same_limit(folder, monkeypatch):
    monkeypatch.setattr(cells, "MAX_TABLE_BYTES", 10_000)
    with pytest.raises(UserError, match="past the limit"):
        auricle.table(write(folder / "t.csv.gz", gzip.compress(b"a,x\n" * 100_000)))


def test_raven_over_a_sequence_of_files_and_beside_each(folder):
    header = "Selection\tView\tBegin Time (s)\tEnd Time (s)"
    rows = [f"1\t{view} 1\t1\t1.5\ta.wav\t1\towl" for view in ("Waveform", "Spectrogram")]
    table = lines(
        folder.parent / "all.txt",
        f"{header}\tBegin File\tFile Offset (s)\tSpecies",
        *rows,
        "2\tWaveform 1\t5\t5,25\tb.wav\t2\twren",
    )
    assert read(table, *STRETCH) == ["a 1 1.5 owl", "b 2 2.25 wren"]
    for name, bird in (("a", "owl"), ("b", "wren")):
        lines(folder / f"{name}.Table.1.selections.txt", f"{header}\tAnnotation", f"1\tWaveform 1\t1\t2\t{bird}")
    assert read(folder, *STRETCH) == ["a 1 2 owl", "b 1 2 wren"]


def test_audacity_labels_in_a_folder(folder):
    sounds(folder, "Speaker 1/c.wav", "Speaker 2/c.wav", seconds=3)
    lines(folder / "Speaker 1/c.txt", "0.500000\t1.000000\tdry cough", "\\\t100.0\t900.0", "1.0\t2.0\tspeech, soft")
    lines(folder / "Speaker 2/c_labels.txt", "1,250000\t2,000000\tdry cough")
    assert read(folder, "subject", "start", "label") == [
        "Speaker 1 0.5 dry cough",
        "Speaker 1 1 speech, soft",
        "Speaker 2 1.25 dry cough",
    ]


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_textgrid(folder, form):
    from praatio import textgrid

    grid, path = textgrid.Textgrid(), folder / "a.TextGrid"
    grid.addTier(textgrid.IntervalTier("words", [(0.5, 1, "été"), (2, 2.5, "no")], 0, 3))
    grid.addTier(textgrid.IntervalTier("phones", [(0.5, 0.7, "e")], 0, 3))
    grid.addTier(textgrid.PointTier("tones", [(0.6, "H")], 0, 3))
    grid.save(str(path), form, includeBlankSpaces=True)
    write(path, path.read_text().encode("utf-16"))
    with pytest.raises(UserError, match="--where 'tier=words'"):
        auricle.table(path)
    for given in (path, folder):
        assert read(given, *STRETCH, where="tier=words") == ["a 0.5 1 été", "a 2 2.5 no"]
