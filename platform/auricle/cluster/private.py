"""A Ray of Auricle's own, which listens on loopback only and contacts nobody."""

import atexit
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from auricle.cluster.storage import ORIGIN, cache_folder, write_atomically
from auricle.errors import RunFailed, UserError
from auricle.privacy import REAL_HOME

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
HEAD_START_SECONDS = 120


def private_environment() -> dict[str, str]:
    """The variables that Ray's own processes must start with."""
    # Ray asks the clouds' metadata services where it runs, unless it finds this file in HOME.
    home = cache_folder() / "ray-home"
    write_atomically(home / "ray_bootstrap_config.yaml", b"{}\n")
    return {**LOOPBACK_ONLY, **_token(), "HOME": str(home), REAL_HOME: str(Path.home())}


def _token() -> dict[str, str]:
    """Keep the token where `ray job submit` looks for it."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ensure_token_if_auth_enabled(create_token_if_missing=True)
    path = Path.home() / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(path)} if path.exists() else {}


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


def stop_at_exit() -> None:
    """Ray's own exit waits seconds for its processes, though everything of ours is stored by then."""
    import ray
    from ray._private import worker

    ours = worker._global_node

    @atexit.register
    def stop() -> None:
        if worker._global_node is ours:
            worker._global_node = None
            ray.shutdown()
            for raylet in ours.all_processes.get("raylet", ()):
                with suppress(psutil.NoSuchProcess):
                    for child in psutil.Process(raylet.process.pid).children(recursive=True):
                        with suppress(psutil.NoSuchProcess):
                            child.kill()
            ours.kill_all_processes(check_alive=False, allow_graceful=False)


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
    environment = os.environ | private_environment() | {ORIGIN: str(Path.cwd())}
    # A job's `python` must be the one that has Auricle.
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment.get('PATH', '')}"
    log = _state_file(port).with_suffix(".log")
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", "--disable-usage-stats"]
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
    except (FileNotFoundError, psutil.NoSuchProcess):
        raise UserError(f"No head of Auricle's runs on port {port}. Start one with `auricle cluster start`.") from None
    family = [head, *head.children(recursive=True)]
    head.terminate()
    for survivor in psutil.wait_procs(family, timeout=10)[1]:
        survivor.kill()
    _state_file(port).unlink()
