"""A corpus together with its features, less what can't be used."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from auricle.cluster.runtime import Compute
from auricle.cluster.storage import Workspace
from auricle.corpus.corpus import Corpus
from auricle.corpus.task import Task
from auricle.errors import UserError, bullets
from auricle.features.extraction import extract_missing
from auricle.features.store import FeatureStore, read_values
from auricle.features.table import FeatureTable
from auricle.features.view import View
from auricle.settings import fingerprint


@dataclass(frozen=True)
class Dataset:
    corpus: Corpus
    clips: np.ndarray  # each recording's content key
    table: FeatureTable
    identity: str  # of the features and labels, which fits are keyed by
    computed: int = 0

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.searchsorted(self.table.recording, np.arange(len(self.corpus) + 1))

    @cached_property
    def units(self) -> np.ndarray:
        return unit_numbers(self.corpus.subjects, self.clips)

    def chunks_of(self, recordings: np.ndarray) -> np.ndarray:
        starts, counts = self._starts[recordings], np.diff(self._starts)[recordings]
        return np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())

    def targets(self, task: Task) -> np.ndarray:
        return task.targets(self.corpus.labels, self.corpus.ratings)


def unit_numbers(subjects: np.ndarray | None, clips: np.ndarray) -> np.ndarray:
    """What must stay together: a subject, or with no subjects, a file with its stretches and copies."""
    files = np.array([clip.partition("@")[0] for clip in clips], object)
    return pd.factorize(files if subjects is None else subjects)[0]


def prepare(
    corpus: Corpus,
    views: dict[str, View],
    workspace: Workspace,
    compute: Compute,
    skip_bad: bool,
    shuffle_labels: int | None = None,
) -> Dataset:
    extracted = extract_missing(corpus.recordings, list(views.values()), workspace, compute)
    indexes = {folder: FeatureStore(workspace, folder).index() for folder in extracted.keys}

    def joined(keys: dict[str, list[str]]) -> FeatureTable:
        return FeatureTable.join(views, indexes, keys, partial(read_values, workspace))

    table, lead = joined(extracted.keys), next(iter(views.values()))
    empty = sorted(set(range(len(corpus))) - set(table.recording) - set(extracted.unreadable))
    unreadable, short = dict(extracted.unreadable), {}
    if lead.chunking.short == "drop":
        short = dict.fromkeys(empty, f"shorter than a chunk of {lead.chunking.seconds:g} s, and chunks.short is drop")
    else:
        unreadable |= dict.fromkeys(empty, f"it has no {'picture' if lead.encoder.modality == 'video' else 'sound'}")
    if unreadable and not skip_bad:
        named = bullets((f"{corpus.recordings[row]}: {cause}" for row, cause in sorted(unreadable.items())), 200)
        raise UserError(
            f"{len(unreadable)} of {len(corpus)} recordings can't be read:{named}"
            "The others' features are stored. Replace these files, or leave them out with --skip-bad."
        )
    causes, keys = unreadable | short, extracted.keys
    if causes:
        corpus = corpus.without(causes)
        keys = {folder: [key for row, key in enumerate(all_) if row not in causes] for folder, all_ in keys.items()}
        table = joined(keys)
    for name, view in views.items():
        if lacking := len(corpus) - len(np.unique(table.recording[table.nodes(name) > 0])):
            if view.statistics:
                raise UserError(f"{lacking} recordings give the input {name!r} nothing. Give all inputs one length.")
            corpus = replace(corpus, notes=(*corpus.notes, f"{lacking} recordings have no {name} nodes."))
    if shuffle_labels is not None:
        corpus = corpus.shuffled(shuffle_labels)
    ratings = None if corpus.ratings is None else corpus.ratings.tolist()
    identity = fingerprint(list(keys.values()), np.argwhere(corpus.labels).tolist(), ratings)
    return Dataset(corpus, np.array(keys[lead.folder], object), table, identity, extracted.computed)
