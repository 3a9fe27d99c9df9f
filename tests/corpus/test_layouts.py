"""Each command in the manual's table of layouts, on a generated miniature."""

import json
import re
import shlex
from itertools import product

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from auricle.cli import main
from auricle.corpus.demo import wav_bytes
from corpora import lines, noise, sounds, write
from support import ROOT

PAGE = (ROOT / "docs" / "data.md").read_text()
COMMANDS = dict(re.findall(r"^\| ([^|]+?) \| `auricle evaluate ([^`]+)` \|", PAGE, re.M))
TAKES = list(product(range(1, 7), (0, 1), (1, 2)))  # person, class, take
ILLNESS = [(who, who % 2, 2 * kind + take) for who, kind, take in TAKES]


def ravdess(at):
    sounds(
        at / "ravdess", *(f"Actor_{who:02}/03-01-0{3 + kind}-01-01-0{take}-{who:02}.wav" for who, kind, take in TAKES)
    )
    return "loso", 6, ["03", "04"]


def emodb(at):
    sounds(at / "emodb", *(f"wav/{who + 7:02}a0{take}{'FW'[kind]}a.wav" for who, kind, take in TAKES))
    return "loso", 6, ["F", "W"]


def crema_d(at):
    names = [f"100{who}_{('DFA', 'IEO')[take - 1]}_{('ANG', 'SAD')[kind]}_XX" for who, kind, take in TAKES]
    sounds(at / "CREMA-D", *(f"Audio{form.upper()}/{name}.{form}" for name in names for form in ("wav", "mp3")))
    lines(
        at / "CREMA-D/SentenceFilenames.csv", "Stimulus_Number,Filename", *(f"{n},{one}" for n, one in enumerate(names))
    )
    return "loso", 6, ["ANG", "SAD"]


def fsdd(at):
    sounds(at / "recordings", *(f"{kind}_{'abcdefg'[who] * 3}_{take}.wav" for who, kind, take in TAKES))
    return "loso", 6, ["0", "1"]


def speech_commands(at):
    names = {f"{('no', 'yes')[kind]}/0a7c2a8{who}_nohash_{take}.wav": who for who, kind, take in TAKES}
    folder = sounds(at / "speech_commands", *names, "_background_noise_/pink_noise.wav")
    for side, chosen in (("validation", 5), ("testing", 6)):
        lines(folder / f"{side}_list.txt", *(name for name, who in names.items() if who == chosen))
    return "split", 6, ["no", "yes"]


def gtzan(at):
    sounds(at / "genres", *(f"{genre}/{genre}.{n:05}.wav" for genre in ("blues", "rock") for n in range(12)))
    return "kfold", None, ["blues", "rock"]


def esc_50(at):
    rows = [(f"{who}-10{who}{kind}-{'AB'[take - 1]}-{kind}.wav", who, kind) for who, kind, take in TAKES]
    sounds(at / "ESC-50/audio", *(row[0] for row in rows))
    table = (f"{name},{fold},{kind},{('dog', 'rain')[kind]},True,10{fold}{kind},A" for name, fold, kind in rows)
    lines(at / "ESC-50/meta/esc50.csv", "filename,fold,target,category,esc10,src_file,take", *table)
    return "folds", None, ["dog", "rain"]


def urbansound8k(at):
    sounds(at / "UrbanSound8K/audio", *(f"fold{who}/{who}{kind}-{kind}-0-{take}.wav" for who, kind, take in TAKES))
    table = (f"{w}{k}-{k}-0-{t}.wav,{w}{k},{t}.5,{t + 4}.5,1,{w},{k},{('dog_bark', 'siren')[k]}" for w, k, t in TAKES)
    header = "slice_file_name,fsID,start,end,salience,fold,classID,class"
    lines(at / "UrbanSound8K/metadata/UrbanSound8K.csv", header, *table)
    return "folds", None, ["dog_bark", "siren"]


def fsd50k(at):
    cells = ['"Guitar,Music","/m/0342h,/m/04rlf"', "Bark,/m/05tny_"]
    sounds(at, *(f"FSD50K.{'dev' if n < 18 else 'eval'}_audio/{n + 63}.wav" for n in range(24)))
    rows = [f"{n + 63},{cells[n % 2]}" for n in range(24)]
    development = (f"{row},{'train' if n < 14 else 'val'}" for n, row in enumerate(rows[:18]))
    lines(at / "FSD50K.ground_truth/dev.csv", "fname,labels,mids,split", *development)
    lines(at / "FSD50K.ground_truth/eval.csv", "fname,labels,mids", *rows[18:])
    return "split", None, ["Bark", "Guitar", "Music"]


def common_voice(at):
    sounds(at / "en/clips", *(f"common_voice_en_{n}.mp3" for n in range(25)))
    rows = (
        f'c{who}\tcommon_voice_en_{n}.mp3\t"Oh\t2\t0\t{("male", "female")[kind]}'
        for n, (who, kind, _) in enumerate(ILLNESS)
    )
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tgender"
    lines(at / "en/validated.tsv", header, *rows, "c9\tcommon_voice_en_24.mp3\tNo.\t2\t0\t")
    return "kfold", 6, ["female", "male"]


def circor(at):
    for who, _, take in ILLNESS:
        name = f"training_data/5078{who}_{('AV', 'PV', 'MV_1', 'MV_2')[take - 1]}"
        sounds(at, f"{name}.wav")
        lines(at / f"{name}.tsv", "0\t0.1\t1", "0.1\t0.2\t2")
    rows = (f"5078{who},AV+PV+MV+MV,Child,{('Absent', 'Present')[who % 2]},nan" for who in range(1, 7))
    lines(at / "training_data.csv", "Patient ID,Recording locations:,Age,Murmur,Additional ID", *rows)
    return "loso", 6, ["Absent", "Present"]


def icbhi(at):
    for who, _, take in ILLNESS:
        name = f"ICBHI_final_database/10{who}_1b{take}_Al_sc_Meditron"
        sounds(at, f"{name}.wav")
        lines(at / f"{name}.txt", "0.036\t0.179\t0\t1")
    lines(at / "ICBHI_Challenge_diagnosis.txt", *(f"10{who}\t{('COPD', 'Healthy')[who % 2]}" for who in range(1, 7)))
    return "loso", 6, ["COPD", "Healthy"]


def physionet_2016(at):
    sounds(at / "training-a", *(f"a{n:04}.wav" for n in range(1, 25)))
    lines(at / "training-a/REFERENCE.csv", *(f"a{n:04},{(-1) ** n}" for n in range(1, 25)))
    return "kfold", None, ["1", "-1"]


def tut_acoustic_scenes(at):
    rows = [
        (f"audio/a00{who}_{take}0_{take + 1}0.wav", ("bus", "park")[kind], f"a00{who}") for who, kind, take in ILLNESS
    ]
    lines(sounds(at / "TUT", *(row[0] for row in rows)) / "meta.txt", *map("\t".join, rows))
    return "kfold", 6, ["bus", "park"]


def coughvid(at):
    names = [f"{n:08x}-6e43-4b1f-{n % 3:04x}-{n:012x}" for n in range(30)]
    rows = (f"{n},{name},0.{n + 10},{('healthy', 'COVID-19')[n % 2] * (n < 24)}" for n, name in enumerate(names))
    folder = sounds(at / "coughvid", *(f"{name}.webm" for name in names))
    lines(folder / "metadata_compiled.csv", ",uuid,cough_detected,status", *rows)
    return "kfold", None, ["COVID-19", "healthy"]


def birdclef(at):
    rows = [(("barswa", "comsan")[kind], who, f"XC{who}{kind}{take}.ogg") for who, kind, take in TAKES]
    sounds(at / "birdclef/train_audio", *(f"{bird}/{name}" for bird, _, name in rows))
    table = (f"{bird},[],Recordist {who},{who / 2},{bird}/{name}" for bird, who, name in rows)
    lines(at / "birdclef/train_metadata.csv", "primary_label,secondary_labels,author,rating,filename", *table)
    return "kfold", 6, ["barswa", "comsan"]


def asvspoof_2019(at):
    for side, table, people in (("train", "train.trn", (1, 2, 3, 4)), ("eval", "eval.trl", (5, 6))):
        own = [(who, f"LA_{side[0].upper()}_{who}{kind}{take}", kind) for who, kind, take in TAKES if who in people]
        sounds(at / f"ASVspoof2019_LA_{side}/flac", *(f"{name}.flac" for _, name, _ in own))
        rows = (f"LA_00{who} {name} - {('- bonafide', 'A01 spoof')[kind]}" for who, name, kind in own)
        lines(at / f"ASVspoof2019_LA_cm_protocols/ASVspoof2019.LA.cm.{table}.txt", *rows)
    return "split", 6, ["bonafide", "spoof"]


def hugging_face(at):
    features = {"audio": {"_type": "Audio"}, "label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    (at / "dataset/data").mkdir(parents=True)
    for shard, people in (
        ("train-00000-of-00002", (1, 2)),
        ("train-00001-of-00002", (3, 4)),
        ("test-00000-of-00001", (5, 6)),
    ):
        rows = [
            {
                "audio": {"bytes": wav_bytes(noise([who, kind, take]), 8000), "path": None},
                "label": kind,
                "speaker_id": who,
            }
            for who, kind, take in TAKES
            if who in people
        ]
        table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
        pq.write_table(table, at / f"dataset/data/{shard}.parquet")
    return "split", 6, ["cat", "dog"]


def kaldi(at):
    for side, people in (("train", (1, 2, 3, 4)), ("test", (5, 6))):
        own = [(f"s{who}-{kind}{take}", who, kind, 2 * kind + take) for who, kind, take in TAKES if who in people]
        sounds(at, *(f"downloads/r{who}.wav" for who in people), seconds=2)
        lines(at / f"data/{side}/wav.scp", *(f"r{who} downloads/r{who}.wav" for who in people))
        lines(
            at / f"data/{side}/segments", *(f"{key} r{who} {n * 0.4:.1f} {n * 0.4 + 0.3:.1f}" for key, who, _, n in own)
        )
        lines(at / f"data/{side}/utt2spk", *(f"{key} s{who}" for key, who, _, _ in own))
        lines(at / f"data/{side}/utt2emotion", *(f"{key} {('ang', 'neu')[kind]}" for key, _, kind, _ in own))
    return "split", 6, ["ang", "neu"]


def test_the_manual_has_a_dozen():
    assert len(COMMANDS) >= 12


@pytest.mark.parametrize("name", COMMANDS)
def test_layout(name, tmp_path, monkeypatch, capfd, workspace):
    monkeypatch.chdir(write(tmp_path / "corpus/README", "").parent)
    protocol, subjects, classes = globals()[re.sub(r"\W+", "_", name.lower())](tmp_path / "corpus")
    quick = f"--model linear --encoder mfcc --seeds 1 --local --json --workspace {workspace.root}"
    with pytest.raises(SystemExit) as ended:
        main(["evaluate", *shlex.split(f"{COMMANDS[name]} {quick}")])
    printed = capfd.readouterr()
    assert ended.value.code == 0, printed.err
    run = json.loads(printed.out)
    assert (run["experiment"]["protocol"]["name"], run["task"]["classes"]) == (protocol, classes)
    assert (run["data"]["recordings"], run["data"]["subjects"]) == (24, subjects)
    if subjects:
        assert pd.read_parquet(run["folds"]).groupby(["fold", "subject"])["side"].nunique().max() == 1
