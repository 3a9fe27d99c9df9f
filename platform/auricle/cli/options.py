"""The options that commands share, and how a command's result reaches standard output."""

import inspect
import json
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from auricle.errors import UserError


def _option(kind: Any, text: str, *names: str, metavar: str | None = None) -> Any:
    return Annotated[kind, typer.Option(*names, help=text, metavar=metavar, show_default=False)]


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
WorkspaceOption = Annotated[
    str | None, typer.Option(help="A folder, s3:// or gs://. Default: ./auricle-workspace.", metavar="PLACE")
]
Plugin = Annotated[
    list[str] | None, typer.Option(help="A Python file with your own model, encoder, metric or loss.", metavar="FILE")
]
Weights = Annotated[str | None, typer.Option(help="A folder of encoder weights, or `random`.", metavar="FOLDER")]
Tracking = Annotated[
    str | None, typer.Option(help="An MLflow tracking URI. Default: the workspace's SQLite.", metavar="URI")
]

SHARED = {
    "label": _option(str | None, "The column of labels, or 0/1 columns as a,b,c. Default: label.", metavar="COLUMN"),
    "subject": _option(
        str | None, "The column of people, who are never split across sides, or `none`.", metavar="COLUMN"
    ),
    "rating": _option(str | None, "A column of numbers to predict. HGRL learns the labels too.", metavar="COLUMN"),
    "data": _option(str | None, "The table or folder, when INPUT is an experiment file.", metavar="PATH"),
    "pattern": _option(str | None, "Columns from the end of each path, as in '{subject}_{label}_{}'.", metavar="TEXT"),
    "join": _option(list[str] | None, "Add a table's columns, matched on one that both have.", metavar="TABLE"),
    "test": _option(str | None, "A second table or folder, whose rows are the test split.", metavar="INPUT"),
    "where": _option(list[str] | None, "Keep the rows that meet a comparison, such as 'age<30'.", metavar="TEXT"),
    "columns": _option(str | None, "For a table with no header: its columns' names.", metavar="A,B,C"),
    "rename": _option(list[str] | None, "Rename a class. Classes with one name merge.", metavar="OLD=NEW"),
    "model": _option(
        str | None, "hetero (default), hgrl, memory, probe, a baseline, or auto for a sweep.", metavar="NAME"
    ),
    "protocol": _option(
        str | None, "loso, losgo, kfold, split, folds or nested. Default: by the columns.", metavar="NAME"
    ),
    "seeds": _option(int | None, "Seeds for each fold. Default: 3, and 10 for a sweep's winner.", metavar="N"),
    "encoder": _option(str | None, "An encoder or a hub model. mfcc needs no download.", metavar="NAME"),
    "weights": Weights,
    "preset": _option(str | None, "`paper` gives the published settings.", metavar="NAME"),
    "set": _option(list[str] | None, "Any setting, such as model.width=256.", metavar="KEY=VALUE"),
    "skip_bad": _option(bool | None, "Leave out unreadable files, and say so in every result.", "--skip-bad"),
    "skip_unlabelled": _option(bool | None, "Leave out rows that have no label.", "--skip-unlabelled"),
    "skip_duplicates": _option(bool | None, "Keep one of each recording's copies.", "--skip-duplicates"),
    "name": _option(str | None, "The start of the run's name.", metavar="TEXT"),
    "plugin": Plugin,
    "workspace": WorkspaceOption,
    "local": _option(bool | None, "Do everything in this process, with no Ray.", "--local"),
    "address": _option(str | None, "A Ray cluster to join. Default: a private Ray.", metavar="HOST:PORT"),
    "tracking": Tracking,
}
OWN = {
    "level": _option(str | None, "What is scored: chunk, recording (default) or subject.", metavar="LEVEL"),
    "positive": _option(
        str | None, "The class to screen for: adds sensitivity, calibration and more.", metavar="CLASS"
    ),
    "operating_point": _option(str | None, "Set the threshold for, say, sensitivity=0.9.", metavar="TARGET"),
    "by": _option(str | None, "Score subgroups too. Numbers are binned, or cut as age:40:65.", metavar="A,B"),
    "covariates": _option(str | None, "Columns that the model gets beside the sound.", metavar="A,B"),
    "permutations": _option(int | None, "Test the score against this many shuffles of the labels.", metavar="N"),
    "repeats": _option(int | None, "Repeat kfold with this many different partitions.", metavar="N"),
    "metric": _option(list[str] | None, "A plug-in's metric to add. A sweep searches for the first.", metavar="NAME"),
    "loss": _option(str | None, "A plug-in's loss to train with.", metavar="NAME"),
    "workers": _option(int | None, "Train each model on this many Ray Train workers.", metavar="N"),
    "shuffle_labels": _option(bool | None, "A control: deal the labels at random.", "--shuffle-labels"),
    "trials": _option(int | None, "The budget in trials. Default: 20. Raise it to extend a sweep.", metavar="N"),
    "time": _option(str | None, "The budget in time, such as 90s, 20m or 8h.", metavar="TIME"),
    "space": _option(str | None, "A search space. Default: search_spaces/MODEL.yaml.", metavar="FILE"),
    "ensemble": _option(bool | None, "End with the mean of the best trials, not with one winner.", "--ensemble"),
}
_INPUT = Annotated[
    str | None, typer.Argument(metavar="INPUT", help="A label table, a folder, an experiment file, or `demo`.")
]


def deliver(work: Callable[[], Any], as_json: bool) -> None:
    from auricle.console import redirected, say

    with redirected(1, 2):  # whatever a library prints goes to standard error
        try:
            result = work()
        except KeyboardInterrupt:
            say("Stopped. Finished work is kept, and the same command continues.")
            raise
    if as_json:
        print(json.dumps(result, allow_nan=False))
    else:
        from auricle.cli.terminal import print_result

        print_result(result)


def _assignments(texts: list[str]) -> dict[str, Any]:
    from auricle.settings import parse_yaml

    for text in texts:
        if "=" not in text:
            raise UserError(f"--set {text} has no value. Write it as --set dotted.key=value.")
    pairs = (text.split("=", 1) for text in texts)
    return {
        key.strip(): parse_yaml(value, f"--set {key}")
        if value[:1] in "[{" or re.fullmatch(r"[\w.+-]+", value)
        else value
        for key, value in pairs
    }


def _renamings(texts: list[str]) -> dict[str, str]:
    """Several may share one option, as in W=anger,F=joy."""
    pairs = [pair for text in texts for pair in (text.split(",") if text.count("=") == text.count(",") + 1 else [text])]
    for pair in pairs:
        if "=" not in pair:
            raise UserError(f"--rename {pair} has no new name. Write it as --rename OLD=NEW.")
    return {old: new for old, _, new in (pair.rpartition("=") for pair in pairs)}


def experiment_command(name: str, *own: str, without: tuple[str, ...] = ()) -> Callable[..., None]:
    """A command that takes INPUT, the shared options and `own`, and calls the public function of its name."""

    def command(context: typer.Context, source: str | None, as_json: bool, **options: Any) -> None:
        import auricle

        if source is None and context.obj is None:
            raise UserError(f"`auricle {name}` needs INPUT: a label table, a folder, an experiment file, or `demo`.")
        options |= {"set": _assignments(options["set"] or []), "defaults": context.obj or {}}
        options["rename"] = _renamings(options["rename"]) if options["rename"] else None
        deliver(lambda: getattr(auricle, name)(source or "demo", **options), as_json)

    keyword = inspect.Parameter.KEYWORD_ONLY
    kinds = {"source": _INPUT, **{option: OWN[option] for option in own}, **SHARED}
    kinds = {option: kind for option, kind in kinds.items() if option not in without}
    command.__annotations__ = {"context": typer.Context, **kinds, "as_json": Json}
    command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("context", keyword, annotation=typer.Context),
            *(inspect.Parameter(option, keyword, default=None, annotation=kind) for option, kind in kinds.items()),
            inspect.Parameter("as_json", keyword, default=False, annotation=Json),
        ]
    )
    return command
