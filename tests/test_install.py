"""Both ways to install, each in a new environment, run a sweep outside the checkout."""

import json
import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_auricle_is_whole(tmp_path, way):
    def run(*typed):
        done = subprocess.run(list(map(str, typed)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    uv = [sys.executable, "-m", "uv"]
    run(*uv, "venv", "--python", sys.executable, "env")
    if way == "wheel":
        run(*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    source = next(tmp_path.glob("*.whl")) if way == "wheel" else f"git+{ROOT.as_uri()}"
    run(*uv, "pip", "install", "--python", "env", source)
    auricle = tmp_path / "env" / "bin" / "auricle"
    result = json.loads(
        run(
            auricle,
            "sweep",
            "demo",
            "--model",
            "memory",
            "--preset",
            "paper",
            "--set",
            "chunks.short=keep",
            "--trials",
            2,
            "--seeds",
            1,
            "--json",
        )
    )
    assert result["experiment"]["training"]["schedule"] == "constant" and len(result["search"]["trials"]) == 2
    assert "report.html" in run(auricle, "report", result["run"])
