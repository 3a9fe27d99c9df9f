"""--pattern, --join, --test, --where, --rename and `auricle table`."""

import os
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import auricle
from auricle import UserError
from auricle.corpus.corpus import DataSettings
from auricle.corpus.loading import load_corpus
from auricle.corpus.pattern import Pattern
from auricle.corpus.tabulate import write_csv
from corpora import lines, read, sounds, write
from support import command, write_table


@pytest.fixture
def clinic(tmp_path):
    sounds(tmp_path / "audio", "01_rest.wav", "01_walk.wav", "02_rest.wav", "03_rest.wav")
    lines(
        tmp_path / "people.csv",
        "Clinic export",
        "",
        "Patient No;Age;ill;seen",
        "1;29,5;yes;2024-01-31",
        "2.0;30;no;2024-03-01",
        "3;NA;no;",
    )
    return {
        "source": tmp_path / "audio",
        "pattern": "{subject}_{task}",
        "join": tmp_path / "people.csv",
        "label": "ill",
    }


def rows(clinic, *columns, **options):
    options = clinic | options
    return read(options.pop("source"), *columns, **options)


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("{subject:2}{text:3}{label:1}{take}", "/x/03a01Fa", ["03", "a01", "F", "a"]),
        ("{label}/{subject}_{}", "/x/ill/p1_a_b", ["ill", "p1", "a_b"]),
        ("{}_{subject}", "/x/a_b_p1", ["a_b", "p1"]),
        ("{}-{}-{label}-{}", "/x/1-2-3-4-5", ["1", "2", "3", "4-5"]),
        ("{who:letters}{n:digits}.wav", "/x/Zoë12", ["Zoë", "12"]),
        ("Actor (+{who})\\{}", "/x/actor (+7)/a", ["7", "a"]),
        ("{label:long}_{}", "/x/dog_bark_1", ["dog_bark", "1"]),
        ("{a}_{b}", "/x/a_/b", None),
        ("_".join(["{}"] * 40) + "x{a:1}", "/" + "_" * 250, None),
    ],
)
def test_pattern(pattern, path, expected):
    assert Pattern.parse(pattern).read([path]) == [expected]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{label}{subject}", "nothing between"),
        ("{label", "braces"),
        ("{label:x}", "width"),
        ("{label}-{}", "don't fit.*\n  cat_1.wav"),
        ("{label}_{}", "'dog' or 'dog_bark'"),
    ],
)
def test_a_pattern_that_fails(tmp_path, pattern, message):
    with pytest.raises(UserError, match=message):
        auricle.table(sounds(tmp_path, "cat_1.wav", "dog_bark_1.wav"), pattern=pattern)


def test_files_that_do_not_fit_are_left_out_by_name(tmp_path):
    sounds(tmp_path, "a_1.wav", "b_1.wav", "extra/calibration.wav")
    assert read(tmp_path, "label", pattern="{label}_{}", where="file!=extra/*") == ["a", "b"]


def test_a_pattern_on_a_table_may_not_contradict_it(tmp_path):
    table = lines(sounds(tmp_path, "p1/a.wav", "p2/b.wav") / "t.csv", "file,label", "a,a", "b,c")
    assert read(table, "subject", pattern="{subject}/{}") == ["p1", "p2"]
    with pytest.raises(UserError, match=r"line 3: label is 'c'. By --pattern it is 'b'"):
        auricle.table(table, pattern="{label}")


def test_join_by_role_whatever_the_spelling(clinic):
    assert rows(clinic, "subject", "label", "Age") == ["01 yes 29,5", "01 yes 29,5", "02 no 30", "03 no NA"]
    assert rows(clinic, "subject", subject="Patient No") == ["01", "01", "02", "03"]


def test_join_on_two_columns_on_files_and_from_frames(clinic, tmp_path):
    visits = pd.DataFrame(
        {"subject": [1, 1, 2, 3], "task": ["walk", "rest", "rest", "rest"], "pulse": [99, 60, 61, 62]}
    )
    files = lines(tmp_path / "q.tsv", "wav\tquality", "C:\\rec\\02_rest.WAV\tgood", "01_walk\tpoor")
    assert rows(clinic, "pulse", "quality", join=[clinic["join"], visits, files]) == ["60", "99 poor", "61 good", "62"]


def test_a_join_gives_a_file_its_stretches(clinic, tmp_path):
    marks = lines(tmp_path / "m.csv", "file,start,end,label", "02_rest,0,0.1,in", "02_rest,0.1,0.2,out")
    assert rows(clinic, "subject", "end", "label", join=marks, label=None, skip_unlabelled=True) == [
        "02 0.1 in",
        "02 0.2 out",
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (["subject,ill", "1,yes", "1,no"], "line 3: subject is '1'. Line 2 has it too"),
        (["subject,ill", "x,yes", "y,no"], "No row of .* matches"),
        (["file,ill", "other/01_rest.wav,yes", "other/02_rest.wav,no"], "No row of .* matches"),
        (["code,ill", "1,yes", "2,no"], "no column in common"),
        (["subject,ill", "1,yes", "2,no"], "03_rest.wav: ill from t.csv is absent.*--skip-unlabelled"),
        (["subject,ill", "1,a;b", "2,"], "03_rest.wav: ill from t.csv is absent"),
        (["subject,ill,task", "1,yes,rest", "2,no,rest", "3,no,rest"], "task is 'walk'.*it is 'rest'"),
    ],
)
def test_a_join_that_fails(clinic, tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        rows(clinic, "file", join=lines(tmp_path / "t.csv", *table))


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("age<30", "01_rest 01_walk"),
        (" AGE >= 30 ", "02_rest"),
        ("age=30.0", "02_rest"),
        ("age!=", "01_rest 01_walk 02_rest"),
        (["task=='Rest'", "subject=1,3"], "01_rest 03_rest"),
        ("label!=yes", "02_rest 03_rest"),
        ("seen>2024-01-31", "02_rest"),
        ("file=*walk*", "01_walk"),
    ],
)
def test_where(clinic, where, kept):
    assert rows(clinic, "file", where=where, set={"data.multilabel": True}) == kept.split()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("__import__('os').mkdir('made')", "one comparison"),
        ("age<30 and task=rest", "one comparison"),
        ("age<int(30)", "must be a number"),
        ("agee<30", "Did you mean 'Age'"),
        ("task=rset", "Did you mean 'rest'"),
        ("task=rest,wakl", "Did you mean 'walk'"),
        ("task<3", "task is 'rest'. It must be a number"),
    ],
)
def test_a_where_that_fails(clinic, where, message):
    with pytest.raises(UserError, match=message):
        rows(clinic, "file", where=where)


def test_a_test_set_in_another_form(tmp_path):
    sounds(tmp_path, "train/0.wav", "train/1.wav", "train/2.wav", "other/cat/0.wav", "other/dog/1.wav")
    table = lines(tmp_path / "train/t.csv", "path,class,fold,split", "0,cat,1,train", "1,dog,2,train", "2,dog,2,test")
    with pytest.raises(UserError, match="--where 'split!=test'"):
        auricle.table(table, test=tmp_path / "other")
    found = auricle.table(table, test=tmp_path / "other", where="split!=test").table
    assert [os.path.relpath(name, tmp_path) for name in found["file"]] == [
        "train/0.wav",
        "train/1.wav",
        "other/cat/0.wav",
        "other/dog/1.wav",
    ]
    assert (list(found["label"]), list(found["split"])) == (["cat", "dog"] * 2, ["train", "train", "test", "test"])


def test_a_subject_in_both_tables_is_refused(tmp_path, quick):
    sounds(tmp_path, *(f"{n}.wav" for n in range(6)))
    train = lines(tmp_path / "a.csv", "file,label,speaker", *(f"{n},{n % 2},s{n}" for n in range(4)))
    test = lines(tmp_path / "b.csv", "wav,class,Patient ID", "4,0,S1", "5,1,s9")
    with pytest.raises(UserError, match="subjects s1 are in more than one"):
        auricle.evaluate(train, test=test, model="linear", **quick)


def test_renaming_and_merging(tmp_path):
    table = lines(
        sounds(tmp_path, *(f"{n}.wav" for n in "abcd")) / "t.csv", "file,label", "a,03", "b,v1.2", "c,Calm", "d,x;03"
    )
    assert read(table, "label", rename={3: "joy", "v1.2": "calm", "X": "joy"}) == ["joy", "Calm", "Calm", "joy"]
    with pytest.raises(UserError, match=r"--rename names 'clam'.*Did you mean 'Calm'"):
        auricle.table(table, rename={"clam": "x"})


def test_an_experiment_file_and_the_command_line_agree(clinic, tmp_path):
    settings = ["path: audio", "pattern: '{subject}_{task}'", "join: people.csv", "label: ill", "where: task=rest"]
    lines(tmp_path / "study.yaml", "data:", *(f"  {line}" for line in settings), "  rename: {yes: ill, no: well}")
    typed = [
        "audio",
        "--pattern={subject}_{task}",
        "--join=people.csv",
        "--label=ill",
        "--where=task=rest",
        "--rename=yes=ill,no=well",
    ]
    printed = subprocess.run(command("table", *typed), cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout.startswith("file,start,end,subject,label,split,fold,task,Age") and "Note:" in printed.stderr
    saved = write(tmp_path / "elsewhere/saved.csv", printed.stdout)
    assert auricle.table(saved)["rows"] == auricle.table(tmp_path / "study.yaml")["rows"]
    assert read(saved, "label") == ["ill", "well", "well"] and not (tmp_path / "auricle-workspace").exists()


NAMES = [
    "dog",
    "Cattle, bovinae",
    "a,b",
    "a",
    "x;y",
    "p|q",
    "=cmd()",
    "-1",
    "[noise]",
    'say "hi"',
    "it's",
    "é (1, 2)",
    "@x",
]


@given(st.lists(st.lists(st.sampled_from(NAMES), max_size=2, unique=True), min_size=3, max_size=6), st.booleans())
def test_the_table_reads_back_as_itself_and_holds_no_formula(tmp_path_factory, labels, single):
    labels = [[*found, "dog"][:1] for found in [*labels, ["cat"]]] if single else [*labels, ["cat", "dog"]]
    folder = sounds(tmp_path_factory.mktemp("back"), *(f"{n}.wav" for n in range(len(labels))))
    frame = pd.DataFrame({"file": [folder / f"{n}.wav" for n in range(len(labels))], "tags": labels, "note": "=1+1"})
    first = auricle.table(frame)
    with (folder / "t.csv").open("w") as file:
        write_csv(first.table, file)
    assert auricle.table(folder / "t.csv")["rows"] == first["rows"]
    assert not pd.read_csv(folder / "t.csv", dtype=str).stack().str.match(r"[=@+]|-\D").any()
    classes = load_corpus(DataSettings(path=str(folder / "t.csv"))).task.classes
    assert set(classes) == {name for found in labels for name in found}


def test_names_need_not_be_utf_8(tmp_path, quick):
    folder = tmp_path / os.fsdecode(b"donn\xe9es")
    sounds(
        folder, *(os.fsdecode(b"%s/caf\xe9 %d.wav" % (kind, n)) for kind in (b"\xe9t\xe9", b"hiver") for n in range(5))
    )
    run = auricle.evaluate(folder, model="linear", seeds=1, **quick)
    assert run.classes == ["hiver", "été"] and "été/café 0.wav" in set(run.predictions["file"])
    assert os.path.exists(auricle.report([run], workspace=quick["workspace"]).html)
    assert auricle.table(auricle.table(folder))["rows"] == auricle.table(folder)["rows"]
    assert read(lines(folder / "t.csv", "file,label", "été/café 1.wav,a", "hiver/CAFÉ 2,b"), "file") == [
        "café 1",
        "café 2",
    ]


def test_accents_survive_an_ascii_locale(tmp_path):
    sounds(tmp_path, "zoë_1.wav", "bo_1.wav")
    lines(tmp_path / "people.csv", "subject,label", "zoë,été", "bo,hiver", "noé,été")
    typed = command("table", ".", "--pattern={subject}_{}", "--join=people.csv")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "zoë_1.wav,,,zoë,été" in subprocess.check_output(typed, cwd=tmp_path, env=ascii_only).decode()


def test_a_near_miss_and_recordings_in_no_row(tmp_path, quick):
    sounds(tmp_path, "anna_01.wav", "anna_02.wav", "ben_01.flac", "carl_01.wav", "dora_01.wav", "unused.wav")
    table = lines(
        tmp_path / "t.csv", "file,label", "anna_01.wav,a", "anna_2.wav,a", "ben_01.wav,b", "carl_01,b", "dora_01,c"
    )
    found = auricle.check(table, where="label!=c", model="linear", **quick)
    assert list(found.unreadable["cause"]) == [
        f"no such file; did you mean {name}?" for name in ("anna_02.wav", "ben_01.flac")
    ]
    assert found["unlisted"] == ["anna_02.wav", "ben_01.flac", "unused.wav"]


def test_a_missing_embedding_can_be_skipped(tmp_path, small):
    table = write_table(tmp_path / "t.csv", [{"file": f"{n}.wav", "label": "ab"[n % 2]} for n in range(13)])
    for n in range(13):
        write(tmp_path / f"{n}.wav", b"")
        if n:
            np.save(tmp_path / f"{n}.npy", np.random.default_rng(n).normal(size=4))
    with pytest.raises(UserError, match=r"0.wav: it has no 0.npy"):
        auricle.evaluate(table, **small)
    assert auricle.evaluate(table, skip_bad=True, **small)["left_out"] == [
        {"file": "0.wav", "cause": "it has no 0.npy beside it"}
    ]


def test_each_variant_looks_for_its_own_embeddings(tmp_path, quick):
    lines(
        sounds(tmp_path, *(f"{n}.wav" for n in range(10))) / "t.csv", "file,label", *(f"{n},{n % 2}" for n in range(10))
    )
    variants = ["  - {name: a, set: {encoder: mfcc}}", "  - {name: b, set: {encoder: precomputed}}"]
    study = lines(tmp_path / "study.yaml", "data: t.csv", "model: linear", "variants:", *variants)
    with pytest.raises(UserError, match="10 recordings lack their embeddings"):
        auricle.evaluate(study, workspace=quick["workspace"], local=True)
