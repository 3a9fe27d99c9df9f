"""scikit-learn's models, and a majority guess, on the same embeddings as memory fusion."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from auricle.corpus.corpus import Names
from auricle.corpus.labels import known_class
from auricle.corpus.task import Task
from auricle.errors import UserError
from auricle.models.base import register
from auricle.models.memory.config import TwoEmbeddings


class Classical(TwoEmbeddings):
    learner = "estimator"
    space = None
    listens: ClassVar[bool] = True  # to the sound, and not only to the covariates
    uses_seed: ClassVar[bool] = True

    def estimator(self, seed: int) -> Any:
        raise NotImplementedError

    def regressor(self, width: int, seed: int) -> Any:
        raise NotImplementedError

    def constant(self, task: Task) -> np.ndarray | None:
        """The scores of a model that gives every row the same."""
        return None

    def ratings(self, known: np.ndarray, ratings: np.ndarray, asked: np.ndarray, seed: int) -> np.ndarray:
        """The regressor learns in standard units, which its default settings are made for."""
        mean, deviation = ratings.mean(), ratings.std() or 1
        fitted = self.regressor(known.shape[1], seed).fit(known, (ratings - mean) / deviation)
        return mean + deviation * fitted.predict(asked)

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
    uses_seed = False

    c: float = Field(1.0, gt=0)

    def estimator(self, seed: int) -> Any:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=self.c, max_iter=1000)

    def regressor(self, width: int, seed: int) -> Any:
        from sklearn.linear_model import Ridge

        return Ridge(width / self.c)  # a fixed penalty would let a wide embedding fit any ratings exactly


@register
class Columns(Linear):
    """The covariates alone: what the sound has to add to."""

    name = "columns"
    listens = False


@register
class Svm(Classical):
    name = "svm"
    uses_seed = False

    c: float = Field(1.0, gt=0)

    def estimator(self, seed: int) -> Any:
        from sklearn.svm import SVC

        return SVC(C=self.c)

    def regressor(self, width: int, seed: int) -> Any:
        from sklearn.svm import SVR

        return SVR(C=self.c)


@register
class NaiveBayes(Classical):
    name = "naive_bayes"
    uses_seed = False

    def task(self, available: Task) -> Task:
        return available.keep()

    def estimator(self, seed: int) -> Any:
        from sklearn.naive_bayes import GaussianNB

        return GaussianNB()


@register
class Tree(Classical):
    name = "tree"

    def estimator(self, seed: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        return DecisionTreeClassifier(random_state=seed)

    def regressor(self, width: int, seed: int) -> Any:
        from sklearn.tree import DecisionTreeRegressor

        return DecisionTreeRegressor(random_state=seed)


@register
class Forest(Classical):
    name = "forest"

    trees: int = Field(100, ge=1, le=10_000)

    def estimator(self, seed: int) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(self.trees, random_state=seed)

    def regressor(self, width: int, seed: int) -> Any:
        from sklearn.ensemble import RandomForestRegressor

        return RandomForestRegressor(self.trees, max_features="sqrt", random_state=seed)


@register
class ExtraTrees(Forest):
    name = "extra_trees"

    def estimator(self, seed: int) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier

        return ExtraTreesClassifier(self.trees, random_state=seed)

    def regressor(self, width: int, seed: int) -> Any:
        from sklearn.ensemble import ExtraTreesRegressor

        return ExtraTreesRegressor(self.trees, max_features="sqrt", random_state=seed)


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

    def ratings(self, known: np.ndarray, ratings: np.ndarray, asked: np.ndarray, seed: int) -> np.ndarray:
        voters = [Svm(), Tree(), Forest(), ExtraTrees()]
        return np.mean([voter.ratings(known, ratings, asked, seed) for voter in voters], 0)


@register
class Majority(Classical):
    """One guess for all folds. Leaving a subject out makes its class rarer, so each fold's own count would mislead."""

    name = "majority"
    uses_seed = False

    guess: Names | None = None

    def settled(self, task: Task, labels: np.ndarray) -> Self:
        if self.guess is None:
            shares = labels.mean(0)
            chosen = [shares.argmax()] if task.single_label else np.flatnonzero(shares > 0.5).tolist()
            return self.model_copy(update={"guess": [task.classes[at] for at in chosen]})
        if task.single_label and len(self.guess) != 1:
            raise UserError(f"model.guess is {self.guess}, but each recording has one class. Name one.")
        named = [known_class(name, list(task.classes), "model.guess") for name in self.guess]
        return self.model_copy(update={"guess": named})

    def constant(self, task: Task) -> np.ndarray:
        return np.isin(task.classes, task.classes[:1] if self.guess is None else self.guess)

    def ratings(self, known: np.ndarray, ratings: np.ndarray, asked: np.ndarray, seed: int) -> np.ndarray:
        return np.full(len(asked), ratings.mean())
