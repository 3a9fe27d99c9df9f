import json
import os
import subprocess
import sys

import pytest

from support import ROOT

ABSENT = "ray mlflow av soxr ftfy optuna librosa torchaudio torchvision timm matplotlib openpyxl praatio".split()


@pytest.mark.cluster
def test_the_gpu_benchmark_runs_from_a_checkout_with_few_packages(tmp_path):
    # Every process that it starts reads this file too.
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))")
    paths = [str(tmp_path), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks" / "gpu.py", "--quick", "--json"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)
    assert [row["name"].partition(",")[0] for row in rows if row.get("same")] == [
        *("memory", "hetero", "hgrl"),
        *("Whisper", "wav2vec 2.0"),
    ]
    assert len(rows) == 8 and all(row["ratio"] > 0 for row in rows)
