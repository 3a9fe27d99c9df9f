"""What every workflow starts with: settings, a corpus, its features and its folds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from auricle import console
from auricle.cluster.storage import Workspace
from auricle.corpus.corpus import Corpus
from auricle.corpus.decoder import Decoder
from auricle.corpus.demo import DEMOS, demo_settings
from auricle.corpus.loading import load_corpus
from auricle.corpus.media import AUDIO_SUFFIXES, Unreadable, describe
from auricle.errors import UserError, choose_from
from auricle.evaluation.dataset import prepare
from auricle.evaluation.protocols import Fold, Splitter
from auricle.evaluation.runner import Runner
from auricle.evaluation.runs import Run
from auricle.experiment.config import Experiment
from auricle.experiment.files import Source, read_source
from auricle.experiment.layers import expand, resolve
from auricle.features.store import clip_keys
from auricle.features.view import View
from auricle.plugins import load_plugins
from auricle.reporting.tracking import Tracker
from auricle.settings import Tree, merge

DEMO = "demo"


class Options(TypedDict, total=False):
    """The command line's options, by the same names."""

    label: str | list[str] | None
    subject: str | None
    rating: str | None
    data: str | Path | None
    model: str | None
    protocol: str | None
    seeds: int | None
    encoder: str | None
    weights: str | Path | None
    preset: str | None
    skip_bad: bool | None
    shuffle_labels: int | None
    trials: int | None
    time: str | float | None
    space: str | Path | None
    workers: int | None
    address: str | None
    tracking: str | None
    name: str | None
    set: Mapping[str, Any]
    workspace: str | Path | None
    plugin: Sequence[str | Path]
    defaults: Mapping[str, Any]  # settings that an experiment file may override


_SECTIONS = {
    **dict.fromkeys(("label", "subject", "rating", "skip_bad", "shuffle_labels"), "data."),
    **dict.fromkeys(("trials", "time", "space"), "search."),
    **dict.fromkeys(("workers", "address"), "compute."),
}


@dataclass(frozen=True)
class Request:
    """A command's input and options, before any variant is chosen."""

    workspace: Workspace
    source: Source
    below: list[Tree]  # the layers under a variant's
    typed: Tree  # the command line's
    corpora: dict[str, Corpus] = field(default_factory=dict)  # variants share theirs

    @classmethod
    def read(cls, source: str | Path, options: Options) -> "Request":
        for name in set(options) - set(Options.__annotations__):
            raise UserError(f"There is no option {name!r}. {choose_from(name, Options.__annotations__)}")
        load_plugins(options.get("plugin") or ())
        plain = {
            _SECTIONS.get(name, "") + name: str(value) if isinstance(value, Path) else value
            for name, value in options.items()
            if value is not None and name not in ("set", "workspace", "plugin", "defaults")
        }
        typed, defaults = merge(expand(plain), expand(options.get("set") or {})), expand(options.get("defaults") or {})
        demo = str(source) == DEMO and not Path(DEMO).exists()
        found = Source({}) if demo else read_source(source)
        family = resolve([defaults, found.settings, typed]).model.family if demo else None
        workspace = Workspace.open(options.get("workspace"))
        if demo:
            console.say("Running on generated demo data. For your own, give a label table.")
            found = Source(expand(demo_settings(family if family in DEMOS else "memory", workspace)))
        return cls(workspace, found, [defaults, found.settings], typed)

    def session(self, *changes: Tree) -> "Session":
        layers = [*self.below, *map(expand, changes), self.typed]
        experiment = resolve(layers)
        if (key := experiment.data.model_dump_json()) not in self.corpora:
            self.corpora[key] = load_corpus(experiment.data)
        corpus = self.corpora[key]
        # A protocol that the table implies is settled before anything is computed.
        protocol = experiment.protocol.model_copy(update={"name": experiment.protocol.resolved(corpus)})
        return Session(replace(experiment, protocol=protocol), corpus, self.workspace)

    def single(self, command: str) -> "Session":
        if self.source.variants:
            raise UserError(f"`auricle {command}` takes one configuration, but the file lists variants. Remove them.")
        return self.session()


@dataclass
class Session:
    given: Experiment
    corpus: Corpus
    workspace: Workspace

    def __post_init__(self) -> None:
        if not self.given.model.task(self.corpus.task).outputs:
            raise UserError(f"The model {self.given.model.name} needs labels. Name their column with --label.")

    @cached_property
    def experiment(self) -> Experiment:
        """With the weights found, and without a video input if no recording has a picture."""
        needs = self.given.model.needs()
        views = {name: view for name, view in self.given.views.items() if not needs[name].optional or self._has(view)}
        return replace(self.given, views={name: replace(v, encoder=v.encoder.pinned()) for name, v in views.items()})

    def _has(self, view: View) -> bool:
        if view.encoder.modality != "video":
            return True
        with Decoder() as decoder:
            for recording in self.corpus.recordings:
                with suppress(Unreadable):  # extraction reports it
                    may_have = Path(recording.path).suffix.lower().partition("?")[0] not in {*AUDIO_SUFFIXES, ".npy"}
                    if may_have and decoder.call(describe, recording).has_video:
                        return True
        return False

    def splitter_before_features(self) -> Splitter:
        return Splitter(self.corpus, np.array(clip_keys(self.corpus.recordings), object), self.given.protocol)

    @cached_property
    def runner(self) -> Runner:
        experiment, data = self.experiment, self.given.data
        dataset = prepare(
            self.corpus, experiment.views, self.workspace, experiment.compute, data.skip_bad, data.shuffle_labels
        )
        return Runner(dataset, self.workspace, experiment.compute)

    @cached_property
    def splitter(self) -> Splitter:
        dataset = self.runner.dataset
        return Splitter(dataset.corpus, dataset.clips, self.given.protocol)

    @cached_property
    def folds(self) -> list[Fold]:
        early = self.splitter_before_features()
        folds = early.folds()  # a bad protocol is refused before any feature is computed
        if self.runner.dataset.corpus.labels is not self.corpus.labels or (early.clips != self.splitter.clips).any():
            return self.splitter.folds()
        self.splitter.notes = early.notes
        return folds

    def notes(self) -> list[str]:
        random = {
            view.encoder.name
            for view in self.experiment.views.values()
            if getattr(view.encoder, "weights", "") == "random"
        }
        starts = [f"The encoder {name} has random weights, not pretrained ones." for name in sorted(random)]
        in_demo = str(self.given.data.path).startswith(self.workspace.path(f"{DEMO}/").partition("?")[0])
        generated = ["The data are generated."] if in_demo else []
        return [*generated, *self.runner.dataset.corpus.notes, *self.splitter.notes, *starts]

    def run_name(self, kind: str, key: str) -> str:
        return f"{self.given.name or f'{self.given.model.name}-{kind}'}-{key[:8]}"

    @cached_property
    def tracker(self) -> Tracker:
        return Tracker(self.workspace, self.given.tracking)

    def conclude(self, run: Run) -> Tree:
        self.tracker.publish(run)
        return run.summary() | {"fits": self.runner.tally.counts()}


def extract(source: str | Path, **options: Unpack[Options]) -> Tree:
    """Write the features that the model needs to Parquet. Only new or changed recordings are computed."""
    session = Request.read(source, options).single("extract")
    dataset = session.runner.dataset
    return {
        "features": {name: session.workspace.path(view.folder) for name, view in dataset.table.views.items()},
        "recordings": len(dataset.corpus),
        "computed": dataset.computed,
        "chunks": len(dataset.table.recording),
        "notes": session.notes(),
        "left_out": [{"file": name, "cause": cause} for name, cause in dataset.corpus.left_out],
    }
