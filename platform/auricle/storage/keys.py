"""Every key, and so the one statement of what each stored result depends on.

A key covers everything that could change the result, and nothing that couldn't: no path, no file name and no order
of a table's rows. `code` is always the digest of a `storage.code.Code`.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Values = Mapping[str, Any]
NAME_DIGITS = 8  # of a key, at the end of a run's or a model's name


def fingerprint(*parts: object) -> str:
    """A digest of JSON values, arrays and bytes."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_binary).encode()).hexdigest()[:24]


def _binary(value: object) -> str:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, np.ndarray):
        return f"{value.dtype.str}{value.shape}{_binary(value.tobytes())}"
    raise TypeError(f"A key can't cover {type(value).__name__}")


def clip_key(content: str, start: float, end: float | None) -> str:
    """A recording: the digest of its file, and the stretch that is used."""
    return f"{content}@{start}-{end}" if start or end else content


def content_of(clip: str) -> str:
    return clip.partition("@")[0]


def features_folder(
    name: str, *, code: str, encoder: Values, chunking: Values, alterations: Sequence[object], form: str
) -> str:
    """`encoder` holds the pin of its weights and its precision, so that a folder never mixes two."""
    return f"features/{name}-{fingerprint(code, encoder, chunking, alterations, form)}"


def dataset_key(
    *,
    inputs: Values,
    clips: Mapping[str, list[str]],
    covariates: np.ndarray | None,
    labels: np.ndarray,
    ratings: np.ndarray | None,
    units: np.ndarray,
) -> str:
    """`inputs` has what is read of each input's folders, and `clips` each folder's recordings, in order."""
    return fingerprint(inputs, clips, covariates, labels, ratings, units)


def fits_folder(
    name: str,
    *,
    code: str,
    dataset: str,
    outputs: Sequence[object],
    model: Values,
    training: Values,
    workers: int,
    kept_as: Sequence[object] | None,
    batch: int | None,
) -> str:
    """The fits of one configuration. `workers` changes the dropout masks.

    `kept_as` has the names in and of the saved model, for a fit whose weights are kept. Each `batch` of
    permutations has a folder of its own, so that finding a few records never reads them all.
    """
    # A record holds the predictions of both checkpoints, so the choice matters only where weights are kept.
    training = training if kept_as else {**training, "checkpoint": None}
    return f"fits/{name}-{fingerprint(code, dataset, outputs, model, training, workers, kept_as, batch)}"


def fold_key(name: str, sides: Sequence[np.ndarray], labels_from: np.ndarray | None) -> str:
    return fingerprint(name, [side.astype(np.int64) for side in sides], labels_from)


def fit_key(folder: str, fold: str, seed: int) -> str:
    return fingerprint(folder, fold, seed)


def search_key(
    *, fits: str, folds: list[str], space: Values, settings: Values, metric: str, seeds: int, checkpoint: str
) -> str:
    """A sequence of trials. Budgets only say how far it is followed, so they are left out."""
    lasting = {name: value for name, value in settings.items() if name not in ("trials", "time", "space")}
    return fingerprint(fits, folds, space, lasting, metric, seeds, checkpoint)


def run_key(*, code: str, fits: Sequence[object], shown: Values) -> str:
    """`fits` has each fit's key and values, since a fit that is trained again may come out otherwise.

    `shown` is all else that the run states, such as names, notes and trials.
    """
    return fingerprint(code, fits, shown)


def model_key(*, weights: bytes, config: Values) -> str:
    return fingerprint(weights, config)


def named(start: str, key: str) -> str:
    return f"{start}-{key[:NAME_DIGITS]}"
