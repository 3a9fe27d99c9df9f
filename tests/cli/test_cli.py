import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, command, flags


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *command("--help")[1:]], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sweep" in done.stdout and not imported & {"numpy", "torch", "ray", "pandas", "pydantic", "mlflow"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "gone.csv"], "gone.csv does not exist"),
        (["evaluate", "{table}", "--label", "lable"], "Did you mean 'label'"),
        (["sweep", "{table}", "--set", "model.widht=4"], "Did you mean 'width'"),
        (["evaluate", "{table}", "--protocol", "split"], "needs a split column"),
        (["evaluate", "{table}", "--local", "--workers", "2"], "neither --address nor --workers"),
        (["predict", ".", "{table}"], "is not a saved model"),
    ],
)
def test_a_mistake_is_one_message_and_exit_code_2(voices, tmp_path, arguments, message):
    typed = command(*(argument.format(table=voices) for argument in arguments), "--json")
    done = subprocess.run(typed, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.cluster
def test_a_job_with_no_input_runs_the_demo_quietly(tmp_path):
    typed = [sys.executable, ROOT / "jobs" / "sweep_memory.py", "--trials", "2", "--seeds", "1", "--json"]
    done = subprocess.run(typed, capture_output=True, text=True, cwd=tmp_path)
    result = json.loads(done.stdout)
    assert result["predictions"].startswith(str(tmp_path / "auricle-workspace"))
    assert {"mean", "low", "high"} <= set(result["metrics"]["balanced_accuracy"])
    assert "generated demo data" in done.stderr
    assert all(
        line.startswith(("Running", "Features", "Trials", "Finalists", "Winner")) for line in done.stderr.splitlines()
    ), done.stderr


NO_RAY = """
import shlex, sys
from auricle.cli import main

for line in sys.stdin:
    try:
        main(shlex.split(line))
    except SystemExit as end:
        assert end.code == 0, line
print("Ray:", [name for name in sys.modules if name.partition(".")[0] == "ray"])
"""


def test_every_command_works_locally_and_imports_no_ray(voices, tmp_path):
    shared = f"{voices} --model memory --encoder mfcc --protocol kfold --seeds 1 --set training.epochs=2 --local"
    lines = [f"{name} {shared}" for name in ("check", "extract", "evaluate", "sweep --trials 3", "train")]
    lines += [f"evaluate {shared} --name streamed --set compute.stream=true", "compare memory-evaluate memory-sweep"]
    lines += ["report memory-sweep", "workspace show", "workspace free fits --yes"]
    # The decoder's process inherits the path, on which this comes first.
    (tmp_path / "ray.py").write_text("raise SystemError('Ray was imported')")
    options = {"capture_output": True, "text": True, "cwd": tmp_path}
    done = subprocess.run([sys.executable, "-c", NO_RAY], input="\n".join(lines), **options)
    assert done.returncode == 0 and done.stdout.endswith("Ray: []\n"), done.stderr
    (model,) = tmp_path.glob("*/models/*")
    done = subprocess.run([sys.executable, "-c", NO_RAY], input=f"predict {model} {Path(voices).parent}", **options)
    assert done.stdout.count(".wav") == 36 and done.stdout.endswith("Ray: []\n"), done.stderr


@pytest.mark.parametrize(("typed", "code"), [("p tuple(audio.values.shape[::2])\ncontinue\n", 0), ("quit\n", 1)])
def test_a_local_run_stops_at_a_breakpoint_in_a_model(vectors, small, tmp_path, typed, code):
    source = (ROOT / "docs" / "plugin.py").read_text()
    stop = "        if not SEEN:\n            SEEN.append(1)\n            breakpoint()\n        return self.classifier("
    (tmp_path / "plugin.py").write_text(source.replace("        return self.classifier(", stop) + "SEEN = []\n")
    options = flags(small | {"model": "gated", "plugin": tmp_path / "plugin.py"})
    done = subprocess.run(command("evaluate", vectors, *options), input=typed, capture_output=True, text=True)
    assert done.returncode == code and "(Pdb)" in done.stderr and "forward()" in done.stderr
    assert ("(12, 6)" in done.stderr) == (code == 0) and "fits failed" not in done.stderr
