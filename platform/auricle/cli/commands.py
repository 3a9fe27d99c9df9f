"""Each command is a thin call of a public function. Imports wait until a command runs, so that --help is quick."""

import signal
from typing import Annotated

import typer

import auricle
from auricle.cli.options import Json, Plugin, Tracking, Weights, WorkspaceOption, deliver, experiment_command

_STYLE = {"no_args_is_help": True, "add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
app = typer.Typer(help="From recordings and a label table to a result that you can publish.", **_STYLE)  # type: ignore[arg-type]
workspace_app = typer.Typer(help="See what a workspace holds, and free its space.", no_args_is_help=True)
cluster_app = typer.Typer(help="Start or stop a private Ray head for `ray job submit`.", no_args_is_help=True)
app.add_typer(workspace_app, name="workspace")
app.add_typer(cluster_app, name="cluster")

_FOR_RUNS = ("seeds", "encoder", "weights", "preset", "name", "local", "address", "tracking")
app.command("table", help="Print the corpus as it is understood, as CSV.")(
    experiment_command("table", without=_FOR_RUNS)
)
_SCORING, _STUDYING = ("level", "positive", "by"), ("operating_point", "covariates", "permutations", "repeats")
_FITTING = ("metric", "loss", "workers")
_EVALUATING = (*_SCORING, *_STUDYING, *_FITTING, "shuffle_labels")
for _name, _help, _own in [
    ("check", "Audit the data and state what a run would cost.", (*_SCORING, *_STUDYING)),
    ("extract", "Write features to Parquet.", ()),
    ("train", "Train one model with Ray Train and save it.", (*_SCORING, *_FITTING)),
    ("evaluate", "Score one configuration over folds and seeds.", _EVALUATING),
    ("sweep", "Search a space, then score the winner.", ("trials", "time", "space", "ensemble", *_EVALUATING)),
]:
    app.command(_name, help=_help)(experiment_command(_name, *_own))

Runs = Annotated[list[str], typer.Argument(metavar="RUN...", help="Run names, or unique starts of them.")]


@app.command()
def compare(
    runs: Runs,
    metric: Annotated[str | None, typer.Option(help="Default: the headline metric.")] = None,
    level: Annotated[str | None, typer.Option(help="chunk, recording or subject. Default: that of the runs.")] = None,
    plugin: Plugin = None,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Compare runs, paired by subject."""
    deliver(
        lambda: auricle.compare(runs, metric=metric, level=level, workspace=workspace, plugin=plugin or ()), as_json
    )


@app.command()
def report(
    runs: Runs,
    output: Annotated[str | None, typer.Option(help="Default: the workspace's reports/.", metavar="FOLDER")] = None,
    workspace: WorkspaceOption = None,
    tracking: Tracking = None,
    as_json: Json = False,
) -> None:
    """Write an HTML report, with CSV and LaTeX tables."""
    deliver(lambda: auricle.report(runs, output=output, workspace=workspace, tracking=tracking), as_json)


@app.command()
def predict(
    model: Annotated[str, typer.Argument(help="The folder that `auricle train` printed.")],
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Recordings, or folders of them.")],
    weights: Weights = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Score new recordings."""
    deliver(lambda: auricle.predict(model, files, weights=weights, plugin=plugin or ()), as_json)


@app.command()
def ui(workspace: WorkspaceOption = None, port: int = 5000, browser: bool = True) -> None:
    """Open MLflow on the workspace."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server goes with this process
    auricle.ui(workspace=workspace, port=port, browser=browser)


@workspace_app.command()
def show(workspace: WorkspaceOption = None, as_json: Json = False) -> None:
    """List runs, and the space that each entry takes."""
    deliver(lambda: auricle.workspace.show(workspace), as_json)


@workspace_app.command()
def free(
    entries: Annotated[list[str], typer.Argument(help="Kinds such as features, or entries as `show` names them.")],
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask first.")] = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Delete entries. Features and fits are computed again when they are next needed."""
    if not yes:
        chosen = auricle.workspace.free(entries, workspace, dry_run=True)["freed"]
        typer.confirm(f"Delete {len(chosen)} entries, {sum(chosen.values()) / 1e6:.1f} MB?", abort=True, err=True)
    deliver(lambda: auricle.workspace.free(entries, workspace), as_json)


@cluster_app.command(context_settings={"allow_extra_args": True})
def start(context: typer.Context, port: int = 6379, dashboard_port: int = 8265) -> None:
    """Start a head on loopback, with token auth. Options after `--` go to `ray start`."""
    from auricle.execution.private_ray import start_head, submit_command

    address = start_head(port, dashboard_port, tuple(context.args))
    print(submit_command(address))


@cluster_app.command()
def stop(port: int = 6379) -> None:
    """Stop the head that `start` started."""
    from auricle.execution.private_ray import stop_head

    stop_head(port)
