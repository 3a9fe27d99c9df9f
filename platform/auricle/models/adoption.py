"""Turning what a user brings into a model: a config, a scikit-learn estimator or a PyTorch Geometric module."""

import inspect
import math
import re
import sys
import types
from typing import Any, TypeVar

from auricle.errors import UserError
from auricle.models import base
from auricle.models.base import MODELS, ModelConfig
from auricle.models.estimator import FromEstimator
from auricle.models.geometric.config import PROVIDED, FromClass, FromInstance
from auricle.settings import Tree

T = TypeVar("T")

# No module has this name, so the classes made here count as the user's code, and travel to workers whole.
_MADE_HERE = "auricle_adopted"
# A setting takes its default's type first, so that a search space's 1 becomes 1.0 where that is a float.
_SETTING_TYPES: dict[type, Any] = {float: float | str | None, int: int | float | str | None}
_ANY_SETTING = bool | int | float | str | None


def register(model: T, name: str | None = None) -> T:
    """Make a model known by its name, or by `name`. It serves as a class's decorator too."""
    adopt(model, name)
    return model


def adopt(model: Any, name: str | None = None) -> Tree:
    """Register `model`, and give the `model` section of settings that stands for it."""
    if isinstance(model, ModelConfig):
        return adopt(type(model), name) | model.model_dump(mode="json", exclude_unset=True)
    config = _config_for(model, name)
    return {"name": base.register(config).name}


def _config_for(model: Any, name: str | None) -> type[ModelConfig]:
    kind = model if isinstance(model, type) else type(model)
    if issubclass(kind, ModelConfig):
        # A subclass inherits its parent's name unless it states one.
        named = name is None and "name" in vars(kind)
        return kind if named else _subclass(kind, name or _name_of(kind), {})
    torch = sys.modules.get("torch")
    if torch and issubclass(kind, torch.nn.Module):
        return (_from_class if model is kind else _from_instance)(model, name or _name_of(kind))
    if hasattr(kind, "fit") and hasattr(kind, "get_params"):
        return _from_estimator(model() if model is kind else model, name or _name_of(kind))
    raise UserError(
        f"The model {model!r} is of no kind that Auricle can train. Give a model's name, a scikit-learn estimator, "
        "a PyTorch Geometric module, or a subclass of auricle.models.ModelConfig."
    )


def _name_of(kind: type) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower().strip("_")
    return f"own_{name}" if name in MODELS.built_in else name


def _from_estimator(estimator: Any, name: str) -> type[ModelConfig]:
    from sklearn.base import clone, is_regressor

    if not hasattr(estimator, "predict"):
        raise UserError(
            f"{type(estimator).__name__} can't predict. Give a classifier, a regressor, or a Pipeline that ends in one."
        )
    regresses = hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator)
    return _subclass(FromEstimator, name, estimator.get_params(), template=clone(estimator), regresses=regresses)


def _from_class(kind: type, name: str) -> type[ModelConfig]:
    settings = {}
    for parameter in inspect.signature(kind).parameters.values():
        if parameter.name in PROVIDED or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.default is parameter.empty:
            raise UserError(
                f"{kind.__name__} needs {parameter.name!r}, which Auricle can't supply. Give it a default, "
                f"or use the parameters that Auricle fills in: {', '.join(PROVIDED)}."
            )
        settings[parameter.name] = parameter.default
    return _subclass(FromClass, name, settings, kind=kind)


def _from_instance(module: Any, name: str) -> type[ModelConfig]:
    import torch

    from auricle.models.geometric.network import untrained_copy

    with torch.random.fork_rng([]):
        torch.manual_seed(0)  # so that the weights that it happened to be built with don't enter its key
        return _subclass(FromInstance, name, {}, template=untrained_copy(module))


def _subclass(parent: type[ModelConfig], name: str, settings: Tree, **members: object) -> type[ModelConfig]:
    """A config with a field for each of `settings` that is a plain value."""
    fields = {key: value for key, value in settings.items() if _is_plain(value) and _is_free(key, parent)}
    annotations = {key: _SETTING_TYPES.get(type(value), _ANY_SETTING) for key, value in fields.items()}
    body = {"__module__": _MADE_HERE, "__annotations__": annotations, "name": name, **members, **fields}
    return types.new_class(parent.__name__, (parent,), exec_body=lambda namespace: namespace.update(body))


def _is_plain(value: object) -> bool:
    return type(value) in (bool, int, str, type(None)) or (type(value) is float and math.isfinite(value))


def _is_free(key: str, parent: type[ModelConfig]) -> bool:
    return not (key.startswith("_") or hasattr(parent, key) or key in parent.__class_vars__)
