"""Scoring new recordings with a saved model."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from auricle.api.request import Location, command
from auricle.api.results import Predicted
from auricle.api.run_results import RunResult
from auricle.corpus.corpus import DataSettings
from auricle.corpus.locate import Locator, as_shown, join, media_files
from auricle.corpus.media import Recording
from auricle.corpus.readers.tables import frame_table
from auricle.corpus.shaping import recordings_sheet
from auricle.errors import UserError
from auricle.evaluation.frames import score_frame
from auricle.inference.saved import SavedModel
from auricle.plugins import load_plugins
from auricle.storage.files import is_remote


def recordings_at(files: Sequence[str | Path]) -> list[Recording]:
    """A folder stands for the recordings in it."""
    names = [
        name
        for file in map(str, files)
        for name in ([join(file, n) for n in media_files(file)] if os.path.isdir(file) else [file])
    ]
    for name in names:
        if not is_remote(name) and not os.path.isfile(name):
            raise UserError(f"{name} is not a file. Check the path.")
    if not names:
        raise UserError("There is nothing to score. Give recordings, or a folder that holds some.")
    return [Recording(as_shown(name), name if is_remote(name) else os.path.abspath(name)) for name in names]


@command
def predict(
    model: Location | RunResult,
    files: Location | Iterable[Location] | pd.DataFrame,
    *,
    weights: Location | None = None,
    plugin: Location | Sequence[Location] = (),
) -> Predicted:
    """Decode, encode and score each file as in training. It needs neither Ray nor a workspace.

    `model` is what `train` returned, or its folder. A DataFrame's files are in its column `file`.
    """
    load_plugins(plugin)
    if isinstance(model, RunResult) and "model" not in model:
        raise UserError("This result holds no model, since only `train` saves one. Give what `auricle.train` returned.")
    folder = str(model["model"] if isinstance(model, RunResult) else model)
    if isinstance(files, pd.DataFrame):
        sheet = recordings_sheet(frame_table("The DataFrame", files), DataSettings(), Locator("."), [])
        files = sheet.filled(sheet.file_column)
    recordings = recordings_at([files] if isinstance(files, str | Path) else list(files))
    saved = SavedModel(folder, None if weights is None else str(weights))
    frame = score_frame(saved.spec.task, saved.scores(recordings))
    frame.insert(0, "file", [recording.name for recording in recordings])
    return Predicted(model=folder, predictions=frame.to_dict("records"))
