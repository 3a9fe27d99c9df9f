"""The first stage: from a function's input and options to resolved settings."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeAlias, TypeVar

import pandas as pd

from auricle import console
from auricle.api.results import CorpusTable
from auricle.corpus.demo import DEMOS, demo_settings
from auricle.errors import UserError, Vanished, choose_from
from auricle.evaluation.metrics import Metric, MetricFunction, adopt_metric
from auricle.experiment.config import Experiment
from auricle.experiment.files import Source, read_source
from auricle.experiment.layers import expand, resolve
from auricle.models.adoption import adopt
from auricle.plugins import load_plugins
from auricle.settings import Tree, merge
from auricle.storage.contents import entries
from auricle.storage.workspace import Workspace
from auricle.training.spec import adopt_loss

DEMO = "demo"
RESTARTS = 2

Location: TypeAlias = str | Path
Input: TypeAlias = str | Path | pd.DataFrame | CorpusTable
Metrics: TypeAlias = str | Metric | MetricFunction | Sequence[str | Metric | MetricFunction]

P = ParamSpec("P")
R = TypeVar("R")

_DATA_FLAGS = ("skip_bad", "skip_unlabelled", "skip_duplicates", "shuffle_labels")
_SECTIONS = {
    **dict.fromkeys(("label", "subject", "rating", "pattern", "join", "test", "where", "columns", "rename"), "data."),
    **dict.fromkeys(_DATA_FLAGS, "data."),
    "repeats": "protocol.",
    **dict.fromkeys(("trials", "time", "space", "ensemble"), "search."),
    **dict.fromkeys(("workers", "address", "local"), "compute."),
}


def command(function: Callable[P, R]) -> Callable[P, R]:
    """Name an unknown option as the user's mistake, and start again if stored work is deleted from under a call."""
    known = inspect.signature(function).parameters

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        for name in options.keys() - known.keys():
            raise UserError(f"`{function.__name__}` has no option {name!r}. {choose_from(name, known)}")
        for _ in range(RESTARTS):
            try:
                return function(*arguments, **options)
            except Vanished:
                console.say("Stored work was deleted or damaged meanwhile, so it is made again.")
        return function(*arguments, **options)

    return call


@dataclass(frozen=True)
class Request:
    """A command's input and options, before any variant is chosen."""

    workspace: Workspace
    source: Source
    below: list[Tree]  # the layers under a variant's
    typed: Tree  # the options
    frames: dict[str, pd.DataFrame]  # under the names that stand for them in the settings

    @classmethod
    def read(cls, arguments: Mapping[str, Any], needs_workspace: bool = True) -> "Request":
        """`arguments` are those of a public function, by name."""
        options = {name: value for name, value in arguments.items() if value is not None}
        load_plugins(options.pop("plugin", ()))
        frames = _take_frames(options)
        source, location = options.pop("source", None), options.pop("workspace", None)
        defaults = expand(options.pop("defaults", {}))
        typed = _as_settings(options)
        if not isinstance(source, str | Path):
            raise UserError(
                f"INPUT is a {type(source).__name__}. Give a DataFrame, or the path of a table or a folder."
            )
        if _means_demo(source):
            family = resolve([defaults, typed]).model.family
            workspace = Workspace.open(location)
            console.say("Running on generated demo data. For your own, give a label table.")
            found = Source(expand(demo_settings(family if family in DEMOS else "memory", workspace)))
        else:
            found = read_source(source)
            workspace = Workspace.open(location) if needs_workspace else Workspace(str(location))
        return cls(workspace, found, [defaults, found.settings], typed, frames)

    def resolve(self, *changes: Tree) -> Experiment:
        """The settings, with a variant's `changes` laid under the options."""
        return resolve([*self.below, *map(expand, changes), self.typed])

    def resolve_single(self, command: str) -> Experiment:
        if self.source.variants:
            raise UserError(f"`auricle {command}` takes one configuration, but the file lists variants. Remove them.")
        return self.resolve()

    def states(self, section: str, key: str) -> bool:
        """Whether a setting was given, rather than left to its default."""
        return any(key in layer.get(section, {}) for layer in (*self.below, self.typed))


def _take_frames(options: dict[str, Any]) -> dict[str, pd.DataFrame]:
    """Put a name in the place of each DataFrame among the options."""
    frames: dict[str, pd.DataFrame] = {}

    def named(given: Any, name: str) -> Any:
        if isinstance(given, pd.DataFrame | CorpusTable):
            frames[name] = given.table if isinstance(given, CorpusTable) else given
            return name
        return str(given) if isinstance(given, Path) else given

    for option, name in (("source", "The DataFrame"), ("data", "The DataFrame"), ("test", "The test DataFrame")):
        if option in options:
            options[option] = named(options[option], name)
    if "join" in options:
        tables = options["join"] if isinstance(options["join"], list | tuple) else [options["join"]]
        options["join"] = [named(table, f"The joined DataFrame {n + 1}") for n, table in enumerate(tables)]
    return frames


def _as_settings(options: dict[str, Any]) -> Tree:
    """The options as a layer of settings. Python objects are registered, and stand in it by their names."""
    assigned = expand(options.pop("set", {}))
    if not isinstance(options.get("model", ""), str):
        options["model"] = adopt(options["model"])
    if "loss" in options:
        options["loss"] = adopt_loss(options["loss"])
    if names := _metric_names(options.pop("metric", [])):
        options |= {"metrics": names, "search.metric": names[0]}
    for flag in ("local", "ensemble", *_DATA_FLAGS):  # when off, they leave an experiment file's setting alone
        if options.get(flag) is False:
            del options[flag]
    if options.get("shuffle_labels") is True:  # a number picks the shuffle
        options["shuffle_labels"] = 0
    plain = {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}
    return merge(expand({_SECTIONS.get(name, "") + name: value for name, value in plain.items()}), assigned)


def _metric_names(given: Metrics) -> list[str]:
    names = list(map(adopt_metric, given if isinstance(given, Sequence) and not isinstance(given, str) else [given]))
    if repeated := {name for name in names if names.count(name) > 1}:
        raise UserError(f"Two metrics are named {min(repeated)!r}. Name each with auricle.Metric(function, NAME).")
    return names


def _means_demo(source: Location) -> bool:
    """A folder of that name is the user's data, unless it holds only what `--workspace .` generated."""
    if str(source) != DEMO:
        return False
    here = Workspace(str(Path.cwd()))
    generated = sum(map(len, entries(here, DEMO).values()))
    return not Path(DEMO).exists() or 0 < generated == len(here.files(DEMO))
