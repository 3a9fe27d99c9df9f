import csv
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import auricle
from auricle.cli.terminal import print_result
from support import tracked

LABELS = ["<b>", "=1+1", "50%_&", "$\\input{x}[/red]咳"]


@pytest.fixture(scope="module")
def made(voices, clips, soundscapes, quick, tmp_path_factory):
    """A report on one run of each model. The first has awkward labels and subjects."""
    table, folder = pd.read_csv(voices), tmp_path_factory.mktemp("report")
    table["label"] = [LABELS[row // 3 % 4] for row in table.index]
    table["subject"] = "<img src=x onerror=alert(1)>" + table["subject"]
    table.to_csv(folder / "labels.csv", index=False)
    small = {"model.width": 16, "model.layers": 1, "training.epochs": 2}
    results = [
        auricle.evaluate(
            folder / "labels.csv", model="memory", seeds=2, set={"data.root": str(Path(voices).parent)}, **quick
        ),
        auricle.sweep(clips, trials=4, seeds=1, set=small, **quick),
        auricle.evaluate(soundscapes, model="hgrl", rating="rating", seeds=1, set={"training.epochs": 2}, **quick),
    ]
    return results, auricle.report([result["run"] for result in results], workspace=quick["workspace"])


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def test_the_page_in_a_browser(made):
    results, files = made
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=[*flags, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(files["html"]).as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")
        assert set(page.evaluate("[...document.querySelectorAll('figure')].map(f => f.dataset.name)")) == {
            *("confusion", "roc_and_precision_recall", "subjects", "training", "rating", "correlations"),
            *("search_history", "importance", "span_by_dilation", "time", "slots"),
        }
        scores = page.inner_text("#scores")
        assert all(label in scores for label in LABELS) and page.locator("b, script, img:not(figure img)").count() == 0
        assert f"{results[0]['metrics']['balanced_accuracy']['mean']:.3f}" in scores
        assert (
            "leave-one-subject-out cross-validation (12 folds) and 2 seeds"
            in page.locator(".methods").first.inner_text()
        )
        browser.close()


def test_the_latex_compiles_with_labels_as_text(made, tmp_path):
    source = (
        r"\documentclass{article}\usepackage[paperwidth=40cm]{geometry}\begin{document}\input{scores}\end{document}"
    )
    shutil.copy(made[1]["latex"], tmp_path)
    (tmp_path / "paper.tex").write_text(source)
    done = subprocess.run(
        [program("pdflatex"), "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout
    assert r"50\%\_\& recall" in (tmp_path / "scores.tex").read_text()


def test_the_csv_holds_no_formula(made):
    with open(made[1]["csv"], encoding="utf-8-sig") as file:
        measures = [row["measure"] for row in csv.DictReader(file)]
    assert {"'=1+1 recall", "<b> recall"} <= set(measures)


def test_the_terminal_shows_labels_as_typed(made, capsys):
    for result in made[0]:
        print_result(result)
    printed = capsys.readouterr().out
    assert all(label in printed for label in LABELS) and "Best of 4 trials" in printed


def test_mlflow_gets_the_same_figures(made, workspace):
    (run,) = tracked(workspace, run=made[0][0]["run"])
    assert (Path(run.info.artifact_uri.removeprefix("file://")) / "figures" / "confusion.png").stat().st_size > 5000
    assert sum(key.startswith("recall/") for key in run.data.metrics) == len(LABELS)
