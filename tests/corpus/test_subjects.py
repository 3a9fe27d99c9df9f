import re
import shlex
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import auricle
from auricle import UserError
from auricle.api import stages
from auricle.api.request import Request
from auricle.cli.terminal import print_result
from auricle.corpus.demo import wav_bytes
from auricle.evaluation.record import NO_SUBJECTS
from auricle.evaluation.splits import Splitter
from corpora import lines, noise, read, sounds, write
from support import keys, shared, write_table

FIRST_NAMES = "anna ben chloe dmitri eve farid gus hana ivo jo".split()
SPELLINGS = {
    "numbers": str,
    "padded": "{:02}".format,
    "sparse": lambda who: str(1000 + 37 * who * who),
    "prefixed": "s{:02}".format,
    "words": FIRST_NAMES.__getitem__,
    "codes": lambda who: f"{'FM'[who % 2]}{who // 2 + 1:02}",
    "hashes": lambda who: np.random.default_rng(who).bytes(4).hex(),
    "two words": lambda who: f"{FIRST_NAMES[who]}_{FIRST_NAMES[-who]}" if who % 2 else FIRST_NAMES[who],
}
PLACES = [
    "{who}_{n}",
    "{n}-{who}",
    "{label}_{who}_{take}",
    "rec {who} ({n})",
    "{label}/{who}_{take}",
    "{who}/{n}",
    "{who}/{label}{take}",
    "{label}/{who}/{take}",
    "audio/{who}/session/{n}",
    "{take}.{label}.{who}",
    "visit{take}-{who}/{label}",
]
COLUMN_NAMES = st.sampled_from(
    "actor Talker client_id who id group site PID voice Patient_No source".split()
) | st.text(string.ascii_letters + "_", min_size=6, max_size=10).filter(lambda name: name.strip("_"))


def folds_of(source, **options):
    """The stages of a run, up to its folds."""
    request = Request.read({"source": source, "model": "linear", "encoder": "mfcc", **options}, needs_workspace=False)
    corpus = stages.load(request, request.resolve())
    experiment = stages.settle(request.resolve(), corpus)
    return corpus, Splitter(corpus, keys(corpus), experiment.protocol).folds()


def keeps_apart(truth, source, **options):
    corpus, folds = folds_of(source, **options)
    who = np.array([truth[one.path] for one in corpus.recordings])
    return all(not set(who[fold.test]) & set(who[np.r_[fold.train, fold.validation]]) for fold in folds)


@settings(max_examples=150)
@given(
    column=COLUMN_NAMES,
    place=st.none() | st.sampled_from(PLACES),
    spelling=st.sampled_from(list(SPELLINGS)),
    takes=st.lists(st.integers(2, 5), min_size=5, max_size=10),
    one_label_each=st.booleans(),
)
def test_subjects_are_kept_apart_or_named(tmp_path_factory, column, place, spelling, takes, one_label_each):
    folder, rows, truth = tmp_path_factory.mktemp("moved"), [], {}
    for who, count in enumerate(takes):
        for take in range(count):
            facts = {"who": SPELLINGS[spelling](who), "label": ("ill", "well")[(who if one_label_each else take) % 2]}
            name = (place or "{n}").format(**facts, take=take, n=len(rows)) + ".wav"
            truth[str(write(folder / name, name))] = who
            rows.append({"file": name, "label": facts["label"]} | ({} if place else {column: facts["who"]}))
    table = write_table(folder / "table.csv", rows)
    try:
        assert keeps_apart(truth, table)
    except UserError as error:
        offered = [shlex.split(found) for found in re.findall(r": (--(?:subject|pattern) .*)", str(error))]
        assert "--subject none" in str(error)
        assert place or ["--subject", column] in offered
        assert any(does_keep_apart(truth, table, option, value) for option, value in offered), str(error)


def does_keep_apart(truth, table, option, value):
    try:
        return keeps_apart(truth, table, **{option.lstrip("-"): value})
    except UserError:
        return False


@pytest.mark.parametrize("name", ["{who}{take}", "{number:02}{take:02}", "P{number}T{take}", "{who}{number}x{take}"])
def test_facts_run_together_in_a_name(tmp_path, name):
    truth = {
        str(tmp_path / f"{('ill', 'well')[number % 2]}/{name.format(who=who, number=number, take=take)}.wav"): number
        for number, who in enumerate(FIRST_NAMES[:8], 6)
        for take in range(1, 4)
    }
    sounds(tmp_path, *truth)
    with pytest.raises(UserError, match="--pattern") as refusal:
        folds_of(tmp_path)
    assert keeps_apart(truth, tmp_path, pattern=re.search(r"--pattern '(.*)'", str(refusal.value))[1])


@pytest.mark.parametrize(
    "name", ["{n}", "{n:03}", "{kind}_{n}", "clip{n}", "{kind}.{n:05}", "{kind}{n}", "{all:04}", "{hash}"]
)
def test_a_counter_is_no_subject(tmp_path, name):
    names = [
        f"{kind}/" + name.format(kind=kind, n=n, all=n + 30 * at, hash=np.random.default_rng([at, n]).bytes(16).hex())
        for at, kind in enumerate(("cat", "dog", "rain"))
        for n in range(30)
    ]
    assert len(folds_of(sounds(tmp_path, *(f"{name}.wav" for name in names)))[1]) == 5


def test_what_describes_a_recording_is_no_subject(tmp_path):
    rows = [
        {"file": f"{n}.wav", "label": "abcd"[n % 4], "kind": "xy"[n % 2], "sex": "mf"[n // 12], "age": 20 + n // 2}
        | {"loudness": round(0.37 * max(n, 1), 2), "id": f"r{n}", "note": "noisy" * (n < 3), "class_id": n % 4}
        for n in range(24)
    ]
    assert len(folds_of(write_table(sounds(tmp_path, *(row["file"] for row in rows)) / "t.csv", rows))[1]) == 5


def test_one_pair_of_visits_is_enough_to_ask(tmp_path):
    rows = [{"file": f"{n}.wav", "label": "ab"[n % 2], "mrn": 500 + max(n, 1)} for n in range(40)]
    with pytest.raises(UserError, match="--subject mrn"):
        folds_of(write_table(sounds(tmp_path, *(row["file"] for row in rows)) / "t.csv", rows))


def test_two_columns_that_could_be_the_subject(tmp_path):
    sounds(tmp_path, *(f"{n}.wav" for n in range(4)))
    table = lines(
        tmp_path / "t.csv", "file,label,speaker,patient_id", *(f"{n},{n % 2},{n % 2}x,p{n // 2}" for n in range(4))
    )
    with pytest.raises(UserError, match="both 'speaker' and 'patient_id'"):
        auricle.table(table)
    lines(table, "file,label,patient,participant_id", *(f"{n},{n % 2},{('no', 'yes')[n // 2]},p{n}" for n in range(4)))
    assert read(table, "subject") == ["p0", "p1", "p2", "p3"]


def test_without_subjects_the_headline_says_so(tmp_path, quick, capsys):
    sounds(tmp_path, *(f"{kind}/{who}_{take}.wav" for kind in "ab" for who in FIRST_NAMES[:3] for take in "xy"))
    assert "--subject none" in auricle.check(tmp_path, model="linear", pattern="{label}/{}", **quick).notes[0]
    run = auricle.evaluate(tmp_path, model="linear", subject="none", seeds=1, **quick)
    capsys.readouterr()
    print_result(run)
    assert capsys.readouterr().out.startswith(NO_SUBJECTS) and run.notes[0] == NO_SUBJECTS


@pytest.mark.parametrize(("name", "label"), [("esc10", None), ("grid", "colour")])
def test_given_splits_need_no_option(name, label):
    assert folds_of(shared(name), label=label)[0].subjects is None


def test_emodb_by_its_names():
    corpus, folds = folds_of(shared("emodb"), pattern="{subject:2}{text:3}{label:1}{take}")
    assert (len(corpus), len(folds), len(corpus.task.classes)) == (535, 10, 7)


def by_subject(folder, labels, sides=None):
    rows = [{"file": f"{n}.wav", "subject": f"s{n}", "label": label} for n, label in enumerate(labels)]
    rows = [row | {"split": side} for row, side in zip(rows, sides)] if sides else rows
    for n, row in enumerate(rows):
        write(folder / row["file"], wav_bytes(noise(n), 8000))
    return write_table(folder / "t.csv", rows)


def test_a_class_with_one_subject(tmp_path, quick, capsys):
    run = auricle.evaluate(by_subject(tmp_path, "aaabbbc"), model="linear", seeds=1, **quick)
    said = capsys.readouterr().err
    assert 0 <= said.index("c have one subject") < said.index("Fits") and "c have one subject" in run.notes[0]
    with pytest.raises(UserError, match=r"b have one subject each.*too little"):
        folds_of(by_subject(tmp_path, "aaaaab"))


def test_a_test_split_that_lacks_classes(tmp_path, capsys):
    sides = ["train"] * 6 + ["test"] * 2
    folds_of(by_subject(tmp_path, "aabbccab", sides))
    assert "test rows lack the classes c" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"lack the classes b, c.*too little"):
        folds_of(by_subject(tmp_path, "aabbccaa", sides))
