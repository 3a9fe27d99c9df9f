"""A corpus together with its features, less what can't be used."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from auricle.corpus.corpus import Corpus
from auricle.corpus.task import Task
from auricle.errors import UserError, Vanished, bullets
from auricle.features.spec import FeatureSpec
from auricle.features.store import FeatureStore, read_values
from auricle.features.table import FeatureTable
from auricle.storage.keys import content_of, dataset_key
from auricle.storage.workspace import Workspace


@dataclass(frozen=True)
class Dataset:
    corpus: Corpus
    clips: np.ndarray  # each recording's content key
    sounds: np.ndarray  # and one that its file's copies share; once they are looked for, re-encoded ones too
    table: FeatureTable
    stored: dict[str, list[str]]  # each folder of features, with its key for each recording
    computed: int = 0  # recordings that this command extracted

    @cached_property
    def key(self) -> str:
        """Of the inputs, the labels and the subjects."""
        corpus, table = self.corpus, self.table
        return dataset_key(
            inputs={name: [spec.folder, spec.statistics, table.parts.get(name)] for name, spec in table.inputs.items()},
            clips=self.stored,
            covariates=table.covariates,
            labels=corpus.labels,
            ratings=corpus.ratings,
            units=self.units,
        )

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.searchsorted(self.table.recording, np.arange(len(self.corpus) + 1))

    @cached_property
    def _has_one_chunk_each(self) -> bool:
        return bool((np.diff(self._starts) == 1).all())

    @cached_property
    def units(self) -> np.ndarray:
        return unit_numbers(self.corpus.subjects, self.sounds)

    @property
    def first_chunks(self) -> np.ndarray:
        return self._starts[:-1]

    def has_chunks_of(self, other: "Dataset") -> bool:
        ours, theirs = self.table, other.table
        return np.array_equal(ours.recording, theirs.recording) and np.allclose(ours.starts, theirs.starts)

    def chunks_of(self, recordings: np.ndarray) -> np.ndarray:
        if self._has_one_chunk_each:  # the folds of a large LOSO are too large to hold twice
            return recordings
        starts, counts = self._starts[recordings], np.diff(self._starts)[recordings]
        return np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())

    def targets(self, task: Task) -> np.ndarray:
        return task.targets(self.corpus.labels, self.corpus.ratings)

    def chunk_targets(self, task: Task) -> np.ndarray:
        """For each of the table's rows."""
        return self.targets(task)[self.table.row_recordings]


def unit_numbers(subjects: np.ndarray | None, clips: np.ndarray) -> np.ndarray:
    """What must stay together: a subject, or with no subjects, a file with its stretches and copies."""
    files = np.array(list(map(content_of, clips)), object)
    return pd.factorize(files if subjects is None else subjects)[0]


def identifying_input(inputs: dict[str, FeatureSpec], corpus: Corpus) -> FeatureSpec:
    """The input whose files tell recordings apart: one that reads the recordings themselves, if any does."""
    sample = corpus.recordings[0]
    return min(inputs.values(), key=lambda spec: spec.encoder.source(sample) != sample)


def assemble(
    corpus: Corpus,
    inputs: dict[str, FeatureSpec],
    clips: dict[str, list[str]],
    unreadable: dict[str, str],
    workspace: Workspace,
    skip_bad: bool,
    copies: dict[str, list[str]],
) -> Dataset:
    """`clips` has each folder's key for each recording. All are stored, but for the `unreadable` ones.

    `copies` names, for each of the model's inputs, those of the `inputs` that are its augmented copies.
    """
    indexes = {folder: FeatureStore(workspace, folder).index() for folder in clips}
    for folder, index in indexes.items():
        if set(clips[folder]) - set(index["clip"].tolist()) - set(unreadable):
            raise Vanished(f"Features in {workspace.path(folder)} were deleted meanwhile. Run the same command again.")
    table = FeatureTable.join(inputs, indexes, clips, partial(read_values, workspace))
    causes = {row: unreadable[key] for keys in clips.values() for row, key in enumerate(keys) if key in unreadable}
    if left_out := _left_out(corpus, table, table.unmatched | causes, skip_bad):
        corpus = corpus.without(left_out)
        clips = {folder: [key for row, key in enumerate(keys) if row not in left_out] for folder, keys in clips.items()}
        table = FeatureTable.join(inputs, indexes, clips, partial(read_values, workspace))
    for name in copies:
        if lacking := len(corpus) - len(np.unique(table.recording[table.nodes(name) > 0])):
            corpus = replace(corpus, notes=(*corpus.notes, f"{lacking} recordings have no {name} nodes."))
    contents = np.array(clips[identifying_input(inputs, corpus).folder], object)
    return Dataset(corpus, contents, contents, table.with_copies(copies), clips)


def _left_out(corpus: Corpus, table: FeatureTable, bad: dict[int, str], skip_bad: bool) -> dict[int, str]:
    """The recordings that give no chunk, and why. Bad ones are an error unless they may be skipped."""
    lead = next(iter(table.inputs.values()))
    empty, short = set(range(len(corpus))) - set(table.recording.tolist()) - set(bad), dict[int, str]()
    if lead.chunking.short == "drop":
        short = dict.fromkeys(empty, f"shorter than a chunk of {lead.chunking.seconds:g} s, and chunks.short is drop")
    else:
        bad = bad | dict.fromkeys(empty, f"it has no {'picture' if lead.encoder.modality == 'video' else 'sound'}")
    if bad and not skip_bad:
        named = bullets((f"{name}: {cause}" for name, cause in corpus.listed(bad)), 200)
        raise UserError(
            f"{len(bad)} of {len(corpus)} recordings can't be read:{named}"
            "The others' features are stored. Replace these files, or leave them out with --skip-bad."
        )
    return bad | short
