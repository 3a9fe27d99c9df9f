"""What a release stored must open in every later one. A format's example in stored/ is never regenerated."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import auricle
from auricle import UserError
from support import ROOT


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Twelve generated embeddings, with the workspace that `evaluate`, `sweep` and `train` left."""
    shutil.unpack_archive(ROOT / "tests" / "stored" / "format1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_features_fits_and_studies_are_reused(stored):
    shutil.rmtree(f"auricle-workspace/runs/{stored['evaluate']['run']}")  # so that it is scored from its records
    assert auricle.extract("experiment.yaml")["computed"] == 0
    for command in ("evaluate", "sweep"):
        result = getattr(auricle, command)("experiment.yaml")
        assert result["fits"]["reused"] == result["fits"]["total"]
        assert (result["run"], result["metrics"]["roc_auc"]["mean"]) == (
            stored[command]["run"],
            pytest.approx(stored[command]["roc_auc"]),
        )


def test_runs_and_models_open(stored):
    assert auricle.compare([stored["evaluate"]["run"], stored["sweep"]["run"]])["units"] == 12
    (model,), (table,) = Path().glob("*/models/*"), Path().glob(f"*/runs/{stored['train']['run']}/predictions-*")
    reported = pd.read_parquet(table)
    found = auricle.predict(model, list(reported["file"]))["predictions"]
    assert [row["score_b"] for row in found] == pytest.approx(list(reported["score_b"]), abs=1e-5)


def test_a_newer_format_is_refused_by_name(stored):
    Path("auricle-workspace/workspace.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match=r"format 2.*Upgrade"):
        auricle.extract("experiment.yaml")
