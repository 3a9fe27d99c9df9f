import json
import shutil
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest

from auricle import UserError
from auricle.corpus import shuffling
from auricle.corpus.corpus import DataSettings
from auricle.corpus.demo import wav_bytes
from auricle.corpus.loading import load_corpus
from auricle.corpus.readers import cells
from auricle.evaluation.frames import named
from support import shared, tone

HEADER = ["file", "label", "subject", "start", "end", "split"]
ROWS = [
    ["audio/a.wav", "café", "007", "0", "1.5", "train"],
    ["audio/né.wav", "dog", "7", "0.25", "62.5", "test"],
    ["audio/c.wav", "dog", "Zoë", "1", "2", "validation"],
]
EXPECTED = [("a.wav", "café", "007", 0, 1.5), ("né.wav", "dog", "7", 0.25, 62.5), ("c.wav", "dog", "Zoë", 1, 2)]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"")


@pytest.fixture
def folder(tmp_path):
    touch(tmp_path, *(row[0] for row in ROWS))
    return tmp_path


def text(separator=",", header=HEADER, change=lambda cell: cell):
    return "".join(separator.join(row) + "\n" for row in [header, *([change(cell) for cell in row] for row in ROWS)])


def load(folder, content, name="labels.csv", **settings):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_corpus(DataSettings(path=str(folder / name), **settings))


def labels(corpus):
    return named(corpus.task, corpus.labels > 0)


def assert_clean(corpus):
    found = zip(corpus.recordings, labels(corpus), corpus.subjects)
    assert [(r.path.rpartition("/")[2], label, who, r.start, r.end) for r, label, who in found] == EXPECTED
    assert list(corpus.splits) == ["train", "test", "validation"]


VARIANTS = {
    "clean": text(),
    "tabs": text("\t"),
    "pipes": text("|"),
    "spaces": text(" , "),
    "semicolons and decimal commas": text(";", change=lambda c: c.replace(".", ",") if c[0].isdigit() else c),
    "excel's sep line": "sep=;\n" + text(";"),
    "quoted": text(change=lambda cell: f'"{cell}"'),
    "windows line ends and mark": text().replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac line ends": text().replace("\n", "\r"),
    "utf-16": text("\t").encode("utf-16"),
    "windows-1252": text().encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", text()),
    "title": "Study 4, second visit\nFile,exported\n\n" + text(),
    "empty rows and columns": "\n,,,\n" + text().replace("\n", ",,\n,,,,,,,\n"),
    "header's case": text(header=["File Name", "LABEL", "Subject_ID", "Start time", "End time", "Split"]),
    "header repeated": text().replace("train\n", "train\n" + ",".join(HEADER) + "\n"),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(text().splitlines())),
    "windows paths": text().replace("audio/", "audio\\"),
    "another machine's paths": text().replace("audio/", "C:\\Users\\me\\audio\\"),
    "bare names": text().replace("audio/", "").replace(".wav", ""),
    "names in capitals": text().replace("audio/a.wav", "Audio/A.WAV"),
    "split's spelling": text().replace("train", "Training").replace("validation", "VAL"),
    "label's case": text().replace("dog,Zo", "DOG,Zo"),
    "totals": text() + "Total,,,,66\n",
    "clock times": text().replace("62.5", "1:02.5"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_text_as_people_save_it(folder, name):
    assert_clean(load(folder, VARIANTS[name]))


def test_workbook_parquet_and_json_lines(folder):
    typed = [[*row[:3], float(row[3]), float(row[4]), row[5]] for row in ROWS]
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    page = book.create_sheet()
    for row in [["A title"], [], HEADER, *typed]:
        page.append(row)
    book.save(folder / "t.xlsx")
    pd.DataFrame(typed, columns=HEADER).to_parquet(folder / "t.parquet")
    (folder / "t.jsonl").write_text("\n\n".join(json.dumps(dict(zip(HEADER, row))) for row in typed))
    for name in ("t.xlsx", "t.parquet", "t.jsonl"):
        assert_clean(load(folder, None, name))


@pytest.mark.parametrize(
    "cells",
    [
        ["cat;dog", "dog", ""],
        ["cat|dog", "dog", ""],
        ['"cat, dog"', "dog", ""],
        ["\"['cat', 'dog']\"", "['dog']", "[]"],
        ["['cat' 'dog']", "['dog']", "[]"],
        ['"[""cat"", ""dog""]"', '"[""dog""]"', "[]"],
    ],
)
def test_a_list_in_a_cell(folder, cells):
    corpus = load(folder, "file,label\n" + "".join(f"{row[0]},{cell}\n" for row, cell in zip(ROWS, cells)))
    assert labels(corpus) == [["cat", "dog"], ["dog"], []]


def test_a_column_for_each_class(folder):
    assert labels(load(folder, "file,cat,dog\na,1,TRUE\nné,0,1.0\nc,,0\n")) == [["cat", "dog"], ["dog"], []]
    assert labels(load(folder, "file,cat,dog,old\na,1,0,1\nc,0,1,1\n", label="cat,dog")) == ["cat", "dog"]


def test_names_that_look_like_something_else(folder):
    corpus = load(folder, 'file,label\na,"Cattle, bovinae"\nné,None\nc,NA\n', missing=[])
    assert labels(corpus) == ["Cattle, bovinae", "None", "NA"]
    assert labels(load(folder, None, skip_unlabelled=True)) == ["Cattle, bovinae", "None"]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (text().replace("c.wav", "gone.wav"), {}, "audio/gone.wav: no such file"),
        (text().replace("audio/c.wav", "other/c.wav"), {}, "other/c.wav: no such file"),
        (text().replace("audio/c.wav", "http://127.0.0.1/c.wav"), {}, "only files"),
        (text().replace("audio/c.wav", "s3://b/c.wav?endpoint_override=127.0.0.1"), {}, "no options"),
        (text().replace("audio/c.wav", "sox c.wav -t wav - |"), {}, "no such file"),
        (text(), {"label": "lable"}, "no column 'lable'.*Did you mean 'label'"),
        (text().replace("label", "colour"), {}, "--label: file, colour"),
        (text().replace("café", ""), {}, "line 2: label is ''"),
        (text().replace("007", ""), {}, "line 2: subject is ''"),
        (text().replace("test", "tset"), {}, "line 3: split is 'tset'"),
        (text().replace("62.5", "0.1"), {}, "line 3: end is '0.1'"),
        (text().replace("62.5", '"1,234"'), {}, "decimals or thousands"),
        (text().replace("café", "cat,dog"), {}, "line 2 has more cells"),
        (text().replace("café", '"café'), {}, "quote"),
        (text().replace("end", "Label"), {}, "2 columns named 'label'"),
        (text() + "audio/c.wav,café,Zoë,1,2,validation\n", {}, "Line 4 labels it differently"),
        ("", {}, "no header"),
        ("file,label\n", {}, "lists no recordings"),
    ],
)
def test_a_mistake_is_named(folder, content, settings, message):
    with pytest.raises(UserError, match=message):
        load(folder, content, **settings)


def test_an_ambiguous_name_is_not_guessed(folder):
    touch(folder, "more/a.wav")
    with pytest.raises(UserError, match="could be"):
        load(folder, "file,label\na.wav,x\nc.wav,y\n")


def test_a_skipped_file_takes_its_subject_with_it_aloud(folder):
    corpus = load(folder, text().replace("c.wav", "gone.wav"), skip_bad=True)
    assert corpus.left_out == (("audio/gone.wav@1-2", "no such file"),)
    assert "subjects Zoë" in corpus.notes[-1]


def test_a_table_past_the_limit_is_refused_unread(folder):
    with (folder / "labels.csv").open("wb") as file:
        file.truncate(cells.MAX_TABLE_BYTES + 1)
    with pytest.raises(UserError, match="past the limit"):
        load(folder, None)


def test_folders(tmp_path):
    touch(tmp_path, "a/cat/1.wav", "a/dog/1.WAV", "a/dog/._1.wav", "a/dog/notes.txt")
    assert labels(load(tmp_path, None, "a")) == ["cat", "dog"]
    touch(tmp_path, "b/data/train/cat/1.wav", "b/data/test/dog/2.wav")
    corpus = load(tmp_path, None, "b")
    assert (labels(corpus), list(corpus.splits)) == (["dog", "cat"], ["test", "train"])
    touch(tmp_path, "c/ill/p1/1.wav", "c/well/p2/1.wav")
    with pytest.raises(UserError, match="subject"):
        load(tmp_path, None, "c")


def test_audiofolder_with_metadata(tmp_path):
    touch(tmp_path, "train/1.wav", "test/1.wav")
    (tmp_path / "train/metadata.csv").write_text("file_name,label\n1.wav,cat\n")
    (tmp_path / "test/metadata.jsonl").write_text('{"file_name": "1.wav", "label": "dog"}')
    corpus = load(tmp_path, None, ".")
    assert [(r.name, s) for r, s in zip(corpus.recordings, corpus.splits)] == [
        ("test/1.wav", "test"),
        ("train/1.wav", "train"),
    ]
    assert labels(corpus) == ["dog", "cat"]


@pytest.mark.parametrize(
    ("name", "inside", "first", "count"),
    [
        ("esc50.csv", "audio", "dog", 100),
        ("urbansound8k.csv", "audio/fold5", "dog_bark", 100),
        ("dcase_weak.tsv", "weak", ["Alarm_bell_ringing", "Speech"], 100),
        ("vggsound.csv", "video", "playing hammond organ", 100),
    ],
)
def test_published_tables(tmp_path, name, inside, first, count):
    content = (shared("tables") / name).read_text()
    touch(tmp_path / inside, *(line.replace("\t", ",").split(",")[0] for line in content.splitlines()))
    (tmp_path / "meta").mkdir()
    corpus = load(tmp_path / "meta", content, name)
    assert (labels(corpus)[0], len(corpus)) == (first, count)
    assert all(one.start == 0 and one.end is None for one in corpus.recordings)


def test_audioset_segments(tmp_path):
    for table in shared("tables").glob("audioset_*.csv"):
        shutil.copy(table, tmp_path)
    (tmp_path / "Y--4gqARaEJE.wav").write_bytes(wav_bytes(tone(10)))
    (tmp_path / "--BfvyPmVMo.wav").write_bytes(wav_bytes(tone(31)))
    (tmp_path / "--PJHxphWEs_30.000_40.000.wav").write_bytes(wav_bytes(tone(10)))
    corpus = load(tmp_path, None, "audioset_segments.csv")
    assert labels(corpus)[1] == ["Hammer"]
    assert [(one.start, one.end) for one in corpus.recordings] == [(0, None), (20, 30)]
    assert labels(load(tmp_path, None, "audioset_segments_no_header.csv")) == [["Gush", "Speech"]]
    with pytest.raises(UserError, match=r"line 5.*#NAME\?.*Excel"):
        load(tmp_path, None, "audioset_segments_damaged_by_excel.csv")


def test_shuffled_labels_stay_with_whole_subjects(voices):
    corpus = load_corpus(DataSettings(path=voices))
    shuffled = shuffling.shuffled(corpus, 0, None)
    assert shuffled.subjects_have_one_label()
    assert not np.array_equal(shuffled.labels, corpus.labels)
    assert np.array_equal(shuffled.labels.sum(0), corpus.labels.sum(0))
