"""Recordings with their labels, subjects and splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from auricle.corpus.locate import as_shown
from auricle.corpus.media import Recording
from auricle.corpus.task import Task
from auricle.errors import UserError, listing
from auricle.settings import Settings, Tree
from auricle.storage.digests import digests
from auricle.storage.files import Spread

Texts = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]
Names = Annotated[list[str], BeforeValidator(lambda given: given.split(",") if isinstance(given, str) else given)]


class DataSettings(Settings):
    """How to read a corpus. A column left unset is found by its usual names; "none" turns it off."""

    path: str | None = None
    root: str | None = None
    recipe: Literal["audioset", "delta"] | None = None
    columns: Names | None = None
    annotations: bool | None = None
    pattern: str | None = Field(None, max_length=300)
    join: Texts = Field([], max_length=100)
    test: str | None = None
    where: Texts = Field([], max_length=100)
    file: str | list[str] | None = None
    label: str | list[str] | None = None
    subject: str | None = None
    split: str | None = None
    fold: str | None = None
    start: str | None = None
    end: str | None = None
    duration: str | None = None
    time_unit: Literal["seconds", "milliseconds", "samples"] | None = None
    rating: str | None = None
    coarse: str | None = None
    hierarchy: Literal["delta"] | dict[str, list[str]] | None = None
    classes: list[str] | None = None
    rename: dict[str, str] = {}
    numbered_classes: bool = False
    missing: Texts | None = None
    multilabel: bool | None = None
    match_case: bool = False
    skip_bad: bool = False
    skip_unlabelled: bool = False
    skip_duplicates: bool = False
    shuffle_labels: int | None = Field(None, ge=0)

    def dump(self) -> Tree:
        """Paths as text, since a folder's name need not be UTF-8."""
        paths = {name: as_shown(path) for name in ("path", "root", "test") if (path := getattr(self, name))}
        return self.model_dump() | paths | {"join": list(map(as_shown, self.join))}


@dataclass(frozen=True)
class Corpus:
    recordings: list[Recording]
    task: Task
    labels: np.ndarray  # [recordings, classes] of 0 and 1
    ratings: np.ndarray | None = None
    subjects: np.ndarray | None = None
    splits: np.ndarray | None = None
    folds: np.ndarray | None = None
    positions: np.ndarray | None = None  # each recording's place in the table, once they are sorted
    other: pd.DataFrame = field(default_factory=pd.DataFrame)  # the table's remaining columns
    target_columns: tuple[str, ...] = ()  # those of `other` that the rating and the coarse classes come from
    missing_marks: frozenset[str] = frozenset()  # the cells of `other` that stand for no value
    decimal_commas: frozenset[str] = frozenset()  # the columns whose commas mark decimals
    roots: tuple[str, ...] = ()  # the folders that recordings were looked for in
    named_paths: frozenset[str] = frozenset()  # of every row, whether or not it was kept
    notes: tuple[str, ...] = ()  # stated with every result
    left_out: tuple[tuple[str, str], ...] = ()  # (recording, cause)
    digests: Mapping[str, str] = field(default_factory=dict)  # by path, of the files that have been hashed

    def __len__(self) -> int:
        return len(self.recordings)

    @cached_property
    def handed_on(self) -> dict[str, Any]:
        """What one stage made of this very corpus, for the next to take. A changed copy starts with nothing."""
        return {}

    def hashed(self, recordings: list[Recording], spread: Spread | None = None) -> "Corpus":
        """With the digests of these files too, so that a command looks at each file once."""
        if all(one.path in self.digests for one in recordings):
            return self
        found = digests((one.path for one in recordings), self.digests, spread)
        return replace(self, digests={**self.digests, **found})

    def unused_columns(self) -> pd.DataFrame:
        return self.other.drop(columns=list(self.target_columns))

    def select(self, rows: np.ndarray) -> "Corpus":
        columns = {
            name: values[rows]
            for name in ("labels", "ratings", "subjects", "splits", "folds", "positions")
            if (values := getattr(self, name)) is not None
        }
        other = self.other.iloc[rows].reset_index(drop=True) if len(self.other) else self.other
        return replace(self, recordings=[self.recordings[row] for row in rows], other=other, **columns)

    def sorted_by(self, order: Sequence[Any]) -> "Corpus":
        """The recordings sorted by their values in `order`."""
        rows = np.array(sorted(range(len(self)), key=order.__getitem__))
        return replace(self, positions=np.arange(len(self))).select(rows)

    def as_listed(self, rows: np.ndarray) -> np.ndarray:
        """The permutation that puts `rows` in the order of the user's table."""
        return np.argsort(rows if self.positions is None else self.positions[rows], kind="stable")

    def listed(self, causes: dict[int, str]) -> list[tuple[str, str]]:
        """Each row's recording with its cause, in the order of the user's table."""
        rows = np.array(list(causes), int)
        return [(str(self.recordings[row]), causes[row]) for row in rows[self.as_listed(rows)]]

    def without(self, causes: dict[int, str]) -> "Corpus":
        """Leave recordings out, keeping a record of them and of any subject that goes with them."""
        if not causes:
            return self
        left_out = tuple(self.listed(causes))
        if len(causes) == len(self):
            raise UserError(f"No recording is left. The first, {left_out[0][0]}: {left_out[0][1]}.")
        kept = self.select(np.array([row for row in range(len(self)) if row not in causes]))
        notes = [f"Left out {len(causes)}: {listing((f'{name} ({cause})' for name, cause in left_out), 5, '; ')}."]
        if self.subjects is not None and kept.subjects is not None:
            gone = sorted(set(self.subjects) - set(kept.subjects))
            notes += [f"No recording is left of subjects {listing(gone, 100)}."] if gone else []
        return replace(kept, notes=(*self.notes, *notes), left_out=self.left_out + left_out)

    def subjects_have_one_label(self) -> bool:
        if self.subjects is None:
            return False
        _, first, subject = np.unique(pd.factorize(self.subjects)[0], return_index=True, return_inverse=True)
        return bool((self.labels == self.labels[first][subject]).all())

    def relabelled(self, source: np.ndarray) -> "Corpus":
        """Each recording with the label and rating of the one at its place in `source`."""
        ratings = None if self.ratings is None else self.ratings[source]
        return replace(self, labels=self.labels[source], ratings=ratings)
