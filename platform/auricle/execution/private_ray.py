"""A Ray of Auricle's own, which listens on loopback only and contacts nobody.

This is the one module that reaches into Ray's private API. docs/speed.md says what for.
"""

import atexit
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from auricle import limits
from auricle.errors import RunFailed, UserError
from auricle.privacy import REAL_HOME
from auricle.storage.files import ORIGIN, cache_folder, is_writable, write_atomically

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
HEAD_START_SECONDS = 120
SMALLEST_STORE_BYTES = 80 << 20  # Ray refuses less
STORE_SHARE = 0.3  # of the memory, as Ray itself sets aside
# A socket's path may have 107 bytes, and Ray adds up to 71 to its temporary folder's.
LONGEST_TEMPORARY_FOLDER = 36
SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


def keep_to_loopback() -> None:
    """Ray reads the variable once, on import, and has no public switch for a program that imported it first."""
    os.environ.update(LOOPBACK_ONLY)
    if "ray" in sys.modules and not sys.modules["ray"].is_initialized():
        from ray._private import ray_constants

        ray_constants.ENABLE_RAY_CLUSTER = False


@contextmanager
def without_services() -> Iterator[None]:
    """One command needs no dashboard, autoscaler or log relay. They cost seconds, and ray.init can't omit them."""
    from ray._private.node import Node

    starters = {name: getattr(Node, name) for name in ("start_api_server", "start_monitor", "start_log_monitor")}
    for name in starters:
        setattr(Node, name, lambda *_, **__: None)
    try:
        yield
    finally:
        for name, starter in starters.items():
            setattr(Node, name, starter)


def share_of_machine() -> dict[str, int]:
    """Options for Ray, which by itself sees a container's limits, but not those of `taskset`, Slurm or systemd."""
    share = {"num_cpus": limits.cores()}
    if limits.memory() < psutil.virtual_memory().total:
        store_bytes = min(STORE_SHARE * limits.memory(), shutil.disk_usage("/dev/shm").free)
        share["object_store_memory"] = max(SMALLEST_STORE_BYTES, int(store_bytes))
    return share


def private_environment(outlives_process: bool = False) -> dict[str, str]:
    """The variables that Ray's own processes must start with."""
    # Ray asks the clouds' metadata services where it runs, unless it finds this file in HOME.
    home = cache_folder() / "ray-home"
    write_atomically(home / "ray_bootstrap_config.yaml", b"{}\n")
    places = {"HOME": str(home), REAL_HOME: str(Path.home()), "RAY_TMPDIR": _temporary_folder(outlives_process)}
    return LOOPBACK_ONLY | _token() | places


def _temporary_folder(outlives_process: bool) -> str:
    """The user's, through a link with a short name if its own is too long for Ray's sockets."""
    folder = os.path.abspath(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())
    if len(os.fsencode(folder)) <= LONGEST_TEMPORARY_FOLDER:
        return folder
    short = next((place for place in SHORT_FOLDERS if os.path.isdir(place) and is_writable(Path(place))), None)
    if short is None:
        raise UserError(
            f"{folder} is too long a path for Ray's sockets. Set RAY_TMPDIR to a shorter one, or use --local."
        )
    holder = tempfile.mkdtemp(prefix="auricle-", dir=short)
    os.makedirs(folder, exist_ok=True)
    os.symlink(folder, link := f"{holder}/t")
    if not outlives_process:
        atexit.register(shutil.rmtree, holder, ignore_errors=True)
    return link


def _token() -> dict[str, str]:
    """Keep the token where `ray job submit` looks for it, unless the home folder is read-only."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    path = _usual_token()
    if not os.path.exists(path) and not is_writable(path.parent):
        path = cache_folder() / "auth_token"
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as new, suppress(FileExistsError):
            print(secrets.token_hex(32), end="", file=new, flush=True)
            os.link(new.name, path)  # whole, and never over one that another command has just made
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def _usual_token() -> Path:
    return Path.home() / ".ray" / "auth_token"


def submit_command(address: str) -> str:
    """How to submit a job to the head at `address`."""
    token = _token().get("RAY_AUTH_TOKEN_PATH", str(_usual_token()))
    setting = "" if token == str(_usual_token()) else f"RAY_AUTH_TOKEN_PATH={shlex.quote(token)} "
    return f"{setting}ray job submit --address {address} -- python jobs/sweep_hetero.py"


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _state_file(port: int) -> Path:
    return cache_folder() / f"head-{port}.json"


def start_head(port: int = 6379, dashboard_port: int = 8265, ray_options: tuple[str, ...] = ()) -> str:
    """Start a private head in the background and return the address for `ray job submit`."""
    for taken in filter(listening, (port, dashboard_port)):
        raise UserError(f"Port {taken} is in use. Run `auricle cluster stop`, or give --port and --dashboard-port.")
    environment = os.environ | private_environment(outlives_process=True) | {ORIGIN: str(Path.cwd())}
    # A job's `python` must be the one that has Auricle.
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment.get('PATH', '')}"
    log = _state_file(port).with_suffix(".log")
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", "--disable-usage-stats"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in share_of_machine().items()]
    command += [f"--port={port}", f"--dashboard-port={dashboard_port}", "--dashboard-host=127.0.0.1", *ray_options]
    # Jobs go through this agent, and Ray's fixed port for it may belong to another Ray.
    command.append(f"--dashboard-agent-listen-port={(agent := free_port())}")
    with log.open("wb") as output:
        head = subprocess.Popen(
            command,
            env=environment | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    _state_file(port).write_text(json.dumps([head.pid, psutil.Process(head.pid).create_time()]))
    deadline = time.monotonic() + HEAD_START_SECONDS
    while not (b"runtime started" in log.read_bytes() and listening(agent)):
        if head.poll() is not None or time.monotonic() > deadline:
            head.terminate()
            raise RunFailed(f"Ray did not start. Its output is in {log}.")
        time.sleep(0.2)
    return f"http://127.0.0.1:{dashboard_port}"


def stop_head(port: int = 6379) -> None:
    """Stop the head that `start_head` started, and no other Ray."""
    try:
        pid, started = json.loads(_state_file(port).read_text())
        head = psutil.Process(pid)
        if head.create_time() != started:
            raise psutil.NoSuchProcess(pid)
    except (FileNotFoundError, ValueError, psutil.NoSuchProcess):
        raise UserError(f"No head of Auricle's runs on port {port}. Start one with `auricle cluster start`.") from None
    family = [head, *head.children(recursive=True)]
    head.terminate()
    for survivor in psutil.wait_procs(family, timeout=10)[1]:
        survivor.kill()
    _state_file(port).unlink()
