"""Dealing labels at random, so that what belongs together still does."""

from dataclasses import replace

import numpy as np
import pandas as pd

from auricle.corpus.corpus import Corpus

MOST_UNEVEN = 2  # a subject's largest class over its smallest, for the two to change places


def shuffled(corpus: Corpus, seed: int, sides: np.ndarray | None) -> Corpus:
    units = np.array([one.path for one in corpus.recordings], object) if corpus.subjects is None else corpus.subjects
    note = f"Control: the labels are shuffled (seed {seed}), so the score should be at chance."
    dealt = corpus.relabelled(deal(corpus, units, sides, np.random.default_rng(seed)))
    return replace(dealt, notes=(*corpus.notes, note))


def deal(corpus: Corpus, units: np.ndarray, sides: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """For each recording, the one whose label it takes. Each unit gets another's labels, in random order.

    Labels stay on their side of a given split or folds, which may have been balanced by hand.
    """
    blocks = _blocks(corpus, sides)
    units = _numbered(units, blocks)
    _, first, cell = np.unique(_cells(corpus, units), return_index=True, return_inverse=True)
    return first[_exchange(units[first], blocks[first], rng)][cell]


def _numbered(names: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Each distinct pair."""
    return pd.factorize(pd.factorize(names)[0] * (numbers.max() + 1) + numbers)[0]


def _blocks(corpus: Corpus, sides: np.ndarray | None) -> np.ndarray:
    """Folds that have one label each, as when a fold is a patient, could exchange nothing."""
    if sides is not None:
        targets = pd.DataFrame(corpus.task.targets(corpus.labels, corpus.ratings))
        if targets.groupby(sides).nunique().to_numpy().max() > 1:
            return pd.factorize(sides)[0]
    return np.zeros(len(corpus), int)


def _cells(corpus: Corpus, units: np.ndarray) -> np.ndarray:
    """What gets one label. A subject's takes of one class may be one visit, and so alike whatever the class."""
    if corpus.task.single_label and corpus.ratings is None:
        cells = _numbered(units, corpus.labels.argmax(1))
        sizes, smallest = np.bincount(cells)[cells], np.full(units.max() + 1, len(units))
        np.minimum.at(smallest, units, sizes)
        if (sizes <= MOST_UNEVEN * smallest[units]).all():  # otherwise a rare class would not stay rare
            return cells
    return np.arange(len(units))


def _exchange(units: np.ndarray, blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each cell, a cell of the unit that its own drew. A unit with too few lends them again."""
    order = np.lexsort((rng.random(len(units)), units))
    _, starts, counts = np.unique(units[order], return_index=True, return_counts=True)
    block, donors = blocks[order[starts]], np.empty(len(starts), int)
    donors[np.argsort(block, kind="stable")] = np.lexsort((rng.random(len(starts)), block))
    drawn, source = np.repeat(donors, counts), np.empty(len(units), int)
    place = np.arange(len(units)) - np.repeat(starts, counts)
    lent = np.lexsort((rng.random(len(units)), units))  # a unit that draws itself is shuffled too
    source[order] = lent[starts[drawn] + place % counts[drawn]]
    return source
