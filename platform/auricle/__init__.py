"""Experiments and hyperparameter search for audio graph models."""

import importlib
from importlib.metadata import version
from typing import Any

from auricle.errors import RunFailed, UserError
from auricle.privacy import silence_telemetry

silence_telemetry()

__version__ = version("auricle")

# Imported on first use, so that the command line and the workers start quickly.
_WORKFLOWS = {
    "check": "checking",
    "compare": "comparing",
    "evaluate": "evaluating",
    "extract": "session",
    "predict": "predicting",
    "report": "viewing",
    "sweep": "sweeping",
    "train": "training",
    "ui": "viewing",
}
__all__ = ["RunFailed", "UserError"]
__all__ += list(_WORKFLOWS)


def __getattr__(name: str) -> Any:
    if name not in _WORKFLOWS:
        raise AttributeError(f"module 'auricle' has no attribute {name!r}")
    return getattr(importlib.import_module(f"auricle.workflows.{_WORKFLOWS[name]}"), name)
