"""Inputs in the shape of published corpora, which are kept outside the project."""

import pytest

import auricle
from auricle import UserError
from auricle.corpus.audio import sound_blocks
from corpora import read
from support import recording, shared


@pytest.fixture(autouse=True)
def in_cases(monkeypatch):
    monkeypatch.chdir(shared("../cases"))


CIRCOR = {"pattern": "{subject}_{site}", "join": "row-per-patient/training_data.csv", "label": "Murmur"}
READ = [
    ("subject-missed/validated.tsv", {"label": "gender"}, "subject", "c0|c0|c0|c1|c1|c1|c2|c2|c2|c3|c3|c3"),
    ("subject-cells/floats.csv", {}, "subject label", "1 -1|1 1|2 -1|2 1|3 -1|3 1"),
    (
        "name-facts",
        {"pattern": "{}-{}-{label}-{}-{}-{}-{subject}"},
        "subject label",
        "01 03|01 05|02 03|02 05|03 03|03 05",
    ),
    ("table-ignored/metadata/UrbanSound8K.csv", {}, "label fold end", "dog 1|siren 1|dog 2|siren 2|dog 3|siren 3"),
    ("split-lists", {}, "subject split", "|".join(["aa train|bb train|cc validation|dd test"] * 2)),
    ("split-dropped", {"set": {"data.split": "none"}}, "label", "a|b|a|b|a|b"),
    (
        "wide/patients.csv",
        {"label": "ill", "join": "wide/details.csv"},
        "file subject label age sex",
        "p0_1 p0 0 30 f|p0_2 p0 0 30 f|p1_1 p1 1 40 m|p1_2 p1 1 40 m|p2_1 p2 0 50 f|p2_2 p2 0 50 f",
    ),
    ("row-per-patient", CIRCOR, "subject site label", "11 AV Absent|11 MV Absent|12 AV Present|12 MV Present"),
    (
        "several-tables/dev.csv",
        {"test": "several-tables/eval.csv"},
        "file split",
        "1 train|2 validation|3 train|4 test",
    ),
    ("headerless/REFERENCE.csv", {}, "file label", "a0001 1|a0002 -1|a0003 1|a0004 -1"),
    ("headerless/meta.txt", {}, "label", "park|bus|park|bus"),
    ("unlabelled-rows/metadata_compiled.csv", {"label": "status", "skip_unlabelled": True}, "file", "u0|u2"),
    ("tsv-quote/validated.tsv", {"label": "gender"}, "sentence", '"It began|Hello.|It ended."'),
    ("label-cells/accents.tsv", {}, "label", "North|Islands (East, West)|North;South"),
    ("label-cells/words.csv", {"label": "word"}, "label", "plus|sum|total|plus|sum|total"),
    ("workbooks/merged.xlsx", {}, "label", "dog;rain|dog;rain|dog;rain|rain|rain|dog"),
    ("workbooks/blank-header.xlsx", {}, "file", "0|1|2|3|4|5"),
    ("duration/manifest.json", {}, "start end", "0 0.5|1 1.5|2 2.5|0 0.5|1 1.5|2 2.5"),
    ("raven/selections.txt", {"label": "Annotation"}, "file start end", "wren 1 1.5|wren 2 2.5|owl 1 1.5|owl 2 2.5"),
    ("time-forms/audformat.csv", {}, "start end", "0 0.5|0"),
    ("time-forms/samples.csv", {}, "start end", "0 0.5|0 0.5"),
    ("time-forms/source_times.csv", {"set": {"data.start": "none"}}, "file start end", "a|b"),
    ("containers/train.parquet", {}, "label", "0|1"),
    ("containers/supervisions.jsonl.gz", {}, "file label", "a a|b b"),
    ("containers/keyed.json", {}, "file label", "a a|b b"),
    ("containers/wav.scp", {}, "file subject label", "a p1 x|b p2 y"),
    ("containers/a.txt", {}, "file start end label", "a 0 0.02 cough|a 0.03 0.05 speech"),
]


@pytest.mark.parametrize(("source", "options", "columns", "expected"), READ, ids=[case[0] for case in READ])
def test_read(source, options, columns, expected):
    assert "|".join(read(source, *columns.split(), **options)) == expected
    table = auricle.table(source, **options)
    assert auricle.table(table, set=options.get("set", {}))["rows"] == table["rows"]


@pytest.mark.parametrize(
    ("source", "label", "message"),
    [
        ("subject-cells/missing.csv", None, "speaker is 'NA'.*2 rows have none"),
        ("overlap/labels.csv", None, r"0.wav@0-1 \(split train\) and 0.wav@0.1-1.1 \(split test\) overlap"),
        ("name-facts", None, r"--pattern '\{\}-\{\}-\{label\}-\{\}-\{\}-\{\}-\{subject\}'"),
        ("table-ignored", None, "metadata/UrbanSound8K.csv"),
        ("split-dropped", None, "holdout/"),
        ("unlabelled-rows/metadata_compiled.csv", "status", "--skip-unlabelled"),
        ("label-cells/na.tsv", None, "'NA'.*no label"),
        ("workbooks/formulas.xlsx", None, "formula with no stored value"),
        ("time-forms/source_times.csv", None, "data.start=none"),
    ],
)
def test_refused(source, label, message):
    with pytest.raises(UserError, match=message):
        auricle.table(source, label=label)


def test_a_rating_of_sound_quality_is_no_target(quick):
    options = {
        "label": "primary_label",
        "model": "hgrl",
        "seeds": 1,
        "set": {"training.epochs": 1, "protocol.folds": 3},
    }
    run = auricle.evaluate("rating-taken/train_metadata.csv", **options, **quick)
    assert not run["task"]["rating"] and "--rating rating" in run.notes[-1]


def test_check_lists_the_recording_in_no_row(quick):
    found = auricle.check("wide/patients.csv", label="ill", join="wide/details.csv", model="memory", **quick)
    assert (found["recordings"], found["subjects"], found["unlisted"]) == (6, 3, ["audio/p9_1.wav"])


@pytest.mark.parametrize(
    ("name", "start", "end", "seconds"),
    [
        ("gap.webm", 0, None, 8),
        ("big-endian.wav", 0, None, 1),
        ("joined.mp3", 0, None, 4.05),
        ("lyrics-tag.mp3", 0, None, 2),
        ("stray-byte.wav", 0, None, 0.51),
        ("rate-change.mp3", 0, None, 4.08),
        ("chained.ogg", 2.5, 3.5, 1),
    ],
)
def test_sounds(name, start, end, seconds):
    blocks = sound_blocks(recording(f"sounds/{name}", start, end))
    assert sum(len(block) / rate for block, rate in blocks) == pytest.approx(seconds, abs=0.005)
