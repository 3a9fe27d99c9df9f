"""What a release stored must open in every later one. A format's example in stored/ is never regenerated."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import auricle
from auricle import UserError
from auricle.features.store import FeatureStore, read_values
from auricle.storage.contents import KINDS, entries
from auricle.storage.records import Records
from auricle.storage.workspace import Workspace
from auricle.training.spec import FitResult
from support import ROOT, tracked


@pytest.fixture(params=["format1", "format2", "format3"])
def stored(request, tmp_path, monkeypatch):
    """Twelve generated embeddings, with the workspace that `evaluate`, `sweep` and `train` left."""
    shutil.unpack_archive(ROOT / "tests" / "stored" / f"{request.param}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_runs_open_with_their_scores_and_predictions(stored):
    for command in ("evaluate", "sweep"):
        run = auricle.open_run(stored[command]["run"])
        written = json.loads(Path("auricle-workspace/runs", run.name, "run.json").read_text())
        assert run["metrics"] == written["metrics"]
        assert run.metrics["roc_auc"].mean == pytest.approx(stored[command]["roc_auc"])
        pd.testing.assert_frame_equal(run.predictions, pd.read_parquet(run["predictions"]))
        assert "torch 2." in run.methods
    assert len(run.trials) == len(written["search"]["trials"])
    names = [one["run"] for one in stored.values()]
    assert auricle.compare(names[:2]).comparisons.shape[0] == 1
    assert "Search history" in Path(auricle.report(names).html).read_text()
    assert len(tracked(Path("auricle-workspace").resolve(), sweep=run.name)) == len(run.trials)


def test_runs_say_how_they_were_scored_and_keep_every_table(stored):
    run, swept = (auricle.open_run(stored[command]["run"]) for command in ("evaluate", "sweep"))
    is_earlier = "level" not in run.experiment
    assert (
        ("intervals can be too narrow" in " ".join(run.notes)) == ("bootstrap resamples" in run.methods) == is_earlier
    )
    assert len(run.recordings) and len(run.chunks) and len(run.folds)
    assert swept["corrected_levels"][swept.level] == swept["metrics"]
    if not is_earlier:
        assert len(run.subjects) and run.subgroups["sex"] and 0 < run.permutation.p_value <= 1
        assert run.plot("calibration").get_suptitle() == "By subject"


def test_models_open(stored):
    (model,), reported = Path().glob("*/models/*"), auricle.open_run(stored["train"]["run"]).predictions
    found = auricle.predict(model, reported).predictions
    served = mlflow.pyfunc.load_model(str(model)).predict(list(reported["file"]))
    for scores in (found, served):
        assert list(scores["score_b"]) == pytest.approx(list(reported["score_b"]), abs=1e-5)


def test_features_and_fit_records_open_whole(stored):
    workspace = Workspace.open()
    (folder,) = entries(workspace, "features")
    index, files = (
        FeatureStore(workspace, folder).index(),
        pd.read_parquet(workspace.path(folder)).set_index("clip")["file"],
    )
    assert len(index) == 12
    for clip, shard, row in index[["clip", "shard", "row"]].to_numpy():
        np.testing.assert_allclose(read_values(workspace, shard)[row][0], np.load(files[clip]), 1e-6)
    for folder in entries(workspace, "fits"):
        written = pd.read_parquet(workspace.path(folder)).set_index("key")
        results = list(map(FitResult.from_row, Records(workspace, folder).read(set(written.index))))
        assert len(results) == len(written) > 0
        assert all(np.array_equal(result.scores.ravel(), written["scores"][result.key]) for result in results)


def test_new_work_leaves_stored_work_as_it_was(stored):
    """What other code made is not reused, and what it stored is neither changed nor lost."""
    before = {path: path.read_bytes() for path in Path("auricle-workspace").rglob("*") if path.is_file()}
    result = auricle.evaluate("experiment.yaml", local=True)
    if not auricle.open_run(stored["evaluate"]["run"]).provenance["fits"]:  # format 1 doesn't say what made it
        assert result.fits.reused == 0
    assert all(path.read_bytes() == content for path, content in before.items())
    auricle.workspace.free(list(KINDS))
    assert sorted(path.name for path in Path("auricle-workspace").rglob("*") if path.is_file()) == [
        ".gitignore",
        "workspace.json",
    ]


def test_a_newer_format_is_refused_by_name(stored):
    Path("auricle-workspace/workspace.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match=r"format 2.*Upgrade"):
        auricle.extract("experiment.yaml")
