"""Lets `mlflow.pyfunc.load_model` open a saved model's folder."""

from typing import Any

import pandas as pd

from auricle.corpus.media import Recording
from auricle.evaluation.frames import score_frame
from auricle.inference.saved import SavedModel


class _Served:
    def __init__(self, model: SavedModel) -> None:
        self.model = model

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """Takes a list of paths, or a table with a `file` column."""
        files = map(str, model_input["file"] if isinstance(model_input, pd.DataFrame | dict) else model_input)
        return score_frame(self.model.spec.task, self.model.scores([Recording(file, file) for file in files]))


def _load_pyfunc(path: str) -> _Served:
    return _Served(SavedModel(path))
