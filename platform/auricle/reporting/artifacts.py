"""Where MLflow keeps figures. A client writes them itself, to the place that the experiment's creator chose."""

import re
import shutil
from contextlib import suppress

from auricle.reporting.database import sqlite_file

_DATABASE = re.compile(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?://")
_THROUGH_SERVER = "mlflow-artifacts:/"
# Inside a workspace, or in the user's cache for one that is remote or read-only.
_OF_A_WORKSPACE = re.compile(r"file:.*/mlflow/([0-9a-f]+/)?artifacts")


def shared_location(uri: str, experiment: str) -> str | None:
    """A place for all users. A server chooses its own; with a database, MLflow would take the current folder."""
    if not _DATABASE.match(uri):
        return None
    if (file := sqlite_file(uri)) is None:
        return _THROUGH_SERVER + experiment
    folder = file.with_name(f"{file.stem}-artifacts")
    with suppress(FileExistsError):
        folder.mkdir()
        shutil.copymode(file.parent, folder)  # whoever may write beside the database may write here
    return folder.as_uri()


def in_other_workspace(location: str, own: str) -> bool:
    return location != own and bool(_OF_A_WORKSPACE.fullmatch(location))


def obstacle(uri: str, location: str, own: str) -> str | None:
    """Why a client of `uri` must not write to `location`, with the remedy."""
    if in_other_workspace(location, own):
        return (
            f"its experiment keeps them in another workspace, {location}. "
            "Rename that experiment in MLflow, and the same command makes one that all can write to."
        )
    if location.startswith(_THROUGH_SERVER) and _DATABASE.match(uri):
        return "a database holds no files. Give --tracking the address of an MLflow server on that database."
    return None
