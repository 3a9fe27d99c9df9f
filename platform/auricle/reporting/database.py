"""The workspace's own MLflow database, which can always be made again from the runs."""

import logging
import shutil
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote, unquote

from auricle.storage.files import cache_folder, write_atomically

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)  # the last: it lacks MLflow's tables


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"  # or a % or ? in the path would lead somewhere else


def sqlite_file(uri: str) -> Path | None:
    scheme, _, rest = uri.partition(":///")
    return Path(unquote(rest.partition("?")[0])).resolve() if scheme.partition("+")[0] == "sqlite" else None


def is_sound(database: Path, thorough: bool = False) -> bool:
    """The quick check finds a file that is cut short. The thorough one reads every page."""
    if not database.is_file():
        return False
    try:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("SELECT 1 FROM runs LIMIT 1")
            (page,) = connection.execute("PRAGMA page_size").fetchone()
            checked = not thorough or connection.execute("PRAGMA quick_check").fetchone() == ("ok",)
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & 0xFF not in _DAMAGE
    return checked and database.stat().st_size % page == 0


def renew(database: Path, receipts: Path) -> None:
    """MLflow takes seconds to create one, and leaves it unopenable if stopped. So copy a finished one."""
    empty = cache_folder() / f"mlflow-{version('mlflow')}.db"
    if not is_sound(empty):
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        with tempfile.TemporaryDirectory() as scratch:
            MlflowClient(sqlite_uri(Path(scratch, "empty.db"))).search_experiments()
            write_atomically(empty, Path(scratch, "empty.db").read_bytes())
    shutil.rmtree(receipts, ignore_errors=True)
    if database.exists():  # it may hold the user's own notes and tags
        database.replace(database.with_name(f"{database.name}.damaged"))
    write_atomically(database, empty.read_bytes())


def move_artifacts(database: Path, experiment: str, location: str) -> None:
    """Point an experiment and its runs to where their artifacts are now. MLflow has no call for this."""
    with closing(sqlite3.connect(database)) as connection, connection:
        place = (location, int(experiment))
        connection.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", place)
        connection.execute(
            "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?", place
        )
