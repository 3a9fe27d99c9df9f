"""launchers/slurm.sbatch, with a stand-in for srun and on a real Slurm of two nodes."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from support import ROOT

SCRIPT = ROOT / "launchers" / "slurm.sbatch"
AWKWARD = ["two  words", "", "$HOME * 'a' \"b\"", "--set=x=[1, 2]"]

# It stores what the job sees in the file that is its first argument, and exits with 7.
PROBE = """
import json, os, subprocess, sys, time
from pathlib import Path
import psutil, ray

ray.init()
nodes = [[node["Resources"].get(kind, 0) for kind in ("CPU", "GPU", "object_store_memory")] for node in ray.nodes()]

@ray.remote
def home():
    import auricle
    return os.environ["HOME"]

token = os.environ["RAY_AUTH_TOKEN"]
check = ["ray", "health-check", "--address", os.environ["RAY_ADDRESS"]]
admitted = [not subprocess.run(check, env=os.environ | {"RAY_AUTH_TOKEN": one}).returncode for one in (token, "other")]
family = {one.pid for one in psutil.Process().parent().children(recursive=True)}
processes = [one.info for one in psutil.process_iter(["pid", "cmdline", "net_connections"]) if one.pid in family]
sockets = [one for process in processes for one in process["net_connections"] or ()]
found = {
    "arguments": sys.argv[2:],
    "nodes": nodes,
    "home": ray.get(home.remote()),
    "admitted": admitted,
    "token_shown": any(token in word for process in processes for word in process["cmdline"] or ()),
    "listening": [one.laddr for one in sockets if one.status == "LISTEN"],
    "processes": [process["pid"] for process in processes],
}
Path(sys.argv[1]).write_text(json.dumps(found))
while not all(map(os.path.exists, os.environ.get("WAIT_FOR", "").split())):
    time.sleep(0.2)
sys.exit(7)
"""


@pytest.fixture
def environment(tmp_path):
    """Auricle's environment, activated, with a short folder of this test's for Ray's files."""
    (tmp_path / "probe.py").write_text(PROBE)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "RAY_TMPDIR": folder}


@pytest.fixture
def one_node(environment, tmp_path):
    """Runs the script in a pretend allocation, whose srun starts its command here."""
    (tmp_path / "srun").write_text('#!/usr/bin/env bash\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    job = {"SLURMD_NODENAME": "here", "SLURM_JOB_NODELIST": "here", "SLURM_JOB_NUM_NODES": "1"}
    job |= {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "1000", "PATH": f"{tmp_path}:{environment['PATH']}"}

    def run(*command, **changes):
        options = {"env": environment | job | changes, "cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run([SCRIPT, *command], timeout=300, **options)

    return run


@pytest.fixture
def slurm(environment, tmp_path):
    """Runs shell commands beside a real Slurm, and checks that their jobs leave no process and call no outsider."""
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged", "ip", "strace"))):
        pytest.skip("it needs root, Slurm, munge, ip and strace")
    idle = 'while [ "$(squeue --noheader)" ]; do sleep 1; done; ps -eo comm >processes'
    traced = ["strace", "-f", "-qq", "--seccomp-bpf", "-yy", "-e", "trace=connect", "-e", "signal=none", "-o", "trace"]
    apart = ["unshare", "-n", "-m", "-p", "-f", "--kill-child", "--mount-proc"]
    cluster = Path(__file__).with_name("slurm_cluster.sh")

    def run(commands, *arguments):
        typed = [*traced, *apart, cluster, "bash", "-c", f"{commands}\n{idle}", SCRIPT, *arguments]
        done = subprocess.run(typed, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
        assert not re.search("ray|gcs_server|python", (tmp_path / "processes").read_text())
        called = set(re.findall(r'connect\(\d+<TCP.*?"(?:::ffff:)?([^"]+)"', (tmp_path / "trace").read_text()))
        assert "10.9.0.1" in called and called <= {"10.9.0.1", "10.9.0.2", "10.9.0.254", "127.0.0.1", "::1"}
        return done.stdout

    return run


@pytest.mark.cluster
def test_one_node_is_private_keeps_to_its_share_and_leaves_nothing(one_node, environment, tmp_path):
    done = one_node("python", "probe.py", "found", *AWKWARD, RAY_ADDRESS="127.0.0.1:1")
    assert done.returncode == 7, done.stderr
    found = json.loads((tmp_path / "found").read_text())
    assert found["arguments"] == AWKWARD and found["nodes"] == [[1, 0, 300 * 2**20]]
    assert found["admitted"] == [True, False] and not found["token_shown"] and found["home"] == os.environ["HOME"]
    assert {address.removeprefix("::ffff:") for address, _ in found["listening"]} == {"127.0.0.1"}
    assert not {port for _, port in found["listening"]} & {6379, 8265, 10001, 10002, 44217, 44227, 52365}
    left = [process for process in psutil.process_iter() if process.pid in found["processes"]]
    assert [one for one in psutil.wait_procs(left, timeout=10)[1] if one.status() != psutil.STATUS_ZOMBIE] == []
    assert not list(Path(environment["RAY_TMPDIR"]).glob("auricle.*"))


@pytest.mark.parametrize(
    ("command", "changes", "code", "message"),
    [
        ([], {}, 2, "There is no command"),
        (["touch", "ran"], {"SLURMD_NODENAME": ""}, 2, "Submit the script with sbatch"),
        (["auricel", "sweep"], {}, 2, "auricel was not found"),
        (["touch", "ran"], {"RAY_TMPDIR": "missing"}, 1, "Ray did not start on here"),
        pytest.param(["touch", "ran"], {"SLURM_MEM_PER_CPU": "1"}, 1, "here: ValueError", marks=pytest.mark.cluster),
        (["touch", "ran"], {"AURICLE_START_SECONDS": "0.1"}, 1, "did not join in 0.1 s"),
    ],
)
def test_a_job_that_cannot_start_says_why(one_node, tmp_path, command, changes, code, message):
    done = one_node(*command, **changes)
    assert done.returncode == code and message in done.stderr, done.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_two_jobs_share_two_nodes(slurm, environment, tmp_path):
    commands = """
    export WAIT_FOR="first second"
    sbatch --wait -N2 -c1 --mem=1000 --gpus=3 "$0" python probe.py first "$@" &
    sbatch --wait -N2 -c2 --mem=2000 "$0" python probe.py second; echo "second ended with $?"
    wait $!; echo "first ended with $?"
    """
    output = slurm(commands, *AWKWARD)
    assert "first ended with 7" in output and "second ended with 7" in output
    first, second = (json.loads((tmp_path / name).read_text()) for name in ("first", "second"))
    assert sorted(first["nodes"]) == [[1, 1, 300 * 2**20], [1, 2, 300 * 2**20]]
    assert second["nodes"] == [[2, 0, 600 * 2**20]] * 2
    assert first["arguments"] == AWKWARD and first["admitted"] == [True, False]
    assert not list(Path(environment["RAY_TMPDIR"]).glob("auricle.*"))


@pytest.mark.slow
def test_a_requeued_sweep_continues_and_outlives_a_worker(slurm, tmp_path):
    commands = """
    job=$(sbatch --parsable -N2 -c1 --mem=3000 --output=log "$0" sh -c 'exec "$@" --json >result' sweep "$@")
    until [ "$(find work/fits -type f -name '[!.]*')" ] || [ -z "$(squeue --noheader)" ]; do sleep 0.2; done
    scontrol requeue "$job"
    until [ "$(grep -c 'Ray is up' log)" = 2 ] || [ -z "$(squeue --noheader)" ]; do
      scontrol update job="$job" StartTime=now; sleep 1
    done
    kill -KILL $(pgrep -f 'raylet/raylet .*--node_ip_address=10.9.0.[2]')
    echo "killed with $?"
    """
    options = ["--encoder", "mfcc", "--trials", "4", "--seeds", "1", "--workspace", "work"]
    assert "killed with 0" in slurm(commands, "python", ROOT / "jobs" / "sweep_memory.py", *options)
    fits = json.loads((tmp_path / "result").read_text())["fits"]
    assert 0 < fits["reused"] < fits["total"] and fits["failed"] == 0
    assert "node2: " in (tmp_path / "log").read_text()
