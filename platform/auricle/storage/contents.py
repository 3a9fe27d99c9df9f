"""Which files in a workspace are Auricle's. The folder may be shared with the user's own, which are never touched."""

import re
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from auricle.errors import Damaged
from auricle.storage.workspace import Workspace

_KEY = "[0-9a-f]{24}"
_NAME = "[^/]+-[0-9a-f]{8}"
_UNFINISHED = r"\.[0-9a-f]{32}\.partial"
# For each kind, the names of its entries and of the files in one.
_LAYOUT = {
    "features": (f"/[^/]+-{_KEY}", rf"{_KEY}\.parquet|_settings\.json|_shards\.index"),
    "fits": (f"/[^/]+-{_KEY}", rf"(merged-)?{_KEY}\.parquet"),
    "searches": (f"/{_KEY}", r"plan\.json"),
    "checkpoints": (f"/{_KEY}(?:-[0-9a-f]{{12}})?", r"[\w-]+\.safetensors|owner|epochs|auricle-[0-9a-f]{12}/.+"),
    "runs": (f"/{_NAME}", r"run\.json|plan\.json|(predictions|chunks|recordings|subjects|folds)-[0-9a-f]{8}\.parquet"),
    "models": (f"/{_NAME}", r"config\.json|MLmodel|model\.safetensors"),
    "reports": (f"/{_NAME}", r"report\.html|scores\.csv|scores\.tex"),
    "mlflow": (
        "",
        rf"mlflow\.db(-\w+|\.damaged)?|lock|server\.log|written/{_KEY}|artifacts/[0-9a-f]{{32}}/artifacts/figures/\w+\.png",
    ),
    "demo": ("/(?:hetero|hgrl|memory)", r"labels\.csv|\d+\.(mp4|wav)|s\d+_\d+\.wav"),
}
KINDS = tuple(_LAYOUT)


def entries(workspace: Workspace, kind: str) -> dict[str, dict[str, int]]:
    """Each entry of a kind, such as runs/NAME, with the size of each file that Auricle wrote in it."""
    folder, files = _LAYOUT[kind]
    ours = re.compile(f"({kind}{folder})/(?:{files}|{_UNFINISHED})")
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for name, size in workspace.files(kind).items():
        if match := ours.fullmatch(name):
            found[match[1]][name] = size
    # Other programs give their models and databases the very same file names.
    is_ours = {"models": _is_our_model, "mlflow": _is_our_database}.get(kind)
    return {entry: sizes for entry, sizes in found.items() if is_ours is None or is_ours(workspace, entry)}


def _is_our_model(workspace: Workspace, entry: str) -> bool:
    try:
        return b"auricle.reporting.serving" in workspace.read(f"{entry}/MLmodel")
    except Damaged:
        return False


def _is_our_database(workspace: Workspace, entry: str) -> bool:
    """Auricle has used the folder, and the database holds nobody else's runs."""
    database = Path(workspace.path(f"{entry}/mlflow.db"))
    if workspace.remote or not workspace.exists(f"{entry}/lock"):
        return False
    others = "SELECT 1 FROM runs WHERE run_uuid NOT IN (SELECT run_uuid FROM tags WHERE key LIKE 'auricle.%') LIMIT 1"
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            return connection.execute(others).fetchone() is None
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode != sqlite3.SQLITE_BUSY
