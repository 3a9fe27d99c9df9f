"""Predictions and folds as tables, and predictions back from them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from auricle.corpus.columns import as_typed
from auricle.corpus.corpus import Corpus
from auricle.corpus.task import Task
from auricle.evaluation.config import Level
from auricle.evaluation.dataset import unit_numbers
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import Fold
from auricle.evaluation.predictions import Predictions, decide

PROBABILITY, THRESHOLD = "calibrated_probability", "threshold"
FOLD_ROWS = 1_000_000  # made at once
_SIDES = ["test", "train", "validation"]
# A column of the user's table is renamed if it has one of these names, whether or not this run uses it.
_OWN_COLUMNS = (
    *("file", "start", "end", "chunk_start", "clip", "subject", "unit", "recordings", "fold", "repeat", "seed"),
    *("label", "rating", "prediction", "predicted_rating", PROBABILITY, THRESHOLD),
)


def named(task: Task, members: np.ndarray) -> list[str] | list[list[str]] | list[None]:
    """For [rows, classes] of true and false, each row's class or list of classes."""
    classes = np.array(task.classes, object)
    if task.multilabel:
        names, ends = classes[members.nonzero()[1]].tolist(), members.sum(1).cumsum().tolist()
        return [names[start:end] for start, end in pairwise([0, *ends])]
    return list(classes[members.argmax(1)]) if task.classes else [None] * len(members)


def score_columns(task: Task) -> list[str]:
    rating = ["predicted_rating"] if task.rating else []
    return [*(f"score_{name}" for name in task.classes), *(f"coarse_{name}" for name in task.coarse), *rating]


def score_frame(task: Task, scores: np.ndarray, decisions: np.ndarray | None = None) -> pd.DataFrame:
    frame = pd.DataFrame(scores, columns=score_columns(task))
    frame.insert(0, "prediction", named(task, decide(task, scores) if decisions is None else decisions))
    return frame


def to_frames(fitted: Fitted, level: Level) -> Iterator[pd.DataFrame]:
    """A frame for each pass, with a row for each prediction, in the order of the user's table."""
    predictions, corpus = fitted.predictions(level), fitted.dataset.corpus
    order = corpus.as_listed(predictions.rows)
    identity, other = (part.iloc[order].reset_index(drop=True) for part in _described(fitted, predictions, level))
    rows, names = predictions.rows[order], np.array([fold.name for fold in fitted.folds], object)
    truth: dict[str, object] = {"label": named(fitted.task, predictions.truth[order])}
    truth |= {"rating": predictions.targets[order, -1]} if fitted.task.rating else {}
    screened = {PROBABILITY: predictions.probabilities, THRESHOLD: predictions.thresholds}
    for at, (seed, repeat) in enumerate(fitted.passes):
        place = {"fold": names[fitted.fold_numbers[at, rows]]}
        place |= {"repeat": repeat, "seed": seed} if fitted.folds[-1].repeat else {"seed": seed}
        scores = score_frame(fitted.task, predictions.scores[at, order], predictions.decisions[at, order])
        scores = scores.assign(**{name: values[at, order] for name, values in screened.items() if values is not None})
        yield pd.concat([identity.assign(**place, **truth), scores, other], axis=1)


def _described(fitted: Fitted, predictions: Predictions, level: Level) -> tuple[pd.DataFrame, pd.DataFrame]:
    """What each row is, and the table's other columns for it."""
    dataset, corpus, rows = fitted.dataset, fitted.dataset.corpus, predictions.rows
    other = _other_columns(corpus, fitted.task)
    subjects = pd.array([None] * len(rows) if corpus.subjects is None else corpus.subjects[rows], "string")
    if level == "subject":
        counts = np.bincount(dataset.units)[predictions.units]
        is_shared = other.groupby(dataset.units).nunique().iloc[predictions.units] == 1
        shared = other.groupby(dataset.units).first().iloc[predictions.units].where(is_shared)
        return pd.DataFrame({"subject": subjects, "recordings": counts}), shared
    recordings = [corpus.recordings[row] for row in rows]
    identity = {
        "file": [recording.name for recording in recordings],
        "start": [recording.start for recording in recordings],
        "end": np.array([recording.end for recording in recordings], float),
        **({"chunk_start": dataset.table.starts[dataset.chunks_of(np.unique(rows))]} if level == "chunk" else {}),
        "clip": dataset.clips[rows],
        "subject": subjects,
        **({"unit": predictions.units} if corpus.subjects is None else {}),
    }
    return pd.DataFrame(identity), other.iloc[rows]


def _other_columns(corpus: Corpus, task: Task) -> pd.DataFrame:
    columns: dict[str, pd.Series] = {}
    for name in corpus.other:
        shown = name
        while shown in _OWN_COLUMNS or shown in score_columns(task) or (shown != name and shown in corpus.other):
            shown += " (column)"
        if not (name == "rating" and task.rating and name in corpus.target_columns):  # it is there already
            columns[shown] = as_typed(corpus, name)
    return pd.DataFrame(columns, index=range(len(corpus)))


def first_pass(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[(frame["seed"] == 0) & (frame.get("repeat", 0) == 0)]


def from_frame(known: pd.DataFrame, numbers: dict[str, np.ndarray], task: Task) -> Predictions:
    """From the rows of the first pass, and the `numbers` of all passes: the scores, and any that screening adds."""
    column = {name: at for at, name in enumerate(task.classes)}
    labels = np.zeros((len(known), len(task.classes)), np.uint8)
    for row, label in enumerate(known["label"] if task.classes else ()):
        labels[row, [column[name] for name in (label if task.multilabel else [label])]] = 1
    targets = task.targets(labels, known["rating"].to_numpy() if task.rating else None)
    scores = numbers["scores"].reshape(-1, len(known), task.outputs)
    screened = (numbers[name].reshape(-1, len(known)) if name in numbers else None for name in (PROBABILITY, THRESHOLD))
    return Predictions(task, targets, scores, _units(known), np.arange(len(known)), *screened)


def _units(rows: pd.DataFrame) -> np.ndarray:
    if rows["subject"].notna().all():
        return pd.factorize(rows["subject"])[0]
    return rows["unit"].to_numpy() if "unit" in rows else unit_numbers(None, rows["clip"].to_numpy())  # before format 3


def folds_frames(corpus: Corpus, folds: list[Fold]) -> Iterator[pd.DataFrame]:
    """A row for each recording and fold that uses it, a part at a time.

    A recording's rows are together, so that its name is stored once and not once for each fold.
    """
    sides, spare = np.full((len(folds), len(corpus)), -1, np.int8), np.zeros((len(folds), len(corpus)), bool)
    for at, fold in enumerate(folds):
        spare[at, fold.spare] = True
        for code, side in enumerate(_SIDES):
            sides[at, getattr(fold, side)] = code
    names, listed = pd.Categorical([fold.name for fold in folds]), corpus.as_listed(np.arange(len(corpus)))
    size = max(1, FOLD_ROWS // len(folds))
    for part in np.split(listed, range(size, len(listed), size)):
        place, number = (sides[:, part].T >= 0).nonzero()
        subjects = {} if corpus.subjects is None else {"subject": pd.Categorical(corpus.subjects[part])[place]}
        yield pd.DataFrame(
            {
                "fold": names[number],
                "side": pd.Categorical.from_codes(sides[number, part[place]], _SIDES),
                "file": pd.Categorical([str(corpus.recordings[row]) for row in part])[place],
                **subjects,
                "spare": spare[number, part[place]],
            }
        )
