"""scikit-learn's models, and a majority guess, on the same embeddings as memory fusion."""

from typing import Any

import numpy as np
from pydantic import Field

from auricle.models.base import register
from auricle.models.memory.config import TwoEmbeddings


class Classical(TwoEmbeddings):
    learner = "estimator"
    space = None

    def estimator(self, seed: int) -> Any:
        raise NotImplementedError

    def fitted(self, known: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int) -> Any:
        return self.estimator(seed).fit(known, labels, sample_weight=weights)

    def scores(
        self, known: np.ndarray, labels: np.ndarray, weights: np.ndarray, asked: np.ndarray, seed: int
    ) -> np.ndarray:
        """For each row of `asked`, a share for each distinct value in `labels`."""
        from scipy.special import softmax

        fitted = self.fitted(known, labels, weights, seed)
        if hasattr(fitted, "predict_proba"):
            return fitted.predict_proba(asked)
        if not hasattr(fitted, "decision_function"):
            return fitted.predict(asked)[:, None] == np.unique(labels)
        margins = fitted.decision_function(asked)
        return softmax(margins if margins.ndim == 2 else np.stack([-margins, margins], 1), axis=1)


@register
class Linear(Classical):
    name = "linear"

    c: float = Field(1.0, gt=0)

    def estimator(self, seed: int) -> Any:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=self.c, max_iter=1000)


@register
class Svm(Classical):
    name = "svm"

    c: float = Field(1.0, gt=0)

    def estimator(self, seed: int) -> Any:
        from sklearn.svm import SVC

        return SVC(C=self.c)


@register
class NaiveBayes(Classical):
    name = "naive_bayes"

    def estimator(self, seed: int) -> Any:
        from sklearn.naive_bayes import GaussianNB

        return GaussianNB()


@register
class Tree(Classical):
    name = "tree"

    def estimator(self, seed: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        return DecisionTreeClassifier(random_state=seed)


@register
class Forest(Classical):
    name = "forest"

    trees: int = Field(100, ge=1, le=10_000)

    def estimator(self, seed: int) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(self.trees, random_state=seed)


@register
class ExtraTrees(Forest):
    name = "extra_trees"

    def estimator(self, seed: int) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier

        return ExtraTreesClassifier(self.trees, random_state=seed)


@register
class Voting(Classical):
    """The other five of the paper's classical models. Their mean score breaks ties."""

    name = "voting"

    def scores(
        self, known: np.ndarray, labels: np.ndarray, weights: np.ndarray, asked: np.ndarray, seed: int
    ) -> np.ndarray:
        voters = [Svm(), NaiveBayes(), Tree(), Forest(), ExtraTrees()]
        shares = np.stack([voter.scores(known, labels, weights, asked, seed) for voter in voters])
        votes = np.eye(shares.shape[-1])[shares.argmax(-1)].sum(0)
        return (votes + shares.mean(0)) / (len(voters) + 1)


@register
class Majority(Classical):
    name = "majority"

    def scores(
        self, known: np.ndarray, labels: np.ndarray, weights: np.ndarray, asked: np.ndarray, seed: int
    ) -> np.ndarray:
        # Leaving a subject out of a balanced corpus makes its class the minority, so a plain count is always wrong.
        # The most frequent class is taken to be the first whose count is within a fifth of the highest.
        counts = np.unique(labels, return_counts=True)[1]
        return np.tile(np.eye(len(counts))[np.argmax(counts >= 0.8 * counts.max())], (len(asked), 1))
