"""Missing values, numbers, times and headers."""

import datetime

import openpyxl
import pytest

import auricle
from auricle import UserError
from auricle.corpus.corpus import DataSettings
from auricle.corpus.loading import load_corpus
from corpora import lines, read, sounds


@pytest.fixture
def table(tmp_path):
    sounds(tmp_path, *(f"{name}.wav" for name in "abcdefgh"), seconds=3)
    return lambda *rows: lines(tmp_path / "t.csv", *rows)


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "NaN", "null", "#N/A", "<NA>", "-", "?", "\\N"])
@pytest.mark.parametrize("role", ["label", "subject", "fold", "split", "annoyance"])
def test_one_list_of_missing_marks(table, role, mark):
    row = {"label": "x", "subject": "s", "fold": "1", "split": "train", "annoyance": "2"}
    with pytest.raises(UserError, match=f"line 3: {role} is"):
        auricle.table(table("file," + ",".join(row), "a,y,t,2,test,3", "b," + ",".join((row | {role: mark}).values())))


def test_a_missing_label_is_not_the_absence_of_events(table):
    for rows in (["file,tags", "a,x;y", "b,", "c,NA"], ["file,x,y", "a,1,1", "b,,0", "c,NA,0"]):
        with pytest.raises(UserError, match=r"line 4.*--skip-unlabelled"):
            auricle.table(table(*rows))
    assert read(table(*rows), "file", "label", skip_unlabelled=True) == ["a x;y", "b"]


def test_one_rule_for_numbers(table, tmp_path):
    sounds(tmp_path, "12.wav")
    rows = ["file;label;subject;fold", "a;+1;007;1,0", "b;1.000e+00;7.0;1", "12.0;\u22121,0;1.10;2.0", "d;-1;1.1;2"]
    assert read(table(*rows), "file", "label", "subject", "fold") == [
        "a 1 007 1",
        "b 1 7 1",
        "12 -1 1.10 2",
        "d -1 1.1 2",
    ]


@pytest.mark.parametrize(
    "time",
    [
        "1.5",
        "1.5 s",
        "1500ms",
        "0:01.5",
        '"00:00:01,500"',
        "0 days 00:00:01.500000",
        "PT1.5S",
        "0m1.5s",
        "1.5 sec",
        "15e-1",
    ],
)
def test_forms_of_time(table, time):
    assert read(table("file,label,start,end", f"a,x,0,{time}", f"b,y,{time},NA"), "start", "end") == ["0 1.5", "1.5"]


@pytest.mark.parametrize(
    ("header", "cells", "settings"),
    [
        ("onset,offset", "1,1.5", {}),
        ("offset,duration", "1,0.5", {}),
        ("Begin (s),Dur", "1,0.5", {}),
        ("start_ms,end_ms", "1000,1500", {}),
        ("start_sample,end_sample", "8000,12000", {}),
        ("start,stop,duration", "8000,12000,0.5", {}),
        ("start,end,duration", "1000,1500,0.5", {}),
        ("start,end,duration", "1,1.5,3", {}),
        ("start,end", "8000,12000", {"data.time_unit": "samples"}),
        ("from,span", "1,0.5", {"data.start": "from", "data.duration": "span"}),
    ],
)
def test_columns_of_times(table, header, cells, settings):
    assert (
        read(table(f"file,label,{header}", f"a,x,{cells}", f"b,y,{cells}"), "start", "end", set=settings)
        == ["1 1.5"] * 2
    )


@pytest.mark.parametrize("header", ["onset", "offset", "duration", "stop"])
def test_a_lone_column_cuts_nothing(table, header):
    assert read(table(f"file,label,{header}", "a,x,1", "b,y,2"), "file", "start", "end") == ["a", "b"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["start,end", "0,12000", "0,16000"], "time_unit=samples"),
        (["start,end", "0.2,3.2", "0.3,3.3"], "already cut"),
        (["start_time", "0:01", "0:02"], "data.start=start_time"),
        (["start,end", "2024-01-31 10:00,2024-01-31 10:01", "0,1"], "data.start=none"),
        (["start_frame,end_frame", "0,25", "0,50"], "samples or pictures"),
    ],
)
def test_times_that_may_mean_something_else(table, rows, message):
    with pytest.raises(UserError, match=message):
        auricle.table(table(f"file,label,{rows[0]}", f"a,x,{rows[1]}", f"b,y,{rows[2]}"))


def test_stretches_under_unknown_names_are_not_merged(table):
    with pytest.raises(UserError, match=r"xmin is '2'.*data.start=COLUMN"):
        auricle.table(table("file,label,xmin,xmax", "a,x,0,1", "a,x,2,3", "b,y,0,1"))
    assert read(table("n,file,label", "0,a,x", "1,./a.wav,x", "2,b,y"), "file") == ["a", "b"]


@pytest.mark.parametrize(
    ("column", "values"), [("score", "0.5 1.5 2.25 3"), ("age", "23 31 47 31"), ("y", "1,5 2,5 3,5 1,5")]
)
def test_measurements_are_no_classes(table, column, values):
    path = table(f"file;{column}", *(f"{name};{value}" for name, value in zip("abcd", values.split())))
    with pytest.raises(UserError, match=f"--rating {column}"):
        auricle.table(path, label=column)
    assert read(path, "label", label=column, set={"data.numbered_classes": True, "data.multilabel": False})[0]
    assert load_corpus(DataSettings(path=str(path), label="none", rating=column)).task.rating


@pytest.mark.parametrize(
    "rows",
    [
        ["file,ill,smoker", "a,1,0", "b,0,1"],
        ["file,cough,fever,diagnosis", "a,1,0,flu", "b,0,1,cold", "c,0,1,cold", "d,1,1,flu"],
        ["file,class,category", "a,x,p", "b,y,p", "c,y,q"],
    ],
)
def test_labels_are_not_guessed(table, rows):
    with pytest.raises(UserError, match="--label"):
        auricle.table(table(*rows))


def test_a_split_under_another_name(table):
    assert read(table("file,label,usage", "a,x,Train", "b,y,test"), "split") == ["train", "test"]
    assert read(table("file,label,fold", "a,x,train", "b,y,test"), "split", "fold") == ["train", "test"]


def test_totals_and_words_that_look_like_them(table, tmp_path):
    sounds(tmp_path, "sum.wav")
    assert read(table("file,label,n", "sum,x,", "a,total,1", "Total,,1"), "file", "label") == ["sum x", "a total"]
    assert read(table("label,file,n", "total,a,", "sum,b,1", "Total:,,1"), "file", "label") == ["a total", "b sum"]


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (['"Hi," he said', 'a 5" nail', '"open'], None),
        (['"say ""hi"""', '"two\nlines"', "x"], ['say "hi"', "two\nlines", "x"]),
    ],
)
def test_quotes_in_a_tsv(table, cells, meant):
    rows = (f"{name}\t{cell}\t{name}" for name, cell in zip("abc", cells))
    assert read(table("path\ttext\tlabel", *rows), "text") == (meant or cells)


def test_an_open_quote_swallows_no_rows(table):
    with pytest.raises(UserError, match="quote"):
        auricle.table(table("file,label,note", 'a,x,"so', "b,y,", "c,y,", 'd,x,end"'))


def test_no_header(table, tmp_path):
    assert read(table("Study", "", "a x", "b y", "c y"), "file", "label") == ["a x", "b y", "c y"]
    assert read(table("a.wav,0.5,1,x", "b.wav,0,2,y"), "start", "end", "label") == ["0.5 1 x", "0 2 y"]
    unclear = table("a,s1,x", "b,s1,y", "c,s2,x", "d,s3,y")
    with pytest.raises(UserError, match="--columns"):
        auricle.table(unclear)
    assert read(unclear, "subject", "label", columns="file,subject,label") == ["s1 x", "s1 y", "s2 x", "s3 y"]
    assert read(unclear, "subject", "label", label="column3", subject="column2")[-1] == "s3 y"
    sounds(tmp_path, "r2.wav", "r3.wav")
    with pytest.raises(UserError, match="r1: no such file"):
        auricle.table(table("r1,z", "r2,x", "r3,y"))


def test_a_row_for_each_patient(table):
    wide = table("id,label,cough,breath", "p1,x,a.wav,b.wav", "p2,y,c.wav,NA", "p3,y,,")
    assert read(wide, "file", "id", "file_column") == ["a p1 cough", "b p1 breath", "c p2 cough"]
    assert read(wide, "file", set={"data.file": "cough"}, where="cough!=") == ["a", "c"]
    assert read(table("label,audio,audio2", "x,a,b", "y,c,d"), "file", "table_row") == ["a 1", "b 1", "c 2", "d 2"]
    with pytest.raises(UserError, match="could each name the recordings"):
        auricle.table(table("label,probe,reference", "x,a,b", "y,b,c"))


def test_workbooks(table, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Study"], [None, "patient", "label", "start", "end"], ["a", "p1", "x"], ["b"], ["c", "p2", "y"]):
        book.active.append(row)
    book.active["D3"], book.active["E3"] = datetime.time(0, 0, 1), datetime.timedelta(seconds=2.5)
    book.active.append(["Total", "=COUNTA(B3:B5)"])
    for span in ("A1:E1", "B3:B4", "C3:C4"):
        book.active.merge_cells(span)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", "file", "subject", "label", "start", "end") == [
        "a p1 x 1 2.5",
        "b p1 x 0",
        "c p2 y 0",
    ]
    book.active["C5"] = '=IF(1,"y","x")'
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="line 5: label is a formula"):
        auricle.table(tmp_path / "t.xlsx")


def test_commas_that_could_go_either_way(table):
    path = table("file,label", 'a,"Asthma, mild"', 'b,"Asthma, severe"', "c,Healthy")
    with pytest.raises(UserError, match="one class or a list"):
        auricle.table(path)
    assert read(table("file,label", 'a,"x [1,2]"', 'b,"y,z"'), "label") == ["x [1,2]", "y;z"]


def test_a_second_column_of_recordings_is_not_passed_over(table, tmp_path):
    sounds(tmp_path, "1.wav", "002.wav")
    for header, first in (("audio,audio_followup", "c.wav"), ("recording,name", "1")):
        with pytest.raises(UserError, match="could name the recordings"):
            auricle.table(table(f"{header},label", f"{first},a.wav,x", f"{first},b.wav,y"))
    assert read(table("file,label", "1,x", "2,y"), "file") == ["1", "002"]


def test_many_whole_numbers_are_classes_only_if_named_so(table, tmp_path):
    sounds(tmp_path, *(f"r{n}.wav" for n in range(40)))
    path = table("file,phq9,classID", *(f"r{n},{n % 20},{n % 20}" for n in range(40)))
    assert len(set(read(path, "label", label="classID"))) == 20
    with pytest.raises(UserError, match="measurements"):
        auricle.table(path, label="phq9")
