"""Scoring new recordings with a saved model."""

import os
from collections.abc import Sequence
from pathlib import Path

from auricle.cluster.storage import is_remote
from auricle.corpus.locate import join, media_files
from auricle.corpus.media import Recording
from auricle.errors import UserError
from auricle.evaluation.predictions import score_frame
from auricle.plugins import load_plugins
from auricle.settings import Tree
from auricle.training.saved import SavedModel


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
    return [Recording(name, name if is_remote(name) else os.path.abspath(name)) for name in names]


def predict(
    model: str | Path, files: Sequence[str | Path], *, weights: str | None = None, plugin: Sequence[str | Path] = ()
) -> Tree:
    """Decode, encode and score each file as in training. It needs neither Ray nor a workspace."""
    load_plugins(plugin)
    recordings, saved = (
        recordings_at([files] if isinstance(files, str | Path) else files),
        SavedModel(str(model), weights),
    )
    frame = score_frame(saved.recipe.task, saved.scores(recordings))
    frame.insert(0, "file", [recording.name for recording in recordings])
    return {"model": str(model), "predictions": frame.to_dict("records")}
