"""Each paper's tables, on a few generated recordings laid out like its corpus, with random encoder weights."""

import re
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import auricle
from auricle.cli.terminal import print_result
from auricle.corpus import demo
from auricle.corpus.corpus import DataSettings
from auricle.corpus.loading import load_corpus
from auricle.corpus.recipes import audioset, delta
from auricle.experiment.files import PAPERS
from auricle.settings import read_yaml
from corpora import lines, sounds
from support import encode_sound, shared, tiny_ast, tone

EVENTS = [name.capitalize() for members in delta.HIERARCHY.values() for name in members]


def write_delta(folder, count, sound=True, first_cell="Recording"):
    rng, book = np.random.default_rng(0), openpyxl.Workbook()
    book.active.append([first_cell, *EVENTS, "Sources", "Listeners", "annoyance"])
    (folder / "mp3").mkdir()
    for number in range(count):
        book.active.append([f"{number}.mp3", *rng.integers(2, size=24).tolist(), 3, 5, rng.uniform(1, 10)])
        path = folder / "mp3" / f"{number}.mp3"
        encode_sound(path, tone(1.2, hertz=200 + 50 * number), 16_000, "libmp3lame") if sound else path.touch()
    book.save(folder / "DeLTA-collapsed-majority_2022-08-09.xlsx")
    return folder


def write_audioset(folder):
    ids, clips = list(audioset.CLASSES)[:2], demo.clips(14)
    for table, numbers in zip(audioset.SPLIT_FILES, (range(10), range(10, 14))):
        lines = [
            "# Segments csv",
            "# YTID, start_seconds, end_seconds, positive_labels",
            'notfetched_, 0, 10, "/m/09x0r"',
        ]
        for number, (content, _) in zip(numbers, clips):
            (folder / f"-clip{number:06}.mp4").write_bytes(content)
            lines.append(f'-clip{number:06}, 30.000, 40.000, "{ids[number % 2]},/m/09x0r"')
        (folder / table).write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def miniatures(tmp_path_factory, corpora):
    return {
        "hetero": write_audioset(tmp_path_factory.mktemp("audioset")),
        "hgrl": write_delta(tmp_path_factory.mktemp("delta"), 14),
        "memory": demo.write_corpus(demo.voices(6, 1), corpora, "patients"),
        "ast": tiny_ast(tmp_path_factory.mktemp("ast")),
    }


def shrunk(table, ast, folder):
    """The shipped file with its own encoders, made small."""
    import yaml

    content = read_yaml(PAPERS / f"{table}.yaml")
    for variant in content["variants"]:
        changes = variant.setdefault("set", {})
        if variant["name"] == "AST":
            changes["inputs.audio"]["weights"] = str(ast)
        elif table.startswith("hetero"):
            changes |= {"model.width": 8, "inputs.audio.hop": 1, "inputs.video": {"size": 32, "hop": 1}}
        elif table.startswith("hgrl") and not re.match("DNN|CNN", variant["name"]):
            changes |= {"inputs.audio.channels": 1} | ({} if "PANNs" in variant["name"] else {"model.embedding": 8})
    (folder / "table.yaml").write_text(yaml.safe_dump(content | {"chunks": {"short": "keep"}}, sort_keys=False))
    return folder / "table.yaml"


@pytest.mark.parametrize(
    ("table", "rows", "columns"),
    [
        ("hetero_table1", 7, ["mAP", "ROC-AUC", "Params"]),
        ("hetero_table2", 7, ["mAP"]),
        ("hgrl_table1", 3, ["Acc.", "F-score", "AUC", "MSE", "MAE", "All-absent acc."]),
        ("hgrl_table2", 6, ["24 fAE acc.", "7 cAE acc.", "MSE", "MAE", "R2", "All-absent acc."]),
        ("hgrl_table3", 8, ["F-score", "Acc.", "MSE", "MAE", "R2", "All-absent acc."]),
        ("memory_table1", 10, ["LOSO-1", "LOSO-2", "LOSGO"]),
        ("memory_table2", 10, ["clear Acc.", "rough Acc."]),
    ],
)
def test_table(table, rows, columns, miniatures, workspace, tmp_path, capsys):
    options = {"seeds": 1, "weights": "random", "set": {"training.epochs": 1}, "workspace": workspace.root}
    options["local"] = True
    result = auricle.evaluate(
        shrunk(table, miniatures["ast"], tmp_path), data=miniatures[table.partition("_")[0]], **options
    )
    assert (len(result["rows"]), result["columns"]) == (rows, columns)
    assert all(cell["mean"] is not None for cell in result["rows"][-1]["cells"].values())
    assert list(result.variants) == list(result.table.index) and list(result.table) == columns
    print_result(result)
    printed = capsys.readouterr().out
    assert all(name in printed for name in [*columns, *(row["name"] for row in result["rows"]), "random weights"])
    assert ("uses the test label" in printed) == table.startswith("memory")


def test_deltas_split_has_the_papers_sizes(tmp_path):
    corpus = load_corpus(DataSettings(path=str(write_delta(tmp_path, 2890, sound=False)), recipe="delta"))
    assert [(corpus.splits == side).sum() for side in ("train", "validation", "test")] == [2200, 245, 445]
    assert (len(corpus.task.classes), len(corpus.task.coarse), corpus.task.rating) == (24, 7, True)


def test_recipes_and_folders_on_s3(tmp_path, monkeypatch, request):
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    request.addfinalizer(server.stop)
    settings = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test")
    settings |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    for name, value in (settings | {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    for name in ("delta", "audioset"):
        (tmp_path / name).mkdir()
    write_delta(tmp_path / "delta", 20, first_cell=None)
    write_audioset(tmp_path / "audioset")
    sounds(tmp_path / "voices", *(f"{kind}/s{who}_{kind}.wav" for kind in "ab" for who in range(3)))
    lines(tmp_path / "voices/people.csv", "subject,age", "s0,30", "s1,40", "s2,50")
    client = boto3.client("s3")
    client.create_bucket(Bucket="corpora")
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        client.put_object(Bucket="corpora", Key=str(path.relative_to(tmp_path)), Body=path.read_bytes())

    def tables(root):
        voices = {"pattern": "{subject}_{}", "join": f"{root}/voices/people.csv", "skip_duplicates": True}
        found = [auricle.table(f"{root}/{name}", set={"data.recipe": name}) for name in ("delta", "audioset")]
        return [
            one.table.replace(str(root), "", regex=True) for one in (*found, auricle.table(f"{root}/voices", **voices))
        ]

    for here, there, count in zip(tables(tmp_path), tables("s3://corpora"), (20, 14, 6)):
        assert len(here) == count and here.equals(there)


def test_audiosets_33_classes():
    assert list(audioset.CLASSES.values()) == (shared("tables") / "audioset_33_classes.txt").read_text().splitlines()
