"""Ray heads, nodes, jobs and a pretend cloud, all started on loopback."""

import contextlib
import json
import os
import subprocess
import sys

import psutil

from auricle.execution.private_ray import free_port, private_environment, start_head, stop_head

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
SMALL = ["--trials", "2", "--seeds", "2", "--set", "model.width=32", "--set", "training.epochs=3"]

# It notes the node and the GPU share of each process that builds it.
TRACED = """
import os, time, ray
from typing import ClassVar
from auricle import features, models
from auricle.features.catalog import Mfcc

def note(log, kind):
    context = ray.get_runtime_context()
    with open(log, "a") as file:
        print(kind, context.get_node_id(), context.get_assigned_resources().get("GPU", 0), file=file)

@models.register
class Traced(models.{base}):
    name = "traced"

    def build(self, widths, task):
        note(LOG, "fit")
        time.sleep(0.3)
        return super().build(widths, task)

@features.register
class TracedMfcc(Mfcc):
    name = "traced"
    uses_gpu: ClassVar[bool] = True

    def build(self):
        note(LOG, "encoder")
        return super().build()
"""


def traced(folder, base="Memory"):
    (folder / "traced.py").write_text(f"LOG = {str(folder / 'log')!r}\n{TRACED.format(base=base)}")
    (folder / "log").touch()
    return ["--plugin", str(folder / "traced.py"), "--model", "traced", "--encoder", "traced"]


def notes(folder):
    return [tuple(line.split()) for line in (folder / "log").read_text().splitlines()]


def kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def background(cleanup, typed, **options):
    process = subprocess.Popen(typed, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    cleanup.callback(kill, process)
    return process


def head(cleanup, *options):
    port = free_port()
    dashboard = start_head(port, free_port(), options)
    cleanup.callback(stop_head, port)
    return f"127.0.0.1:{port}", dashboard


# `ray start --address` refuses to add a node that listens on loopback only.
NODE = """
import sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams

ports = {"dashboard_agent_listen_port": 0, "min_worker_port": 0, "max_worker_port": 0}
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=1, **ports), head=False)
print("joined", flush=True)
time.sleep(600)
"""


def node(cleanup, address, prefix=()):
    typed = [*prefix, sys.executable, "-c", NODE, address]
    process = subprocess.Popen(typed, stdout=subprocess.PIPE, text=True, env=os.environ | private_environment())
    cleanup.callback(kill, process)
    assert "joined\n" in iter(process.stdout.readline, "")
    return process


def submit(dashboard, *arguments, flags=()):
    typed = [*RAY, "job", "submit", "--address", dashboard, *flags, "--", "python", *arguments, "--json"]
    return subprocess.Popen(typed, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def result_of(job):
    output = job.communicate(timeout=500)[0]
    assert job.returncode == 0, output
    return json.loads(next(line for line in output.splitlines() if line.startswith('{"run"'))), output


def pretend_cloud(cleanup, monkeypatch, folder, **resources):
    """A head with no CPUs, whose real autoscaler may start two workers as processes here."""
    port, config = free_port(), folder / "cloud.json"
    switches = dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True)
    worker = {"resources": {"CPU": 1, "object_store_memory": 300_000_000} | resources, "max_workers": 2}
    settings = {
        "cluster_name": "pretend",
        "max_workers": 2,
        "provider": {"type": "fake_multinode", "gcs_address": f"127.0.0.1:{port}", **switches},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": worker | {"node_config": {}, "min_workers": 0},
        },
        "idle_timeout_minutes": 5,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{name}_commands": [] for name in ("worker_setup", "worker_start_ray")},
    }
    config.write_text(json.dumps(settings))
    monkeypatch.setenv("RAY_FAKE_CLUSTER", "1")
    monkeypatch.setenv("RAY_enable_autoscaler_v2", "0")
    monkeypatch.setenv("AUTOSCALER_UPDATE_INTERVAL_S", "1")
    dashboard = start_head(port, free_port(), ("--num-cpus=0", f"--autoscaling-config={config}"))
    cleanup.callback(stop_head, port)
    return f"127.0.0.1:{port}", dashboard


def kill_node(address, node_id):
    """Among the processes that this one started."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.name() == "raylet" and {f"--node_id={node_id}", f"--gcs-address={address}"} <= set(
                process.cmdline()
            ):
                for member in [process, *process.children(recursive=True)]:
                    member.kill()
                return
    raise AssertionError(f"there is no node {node_id}")
