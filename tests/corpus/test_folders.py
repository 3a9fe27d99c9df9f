import pytest

import auricle
from auricle import UserError
from corpora import lines, read, sounds, write


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "corpus"


@pytest.mark.parametrize(
    "names",
    [
        "train test",
        "train holdout",
        "dev-clean test-other",
        "training-a training-b",
        "fold1 fold2",
        "Fold_01 Fold_02",
        "wav mp3",
        "AudioWAV VideoFlash",
        "16k 48k",
        "Actor_01 Actor_02",
        "p225 p226",
        "id10001 id10002",
        "01 02 03",
        "19 26 27",
        "Session1 Session2",
        "F01 F02 M01 M02",
        "2020-04-13 2020-04-15",
        "iV3Db6t1T8b7c5HQY2Tw AxuYWBN0jFVLINCBqIW5",
        "cat dog test",
        "OAF_angry OAF_sad YAF_angry YAF_sad",
    ],
)
def test_these_are_never_classes(folder, names):
    sounds(folder, *(f"{name}/{n}.wav" for name in names.split() for n in range(2)))
    with pytest.raises(UserError, match=r"no labels.*\n.*the folders"):
        auricle.table(folder)
    assert set(read(folder, "label", pattern="{label}/{}")) == set(names.split())


@pytest.mark.parametrize(
    "names",
    [
        "bus car train",
        "0 1",
        "0 1 2",
        "valid invalid",
        "class1 class2",
        "COVID-19 H1N1",
        "p t k",
        "original fake",
        "wave wind",
        "dog_bark car_horn air_horn",
    ],
)
def test_these_are(folder, names):
    assert set(read(sounds(folder, *(f"data/{name}/1.wav" for name in names.split())), "label")) == set(names.split())


def test_each_level_has_its_role(folder):
    sounds(folder / "a", "fold1/cat/1.wav", "fold2/dog/1.wav")
    assert read(folder / "a", "label", "fold") == ["cat fold1", "dog fold2"]
    sounds(folder / "b", "cat/train_set/speaker 1/1.wav", "dog/test_set/speaker 2/1.wav")
    assert read(folder / "b", "label", "split", "subject") == ["cat train speaker 1", "dog test speaker 2"]
    sounds(folder / "d", "speakers/anna/cat_1.wav", "speakers/ben/dog_1.wav")
    assert read(folder / "d", "label", "subject", pattern="{label}_{}") == ["cat anna", "dog ben"]
    sounds(folder / "c", "train/anna/cat_1.wav", "test/ben/dog_1.wav")
    assert read(folder / "c", "label", "split", "subject", pattern="{subject}/{label}_{}") == [
        "dog test ben",
        "cat train anna",
    ]


def test_people_within_classes_get_a_pattern(folder):
    sounds(folder, "ill/anna/1.wav", "ill/anna/2.wav", "ill/ben/3.wav", "well/carl/4.wav")
    with pytest.raises(UserError, match=r"--pattern '\{label\}/\{subject\}/\{\}'"):
        auricle.table(folder)


def test_no_recording_is_dropped_in_silence(folder):
    sounds(folder, "cat/1.wav", "dog/1.wav", "loose.wav")
    with pytest.raises(UserError, match=r"loose.wav: label is ''"):
        auricle.table(folder)
    sounds(folder / "parts", "train/1.wav", "test/1.wav", "extra/1.wav")
    for part in ("train", "test"):
        lines(folder / "parts" / part / "metadata.csv", "file_name,label", f"1.wav,{part}s")
    with pytest.raises(UserError, match="extra/ has no table"):
        auricle.table(folder / "parts")


@pytest.mark.parametrize("place", ["corpus/annotations.xlsx", "corpus/meta/v2/all.tsv", "info.csv", "labels/a.json"])
def test_a_table_nearby_is_named(folder, place):
    import pandas as pd

    sounds(folder, "north/rec01.wav", "south/rec02.wav")
    frame, path = pd.DataFrame({"name": ["rec01", "rec02"], "kind": ["x", "y"]}), write(folder.parent / place, "")
    {".xlsx": frame.to_excel, ".json": frame.to_json}.get(path.suffix, frame.to_csv)(path)
    with pytest.raises(UserError, match=place):
        auricle.table(folder)
    assert read(folder, "label", pattern="{label}/{}") == ["north", "south"]
    assert read(folder, "label", join=path, label="kind") == ["x", "y"]


def test_other_files_nearby_are_passed_over(folder):
    sounds(folder, "cat/1.wav", "dog/2.wav")
    lines(folder / "credits.csv", "file,author", "1.wav,x", "2.wav,y")
    lines(folder / "files.txt", "cat/1.wav", "dog/2.wav")
    lines(folder / "classes.csv", "id,name", "0,cat", "1,dog")
    lines(folder / "cat/1.txt", "a transcript, with 2 commas, in it")
    lines(folder.parent / "budget.csv", "month,cost", "1,2", "2,1")
    write(folder / "broken.json", "{")
    assert read(folder, "label") == ["cat", "dog"]


def test_split_lists(folder):
    sounds(folder, *(f"{kind}/{kind}{n}.wav" for kind in ("cat", "dog") for n in range(2)))
    lines(folder.parent / "splits/testlist.txt", "cat1", "dog\\dog1.wav", "dog/absent.wav")
    assert read(folder, "split") == ["train", "test", "train", "test"]
    lines(folder.parent / "splits/trainlist.txt", "cat0")
    with pytest.raises(UserError, match=r"dog0.wav: split is ''"):
        auricle.table(folder)
    lines(folder.parent / "splits/trainlist.txt", "cat0", "dog0", "dog1")
    with pytest.raises(UserError, match="on two of the lists"):
        auricle.table(folder)
    lines(folder / "fold2_test.txt", "cat0")
    with pytest.raises(UserError, match=r"several lists.*fold2_test.txt"):
        auricle.table(folder)


def test_arrays_beside_recordings_are_no_recordings(folder):
    sounds(folder, "cat/1.wav", "cat/1.npy", "dog/1.wav", "dog/1.video.npy")
    assert read(folder, "label") == ["cat", "dog"]


def test_where_a_tables_paths_start(folder):
    sounds(folder, "audio/a.wav", "audio/b.wav", "v2/audio/a.wav")
    for table, start in (("lists/t.csv", "../audio"), ("lists/t.csv", "audio"), ("exp/run/t.csv", "corpus/audio")):
        assert read(lines(folder / table, "file,label", f"{start}/a.wav,x", f"{start}/b.wav,y"), "file") == ["a", "b"]
    with pytest.raises(UserError, match=r"audio/b\.wav: no such file"):
        auricle.table(lines(folder / "v2/t.csv", "file,label", "audio/a.wav,x", "audio/b.wav,y"))


@pytest.mark.parametrize("rows", [["ID,Class", "1,x", "2,y", "3,x"], ["patient,diagnosis", "p1,ill"], ["a/1.wav"]])
def test_anything_inside_that_may_change_the_reading_is_named(folder, rows):
    lines(sounds(folder, "a/1.wav", "b/2.wav", "b/3.wav") / "info.csv", *rows)
    with pytest.raises(UserError, match=r"info\.csv"):
        auricle.table(folder)


def test_lists_of_folds_and_a_split_in_json(folder):
    sounds(folder, "a/1.wav", "a/2.wav", "b/3.wav")
    lines(folder / "fold_1.txt", "1", "3")
    lines(folder / "fold_2.txt", "2")
    write(folder / "splits.json", '{"train": ["a/1.wav", "a/2.wav"], "test": ["b/3.wav"]}')
    assert read(folder, "split", "fold") == ["train 1", "train 2", "test 1"]


def test_folders_that_may_be_people(folder):
    sounds(folder, *(f"{who}/{mood}_{take}.wav" for who in ("anna", "ben") for mood in ("joy", "sad") for take in "12"))
    with pytest.raises(UserError, match=r"'\{subject\}/\{label\}_\{\}'"):
        auricle.table(folder)
