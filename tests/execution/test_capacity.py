"""What a machine or a cluster has room for, and what a run says when it has none."""

import os
import subprocess
import sys

import pytest

import auricle
from auricle import limits
from auricle.execution import cluster
from auricle.execution.capacity import Autoscaler, Capacity, Node, Request
from auricle.execution.executor import Compute
from clusters import head, kill, node, notes, traced
from support import command, flags, scores, wait_until

GPU_SHARE = Request(1, 0.25)


def autoscaler(most=None, **kinds):
    types = {"head": {"resources": {"CPU": 64}}} | kinds
    return Autoscaler.configured(
        {"head_node_type": "head", "available_node_types": types} | ({"max_workers": most} if most else {})
    )


def test_a_worker_needs_its_cpus_and_its_share_of_one_card_on_one_node():
    apart = Capacity(Node(0, 1), [Node(8, 0)], None)
    assert apart.slots(GPU_SHARE) == 0 and "no node has one beside 1 CPU" in apart.why_never(GPU_SHARE, 1)
    assert Capacity(Node(3, 0), [Node(3, 0)], None).slots(Request(2)) == 2
    assert Node(16, 2).slots(Request(1, 0.4)) == 4


def test_the_autoscalers_limits_count_by_kind_and_in_all():
    plain, gpu = {"resources": {"CPU": 16}}, {"resources": {"CPU": 8, "GPU": 1}, "max_workers": 2}
    empty = Capacity(Node(0, 0), [], autoscaler(3, plain=plain, gpu=gpu))
    assert (empty.present(Request(1)), empty.slots(Request(1)), empty.slots(GPU_SHARE)) == (0, 48, 8)
    assert empty.why_never(Request(1, 1), 2) is None and "room for 2 at its largest" in empty.why_never(
        Request(1, 1), 3
    )
    assert "may add, has more than 16" in empty.why_never(Request(32), 1)
    assert Capacity(Node(0, 0), [], autoscaler(plain=plain)).slots(Request(1)) == 32
    assert Capacity(Node(0, 0), [], autoscaler(gpu=gpu | {"max_workers": 0})).why_never(GPU_SHARE, 1)
    assert Capacity(Node(0, 0), [], Autoscaler()).why_never(Request(4096), 1) is None


def test_a_run_takes_up_a_gpu_that_joins_and_does_not_let_go_of_it(monkeypatch):
    workers = [Node(8, 0)]
    monkeypatch.setattr(cluster, "look", lambda autoscaler: Capacity(Node(0, 0), list(workers), autoscaler))
    monkeypatch.setattr(cluster, "LOOK_EVERY_SECONDS", -1)
    connected = cluster.Cluster(Compute(), None)
    assert connected.request(share_gpu=True) == Request(1)
    workers.append(Node(8, 1))
    assert connected.request(share_gpu=True) == GPU_SHARE
    assert cluster.Cluster(Compute(gpus=0), None).request() == Request(1)
    workers.pop()
    assert connected.request(share_gpu=True) == GPU_SHARE


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/user/job",
            {"user/cpu.max": "150000 100000", "user/job/cpu.max": "max 100000", "user/job/memory.max": "1000000"},
        ),
        (
            "4:memory:/docker/1\n1:cpu,cpuacct:/job",
            {
                **{"cpu/job/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_quota_us": "-1"},
                **{"cpu/job/cpu.cfs_period_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
                "memory/memory.limit_in_bytes": "1000000",
            },
        ),
    ],
)
def test_limits_come_from_any_cgroup_above_the_process(monkeypatch, tmp_path, groups, files):
    for name, content in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "GROUPS", tmp_path)
    assert (limits.cores(), limits.memory()) == (1, 1_000_000)


@pytest.mark.cluster
def test_a_private_ray_keeps_to_the_cores_that_it_may_use(vectors, small):
    typed = command("evaluate", vectors, *flags(small | {"local": False, "workers": 2}))
    done = subprocess.run(["taskset", "-c", str(min(os.sched_getaffinity(0))), *typed], capture_output=True, text=True)
    assert done.returncode == 2 and "has room for 1." in done.stderr


@pytest.mark.parametrize("address", ["http://127.0.0.1:8265", "ray://127.0.0.1:10001"])
def test_an_address_for_outsiders_says_how_to_submit(vectors, small, address):
    typed = command("extract", vectors, *flags(small | {"local": False}))
    done = subprocess.run(typed, capture_output=True, text=True, env=os.environ | {"RAY_ADDRESS": address})
    assert done.returncode == 2 and f"{address}, from" in done.stderr and "ray job submit" in done.stderr


@pytest.mark.cluster
def test_a_run_waits_for_a_first_node_and_gives_up_when_its_last_is_gone(cleanup, voices, tmp_path):
    address, _ = head(cleanup, "--num-cpus=0")
    options = [voices, *traced(tmp_path), "--address", address, "--workspace", tmp_path / "w", "--seeds", 20]
    typed = command("evaluate", *options, "--set", "compute.wait=12")
    run = subprocess.Popen(typed, stderr=subprocess.PIPE, text=True)
    cleanup.callback(kill, run)
    assert any("Waiting for a node to join" in line for line in iter(run.stderr.readline, ""))
    only = node(cleanup, address)
    wait_until(lambda: any(kind == "fit" for kind, _, _ in notes(tmp_path)) or run.poll() is not None)
    kill(only)
    said = run.communicate(timeout=120)[1]
    assert run.returncode == 1 and "still has no room for a worker with 1 CPU; it has no autoscaler" in said, said


CARDS = """
import os, time, ray
from auricle import cards
from auricle.execution import connection
from auricle.execution.capacity import Request
from auricle.execution.ray_cards import on_assigned_card, task_options

@ray.remote(max_calls=0)
def where():
    time.sleep(0.2)
    with on_assigned_card():
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], cards.current(), ray.get_gpu_ids()

@ray.remote(num_cpus=0, num_gpus=1)
class Holder:
    pass

def ask(gpus):
    return ray.get(where.options(**task_options(Request(1, gpus))).remote())

connection.start(ADDRESS)
first = ask(1)
holder = Holder.remote()
ray.get(holder.__ray_ready__.remote())
second = ask(1)
print(first[0] == second[0], first[1:], second[1:], ask(0)[2])
"""


@pytest.mark.cluster
def test_a_warm_worker_follows_the_card_that_ray_gives_it(cleanup, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    address, _ = head(cleanup, "--num-cpus=2", "--num-gpus=2")
    done = subprocess.run([sys.executable, "-c", f"ADDRESS = {address!r}\n{CARDS}"], capture_output=True, text=True)
    assert done.stdout == "True ('5,3', 0, ['5']) ('5,3', 1, ['3']) None\n", done.stderr


@pytest.mark.cluster
@pytest.mark.parametrize("stream", [None, True])
def test_features_that_a_worker_loads_or_streams_give_the_same_fits(vectors, small, tmp_path, monkeypatch, stream):
    here = auricle.evaluate(vectors, **small)
    monkeypatch.setattr("auricle.execution.ray_tasks.LOADED_BY_DRIVER_BYTES", 0)
    options = small | {"local": False, "set": small["set"] | {"compute.stream": stream}}
    assert auricle.evaluate(vectors, **options).fits.reused == 3
    on_ray = auricle.evaluate(vectors, **options | {"workspace": tmp_path / "other"})
    assert (scores(here) - scores(on_ray)).abs().max(axis=None) < 1e-5
