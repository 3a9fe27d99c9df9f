"""Which learner fits a model, and the code that its fits depend on."""

from dataclasses import replace

from auricle.models.base import ModelConfig
from auricle.storage.code import Code
from auricle.training.estimators import EstimatorLearner
from auricle.training.learner import Learner
from auricle.training.networks import NetworkLearner
from auricle.training.probes import ProbeLearner
from auricle.training.spec import Loss

LEARNERS: dict[str, type[Learner]] = {"network": NetworkLearner, "estimator": EstimatorLearner, "probe": ProbeLearner}


def learner_of(model: ModelConfig) -> type[Learner]:
    return LEARNERS[model.learner]


def fit_code(model: ModelConfig, loss: Loss | None = None) -> Code:
    # The folds and their dataset say which chunks and targets a fit gets.
    code = Code.of(type(model), loss, modules=[learner_of(model).__module__, "auricle.evaluation.folds"])
    return replace(code, libraries=code.libraries - {"av", "soxr"})  # they decode, and the features cite them
