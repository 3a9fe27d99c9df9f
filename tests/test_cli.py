import json
import subprocess
import sys

import pytest
import yaml

from support import ROOT, command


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
        (["predict", ".", "{table}"], "is not a saved model"),
    ],
)
def test_a_mistake_is_one_message_and_exit_code_2(voices, tmp_path, arguments, message):
    typed = command(*(argument.format(table=voices) for argument in arguments), "--json")
    done = subprocess.run(typed, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr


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


def test_cluster_yaml_fits_rays_schema_and_is_closed():
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    validate_config(config)
    head = " ".join(config["head_start_ray_commands"])
    assert "--dashboard-host=127.0.0.1" in head and "RAY_AUTH_MODE=token" in head
    workers = config["available_node_types"]["gpu"]
    assert workers["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot" and workers["resources"]["GPU"]
