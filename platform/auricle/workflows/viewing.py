"""Reports, and MLflow's pages."""

import os
import subprocess
import sys
import time
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from auricle import console
from auricle.cluster.private import listening
from auricle.cluster.storage import Workspace, lasting_path
from auricle.errors import RunFailed, UserError
from auricle.evaluation.runs import Run, run_names
from auricle.reporting.tracking import Tracker
from auricle.settings import Tree, fingerprint
from auricle.workflows.comparing import compare


def report(
    runs: Sequence[str],
    *,
    output: str | Path | None = None,
    workspace: str | Path | None = None,
    tracking: str | None = None,
) -> Tree:
    """Write one self-contained HTML page with CSV and LaTeX tables, and give MLflow the same figures."""
    from auricle.reporting.figures import draw
    from auricle.reporting.page import render
    from auricle.reporting.tables import score_table

    place = Workspace.open(workspace, create=False)
    loaded = list(
        {(run := Run.load(place, name)).name: run for name in ([runs] if isinstance(runs, str) else runs)}.values()
    )
    names, comparison = [run.name for run in loaded], None
    if len(loaded) > 1:
        with suppress(UserError):  # runs that can't be paired are only shown side by side
            comparison = compare(names, workspace=place.root)
    figures, table = {run.name: draw(run) for run in loaded}, score_table(loaded)
    target, folder = (Workspace(str(lasting_path(output))), ".") if output else (place, f"reports/{names[0]}")
    folder += f"-and-{fingerprint(names)[:8]}" if len(names) > 1 and not output else ""
    files = {
        "html": ("report.html", render(loaded, figures, table, comparison)),
        "csv": ("scores.csv", table.csv()),
        "latex": ("scores.tex", table.latex()),
    }
    for name, text in files.values():
        target.write(f"{folder}/{name}", text.encode())
    tracker = Tracker(place, tracking)
    for run in loaded:
        tracker.publish(run, {f"{figure.name}.png": figure.png for figure in figures[run.name]})
    return {kind: target.path(f"{folder}/{name}".removeprefix("./")) for kind, (name, _) in files.items()}


def ui(*, workspace: str | Path | None = None, port: int = 5000, browser: bool = True) -> None:
    """Serve MLflow on loopback until interrupted, after giving it any run that it lacks."""
    place = Workspace.open(workspace, create=False)
    tracker = Tracker(place, "")
    tracker.create_database()
    for name in run_names(place):
        tracker.publish(Run.load(place, name))
    if listening(port):
        raise UserError(f"Port {port} is in use. Give another with --port.")
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", tracker.uri, "--workers", "1"]
    command += [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--artifacts-destination",
        str(tracker.folder / "artifacts"),
    ]
    log, address = tracker.folder / "server.log", f"http://127.0.0.1:{port}"
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, env=environment) as server:
        try:
            while server.poll() is None and not listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                console.say(f"MLflow is at {address}. Ctrl-C stops it.")
                if browser:
                    webbrowser.open(address)
            if server.wait():
                raise RunFailed(f"MLflow stopped. Its output is in {log}.")
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(server.pid).children(recursive=True), psutil.Process(server.pid)]:
                    process.terminate()
