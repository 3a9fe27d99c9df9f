"""Weighted ridge regression with an intercept, and its exact predictions with each group of rows left out.

One eigendecomposition serves every penalty: of the rows' Gram matrix, or of the columns' where there are more rows.
Rows are read a block at a time, so nothing larger than that square is held.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

Reader = Callable[[np.ndarray], np.ndarray]  # from the numbers of some rows to their [rows, width]
BLOCK_ROWS = 2048


def blocks(count: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(BLOCK_ROWS, count, BLOCK_ROWS))


class Ridge:
    """`read` gives rows whose weighted mean is 0. The targets are [rows, outputs]."""

    def __init__(self, read: Reader, width: int, targets: np.ndarray, weights: np.ndarray) -> None:
        self.read, self.roots, self.total = read, np.sqrt(weights)[:, None], weights.sum()
        self.intercept = weights @ targets / self.total
        self.targets = (targets - self.intercept) * self.roots
        self.is_wide = len(targets) <= width
        if self.is_wide:
            self.rows = self._weighted(np.arange(len(targets)))
            gram, products = self.rows @ self.rows.T, self.targets
        else:
            gram, products = np.zeros((width, width)), np.zeros((width, targets.shape[1]))
            for block in blocks(len(targets)):
                rows = self._weighted(block)
                gram += rows.T @ rows
                products += rows.T @ self.targets[block]
        values, self.vectors = np.linalg.eigh(gram)
        self.values, self.products = values.clip(min=0), self.vectors.T @ products

    def _weighted(self, rows: np.ndarray) -> np.ndarray:
        return self.read(rows) * self.roots[rows]

    def coefficients(self, penalty: float) -> np.ndarray:
        """[width, outputs]"""
        solution = self.vectors @ (self.products / (self.values + penalty)[:, None])
        return self.rows.T @ solution if self.is_wide else solution

    def left_out(self, groups: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """[penalties, rows, outputs]: each row's prediction by the regression on all other groups."""
        # In the eigenvectors' coordinates, the system is diagonal. The intercept is one more, with no penalty.
        products = self.products * np.sqrt(self.values)[:, None] if self.is_wide else self.products
        products = np.vstack([products, np.zeros(products.shape[1])])
        diagonals = np.c_[self.values + penalties[:, None], np.full(len(penalties), self.total)]
        predictions = np.empty((len(penalties), *self.targets.shape), np.float32)
        for members in _of_one_size(groups):
            rows, targets = self._rotated(members.ravel()).reshape(*members.shape, -1), self.targets[members]
            without = _by_rows if members.shape[1] <= len(products) else _by_columns
            for at, found in enumerate(without(rows, targets, diagonals, products)):
                predictions[at, members] = found / self.roots[members] + self.intercept
        return predictions

    def _rotated(self, rows: np.ndarray) -> np.ndarray:
        rotated = self.vectors[rows] * np.sqrt(self.values) if self.is_wide else self._weighted(rows) @ self.vectors
        return np.c_[rotated, self.roots[rows]]


def _of_one_size(groups: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of equally large groups, as [groups, size], in about a block at a time."""
    by_size: dict[int, list[np.ndarray]] = {}
    for members in pd.Series(groups).groupby(groups).indices.values():
        by_size.setdefault(len(members), []).append(members)
    for size, alike in by_size.items():
        at_once = max(1, BLOCK_ROWS // size)
        yield from (np.stack(alike[at : at + at_once]) for at in range(0, len(alike), at_once))


def _by_rows(
    rows: np.ndarray, targets: np.ndarray, diagonals: np.ndarray, products: np.ndarray
) -> Iterator[np.ndarray]:
    """A group's residuals without it are its residuals with it, divided by I less its block of the hat matrix."""
    for diagonal in diagonals:
        shrunk = rows / diagonal
        hat, residuals = shrunk @ rows.mT, targets - shrunk @ products
        yield targets - np.linalg.solve(np.eye(rows.shape[1]) - hat, residuals)


def _by_columns(
    rows: np.ndarray, targets: np.ndarray, diagonals: np.ndarray, products: np.ndarray
) -> Iterator[np.ndarray]:
    """For a group with more rows than columns, it is cheaper to solve again without them."""
    gram, remaining = rows.mT @ rows, products - rows.mT @ targets
    for diagonal in diagonals:
        yield rows @ np.linalg.solve(np.diag(diagonal) - gram, remaining)
