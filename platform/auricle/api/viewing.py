"""Reports, and MLflow's pages."""

import os
import subprocess
import sys
import time
import webbrowser
from collections.abc import Sequence
from contextlib import suppress

import psutil

from auricle import console
from auricle.api.comparing import compare_runs
from auricle.api.request import Location, command
from auricle.api.results import ReportFiles
from auricle.api.run_results import RunName, find_runs
from auricle.errors import Damaged, RunFailed, UserError
from auricle.evaluation.runs import Run, run_names
from auricle.execution.private_ray import listening
from auricle.reporting.tracking import Tracker
from auricle.storage.files import lasting_path
from auricle.storage.keys import fingerprint
from auricle.storage.workspace import Workspace


@command
def report(
    runs: RunName | Sequence[RunName],
    *,
    output: Location | None = None,
    workspace: Location | None = None,
    tracking: str | None = None,
) -> ReportFiles:
    """Write one self-contained HTML page with CSV and LaTeX tables, and give MLflow the same figures."""
    from auricle.reporting.figures import draw
    from auricle.reporting.page import render
    from auricle.reporting.tables import score_table

    loaded = list({run.name: run for run in find_runs(runs, workspace)}.values())
    if not loaded:
        raise UserError("A report needs at least one run. `auricle workspace show` lists them.")
    names, comparison = [run.name for run in loaded], None
    with suppress(UserError):  # runs that can't be paired are only shown side by side
        comparison = compare_runs(loaded)
    figures, table = {run.name: draw(run) for run in loaded}, score_table(loaded)
    target, folder = (
        (Workspace(str(lasting_path(output))), ".") if output else (loaded[0].workspace, f"reports/{names[0]}")
    )
    folder += f"-and-{fingerprint(names)[:8]}" if len(names) > 1 and not output else ""
    files = {
        "html": ("report.html", render(loaded, figures, table, comparison)),
        "csv": ("scores.csv", table.csv()),
        "latex": ("scores.tex", table.latex()),
    }
    for name, text in files.values():
        target.write(f"{folder}/{name}", text.encode())
    for run in loaded:
        Tracker(run.workspace, tracking).publish(
            run, {f"{figure.name}.png": figure.png for figure in figures[run.name]}
        )
    return ReportFiles({kind: target.path(f"{folder}/{name}".removeprefix("./")) for kind, (name, _) in files.items()})


@command
def ui(*, workspace: Location | None = None, port: int = 5000, browser: bool = True) -> None:
    """Serve MLflow on loopback until interrupted, after giving it any run that it lacks."""
    place = Workspace.open(workspace, create=False)
    tracker = Tracker(place, "")
    tracker.prepare()
    for name in run_names(place):
        try:
            tracker.publish(Run.load(place, name))
        except Damaged as error:
            console.say(str(error))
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
