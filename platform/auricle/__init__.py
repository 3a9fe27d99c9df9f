"""Experiments and hyperparameter search for audio graph models."""

import importlib
from typing import TYPE_CHECKING, Any

from auricle.errors import RunFailed, UserError
from auricle.privacy import silence_telemetry

silence_telemetry()

__version__ = "0.6.0"

# Imported on first use, so that the command line and the workers start quickly.
_EXPORTS = {
    "api": ["workspace"],
    "api.checking": ["check"],
    "api.comparing": ["compare"],
    "api.evaluating": ["evaluate"],
    "api.extracting": ["extract"],
    "api.predicting": ["predict"],
    "api.results": ["Audit", "Comparison", "CorpusTable", "Estimate", "Extraction", "Predicted", "ReportFiles"],
    "api.run_results": ["RunResult", "SweepResult", "TrainResult", "open_run"],
    "api.sweeping": ["sweep"],
    "api.tabulating": ["table"],
    "api.training": ["train"],
    "api.viewing": ["report", "ui"],
    "evaluation.metrics": ["Metric", "register_metric"],
    "training.spec": ["register_loss"],
}
__all__ = ["RunFailed", "UserError"]
__all__ += [name for names in _EXPORTS.values() for name in names]

if TYPE_CHECKING:
    from auricle.api import workspace as workspace
    from auricle.api.checking import check as check
    from auricle.api.comparing import compare as compare
    from auricle.api.evaluating import evaluate as evaluate
    from auricle.api.extracting import extract as extract
    from auricle.api.predicting import predict as predict
    from auricle.api.results import Audit as Audit
    from auricle.api.results import Comparison as Comparison
    from auricle.api.results import CorpusTable as CorpusTable
    from auricle.api.results import Estimate as Estimate
    from auricle.api.results import Extraction as Extraction
    from auricle.api.results import Predicted as Predicted
    from auricle.api.results import ReportFiles as ReportFiles
    from auricle.api.run_results import RunResult as RunResult
    from auricle.api.run_results import SweepResult as SweepResult
    from auricle.api.run_results import TrainResult as TrainResult
    from auricle.api.run_results import open_run as open_run
    from auricle.api.sweeping import sweep as sweep
    from auricle.api.tabulating import table as table
    from auricle.api.training import train as train
    from auricle.api.viewing import report as report
    from auricle.api.viewing import ui as ui
    from auricle.evaluation.metrics import Metric as Metric
    from auricle.evaluation.metrics import register_metric as register_metric
    from auricle.training.spec import register_loss as register_loss
else:

    def __getattr__(name: str) -> Any:
        if name in ("features", "models", "plugins", "testing"):
            return importlib.import_module(f"auricle.{name}")
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(__import__(f"auricle.{module}", fromlist=[name]), name)
        raise AttributeError(f"module 'auricle' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*globals(), *__all__])
