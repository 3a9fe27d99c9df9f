"""One class's ROC area and average precision under many weightings of the units, in bounded memory.

Only the positives' scores matter as thresholds. They are called levels, and numbered from the highest.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

WEIGHTED_VALUES = 2_000_000  # levels times draws, held at once
CACHED_VALUES = 50_000


def weighted(truth: np.ndarray, scores: np.ndarray, units: np.ndarray, by_unit: np.ndarray) -> np.ndarray:
    """[2, draws], for weights that are [units, draws]."""
    levels = np.unique(-scores[truth])

    def rows_at(rows: np.ndarray, side: str) -> sparse.csr_array:
        level = np.searchsorted(levels, -scores[rows], side)  # type: ignore[call-overload]
        return sparse.csr_array((np.ones(len(level)), (level, units[rows])), (len(levels) + 1, len(by_unit)))

    members, reaching, passing = rows_at(truth, "left"), rows_at(~truth, "left"), rows_at(~truth, "right")
    parts, step = [], max(1, WEIGHTED_VALUES // (len(levels) + 1))
    for at in range(0, by_unit.shape[1], step):
        weights = by_unit[:, at : at + step]
        positives = (members @ weights)[:-1]
        level_or_above, above = (reaching @ weights).cumsum(0), (passing @ weights).cumsum(0)
        found, total, negatives = positives.cumsum(0), positives.sum(0), above[-1]
        area = 1 - (positives * (level_or_above + above)[:-1]).sum(0) / (2 * total * negatives)
        precision = (positives * found / (found + level_or_above[:-1]).clip(min=1e-12)).sum(0) / total
        parts.append(np.stack([area, precision]))
    return np.concatenate(parts, 1)


def leaving_each_out(truth: np.ndarray, scores: np.ndarray, units: np.ndarray, count: int) -> np.ndarray:
    """[2, 1 + count]: of all rows, then without each of `count` units. It takes a unit's own part from the whole."""
    order = np.argsort(-scores)
    truth, falling, units = truth[order], -scores[order], units[order]
    levels = np.unique(falling[truth])
    width = len(levels) + 1
    # By unit and then by level. The unit numbered 0 has no rows, so leaving it out leaves the whole.
    by_unit = np.argsort(units.astype(np.min_scalar_type(count)), kind="stable")
    reached, passed = (
        ((units + 1) * width + np.searchsorted(levels, falling, side))[by_unit]  # type: ignore[call-overload]
        for side in ("left", "right")
    )
    truth = truth[by_unit]
    everyone, positives = _Places(reached, count + 1, width), _Places(reached[truth], count + 1, width)
    negatives = [_Places(places[~truth], count + 1, width) for places in (reached, passed)]
    return np.stack([_areas(positives, negatives), _precisions(positives, everyone)])


class _Places:
    """Rows, each at its unit and at the first level that counts it, in a grid of [units, width]."""

    def __init__(self, cells: np.ndarray, units: int, width: int) -> None:
        self.cells, self.width = cells, width
        self.unit, self.level = np.divmod(cells, width)
        self.starts = np.searchsorted(cells, np.arange(units + 1) * width)
        self.at_level = np.bincount(self.level, minlength=width).astype(float)
        self.counted = self.at_level.cumsum()
        self.others = len(cells) - np.diff(self.starts)  # for each unit, the rows of all others

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.unit, values, len(self.others))

    def counted_of_others(self, step: int) -> Iterator[np.ndarray]:
        """[step, width] for so many units at a time: how many rows of all other units each level counts."""
        units, firsts = len(self.others), self.starts[:-1]
        own = np.insert(np.arange(1.0, len(self.cells) + 1) - firsts[self.unit], firsts, 0)
        lasting = np.diff(np.insert(self.cells, firsts, np.arange(units) * self.width), append=units * self.width)
        edges = self.starts + np.arange(units + 1)
        for at in range(0, units, step):
            part = slice(edges[at], edges[min(at + step, units)])
            grid = np.repeat(own[part], lasting[part]).reshape(-1, self.width)
            yield np.subtract(self.counted, grid, out=grid)


def _areas(positives: _Places, negatives: list[_Places]) -> np.ndarray:
    """From the pairs in which the negative reaches the positive's score, and those in which it passes it."""
    wrong = np.zeros(len(positives.others))
    below = len(positives.cells) - positives.counted + positives.at_level
    for side in negatives:
        above = side.counted[positives.level]
        in_own_unit = np.searchsorted(side.cells, positives.cells, "right") - side.starts[positives.unit]
        wrong += above.sum() - positives.by_unit(above - in_own_unit) - side.by_unit(below[side.level])
    return 1 - wrong / (2 * positives.others * negatives[0].others)


def _precisions(positives: _Places, everyone: _Places) -> np.ndarray:
    units, step = len(positives.others), max(1, CACHED_VALUES // positives.width)
    grids = zip(range(0, units, step), positives.counted_of_others(step), everyone.counted_of_others(step))
    of_all, of_own = np.empty(units), np.empty(len(positives.cells))
    for at, found, called in grids:
        precision = np.divide(found, np.maximum(called, 1, out=called), out=found)
        own = slice(positives.starts[at], positives.starts[at + len(found)])
        of_all[at : at + step] = np.einsum("ul,l->u", precision, positives.at_level)
        of_own[own] = precision.ravel()[positives.cells[own] - at * positives.width]
    return np.where(positives.others, of_all - positives.by_unit(of_own), np.nan) / positives.others
