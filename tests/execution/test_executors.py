"""What every executor must do alike, and what Ray adds."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import auricle
from auricle import RunFailed, UserError
from support import ROOT, command, flags, run_json, scores, trained


@pytest.mark.parametrize(("model", "corpus"), [("memory", "voices"), ("hgrl", "soundscapes"), ("linear", "voices")])
@pytest.mark.cluster
def test_local_and_ray_give_the_same_predictions(request, tmp_path, model, corpus):
    table, options = request.getfixturevalue(corpus), {"model": model, "encoder": "mfcc", "seeds": 2}
    options["rating"] = "rating" if model == "hgrl" else None
    here, on_ray = (
        auricle.evaluate(table, local=local, workspace=tmp_path / str(local), **options) for local in (True, False)
    )
    assert trained(here) == trained(on_ray) == here.fits.total
    np.testing.assert_allclose(scores(here), scores(on_ray), atol=1e-5)


def test_a_local_run_leaves_the_users_process_as_it_was(voices, tmp_path):
    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.tensor(1e-40).item()

    before = state()
    auricle.evaluate(voices, model="memory", encoder="mfcc", seeds=1, local=True, workspace=tmp_path)
    assert state() == before


def test_a_fit_is_the_very_same_however_many_share_its_worker(vectors, small, tmp_path):
    options = small | {"set": {"training.epochs": 20, "protocol.folds": 3}}
    together = auricle.evaluate(vectors, **options)
    apart = auricle.evaluate(
        vectors, **options | {"workspace": tmp_path / "b", "set": options["set"] | {"compute.stack": 2}}
    )
    np.testing.assert_allclose(scores(together), scores(apart), atol=1e-5)


# Its fits meet `trouble` the first `times` times that a network is built.
TROUBLED = """
import errno, os, signal, torch
from auricle import features, models
from auricle.features.catalog import Precomputed

def trouble():
    {trouble}

def maybe_trouble(counter={counter!r}):
    with open(counter, "a") as file:
        file.write("x")
    if os.path.getsize(counter) <= {times}:
        trouble()

@models.register
class Troubled(models.Memory):
    name = "troubled"

    def build(self, widths, task):
        maybe_trouble()
        return super().build(widths, task)

@features.register
class TroubledEncoder(Precomputed):
    name = "troubled"

    def build(self):
        maybe_trouble()
        return super().build()
"""
FAILED_READ = "raise OSError(errno.EIO, 'Input/output error', 'w/fits/memory-1/a.parquet')"
FAILED_WRITE = """sync = os.fsync
    def once(descriptor):
        os.fsync = sync
        raise OSError(errno.ESTALE, 'Stale file handle')
    os.fsync = once"""
KILLED = "os.kill(os.getpid(), signal.SIGKILL)"


def troubled(folder, trouble, times=1):
    source = TROUBLED.format(trouble=trouble, times=times, counter=str(folder / "count"))
    (folder / "troubled.py").write_text(source)
    return {"model": "troubled", "plugin": [folder / "troubled.py"]}


@pytest.mark.parametrize(
    ("trouble", "local"),
    [(FAILED_READ, True), (FAILED_READ, False), (FAILED_WRITE, True), (FAILED_WRITE, False), (KILLED, False)],
    ids=["read, local", "read, ray", "write, local", "write, ray", "killed"],
)
def test_passing_trouble_fails_no_fit_and_no_trial(vectors, small, tmp_path, trouble, local):
    options = small | {"trials": 2, "space": ROOT / "search_spaces" / "training.yaml"}
    calm = auricle.sweep(vectors, **options)
    rough = auricle.sweep(vectors, **options | troubled(tmp_path, trouble) | {"local": local})
    assert rough["fits"]["failed"] == 0 and rough["search"]["trials"] == calm["search"]["trials"]


@pytest.mark.parametrize("local", [True, False])
def test_extraction_outlasts_a_passing_storage_error(vectors, small, tmp_path, local):
    options = small | troubled(tmp_path, FAILED_WRITE) | {"encoder": "troubled", "local": local}
    assert auricle.extract(vectors, **options)["recordings"] == 24


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.cluster
def test_a_lasting_storage_error_stops_a_sweep_with_its_own_cause(vectors, small, tmp_path, local):
    auricle.extract(vectors, **small)
    with pytest.raises(RunFailed, match="Input/output error") as failure:
        auricle.sweep(vectors, trials=2, **small | troubled(tmp_path, FAILED_READ, 999) | {"local": local})
    assert "out of memory" not in str(failure.value) and "trial" not in str(failure.value)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("torch.empty(1 << 60)", "3 of 3 fits failed.*out of memory"),
        ("raise ValueError('bad shape in fits/memory-1')", "(?s)3 of 3 fits failed.*in trouble.*ValueError: bad shape"),
    ],
)
def test_a_models_own_error_is_named_and_not_recorded(vectors, small, tmp_path, trouble, message):
    options = small | troubled(tmp_path, trouble)
    with pytest.raises(RunFailed, match=message):
        auricle.evaluate(vectors, **options)
    assert trained(auricle.evaluate(vectors, **options)) == 3


HUNGRY = """
import os, signal, torch
from auricle import models

@models.register
class Hungry(models.Memory):
    name = "hungry"
    always: bool = False

    def build(self, widths, task):
        def hook(module, inputs, output):
            if self.always or torch._C._functorch.is_batchedtensor(output):
                os.kill(os.getpid(), signal.SIGKILL)

        network = super().build(widths, task)
        network.register_forward_hook(hook)
        return network
"""


@pytest.mark.slow
def test_a_stack_that_always_kills_its_worker_is_halved(vectors, small, tmp_path):
    (tmp_path / "hungry.py").write_text(HUNGRY)
    options = small | {"model": "hungry", "plugin": [tmp_path / "hungry.py"], "local": False, "seeds": 2}
    assert auricle.evaluate(vectors, **options).fits.failed == 0
    with pytest.raises(RunFailed, match="out of memory, or its worker kept dying"):
        auricle.evaluate(vectors, **options | {"seeds": 1, "set": {"model.always": True, "protocol.folds": 2}})


def test_a_request_that_can_never_be_met_fails_at_once(vectors, small):
    for setting, message in [("workers", "can never start"), ("cpus", "no node has more")]:
        with pytest.raises(UserError, match=message):
            auricle.evaluate(vectors, **small | {"set": {f"compute.{setting}": 4096}, "local": False})


def test_code_that_cannot_travel_to_workers_is_named(vectors, small):
    lock = threading.Lock()

    def loss(outputs, targets):
        with lock:
            return (outputs - targets).square().mean()

    assert auricle.evaluate(vectors, loss=loss, **small).fits.total == 3
    with pytest.raises(UserError, match=r"can't be sent to Ray's workers.*lock.*--local"):
        auricle.evaluate(vectors, loss=loss, **small | {"local": False, "seeds": 2})


# `act` happens once, as soon as a checkpoint is stored. Each training step is counted in the file `steps`.
INTERRUPTING = """
import glob, os, signal, subprocess
from auricle import models

def saved():
    return glob.glob("w/checkpoints/*/*.safetensors", root_dir={folder!r})

def hook(module, inputs, output):
    if module.training:
        print(os.getpid(), file=open({folder!r} + "/steps", "a"), flush=True)
    if saved() and not os.path.exists({folder!r} + "/acted"):
        open({folder!r} + "/acted", "w").close()
        {act}

@models.register
class Interrupting(models.Memory):
    name = "interrupting"

    def build(self, widths, task):
        network = super().build(widths, task)
        network.register_forward_hook(hook)
        return network
"""


@pytest.fixture
def train(vectors, small, tmp_path):
    options = small | {"model": "interrupting", "plugin": tmp_path / "plugin.py", "set": {"training.epochs": 4}}
    return ["train", str(vectors), *flags(options)]


def test_a_killed_train_command_resumes_and_leaves_no_checkpoint(train, tmp_path):
    (tmp_path / "plugin.py").write_text(INTERRUPTING.format(folder=str(tmp_path), act=KILLED))
    assert subprocess.run(command(*train), capture_output=True).returncode == -9
    run_json(*train)
    steps = (tmp_path / "steps").read_text().split()
    assert steps.count(steps[-1]) == 3 and not any(tmp_path.glob("w/checkpoints/*"))  # an epoch is one step


def test_a_train_command_that_ends_leaves_an_equal_ones_checkpoint(train, tmp_path):
    """The first command waits after an epoch, while a second one runs to its end."""
    act = f"subprocess.run({command(*train)!r}, check=True); "
    act += f"print(len(saved()), file=open({str(tmp_path / 'left')!r}, 'w'), flush=True)"
    (tmp_path / "plugin.py").write_text(INTERRUPTING.format(folder=str(tmp_path), act=act))
    result = run_json(*train)
    assert (tmp_path / "left").read_text() == "1\n" and not any(tmp_path.glob("w/checkpoints/*"))
    assert list(map(str, tmp_path.glob("w/models/*"))) == [result["model"]]


IMPORTED_FIRST = """
import sys, time, psutil, ray, auricle
auricle.extract(sys.argv[1], encoder="precomputed", model="memory", workspace=sys.argv[2])
time.sleep(2)  # for the actors to end
children = {one.pid for one in psutil.Process().children(True)}
# process_iter passes over those that end meanwhile.
family = [one.info for one in psutil.process_iter(["net_connections", "cmdline"], []) if one.pid in children]
listening = [link for one in family for link in one["net_connections"] if link.status == "LISTEN"]
print({link.laddr.ip.removeprefix("::ffff:") for link in listening})
programs = " ".join(word for one in family for word in one["cmdline"][:3])
print([name for name in ("dashboard.py", "monitor.py", "gcs_server") if name in programs])
"""


@pytest.mark.cluster
def test_a_private_ray_keeps_to_loopback_and_starts_no_services(vectors, tmp_path):
    """Both rest on Ray's private API, so this fails when a new Ray changes it."""
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}
    typed = [sys.executable, "-c", IMPORTED_FIRST, vectors, tmp_path]
    done = subprocess.run(typed, capture_output=True, text=True, env=environment)
    assert done.stdout.splitlines() == ["{'127.0.0.1'}", "['gcs_server']"], done.stderr


def test_private_apis_are_used_in_one_module():
    pattern = r"\b(ray|torch|mlflow|sklearn|optuna)(\.\w+)*(\._[a-z]| import _)|torch\.(ops|library)|__internal"
    found = subprocess.run(["grep", "-rlE", "--include=*.py", pattern, "."], cwd=ROOT / "platform", capture_output=True)
    assert found.stdout.split() == [b"./auricle/execution/private_ray.py"]
