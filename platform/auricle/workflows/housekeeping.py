"""Seeing what a workspace holds, and freeing its space."""

from pathlib import Path

from auricle.cluster.storage import Workspace
from auricle.errors import UserError, choose_from
from auricle.evaluation.runs import Run, run_names
from auricle.settings import Tree

KINDS = ("features", "fits", "checkpoints", "runs", "models", "reports", "mlflow", "demo")


def _entries(workspace: Workspace) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for kind in KINDS:
        for name, size in workspace.files(kind).items():
            entry = kind if kind == "mlflow" or name.count("/") < 2 else "/".join(name.split("/")[:2])
            sizes[entry] = sizes.get(entry, 0) + size
    return sizes


def show(workspace: str | Path | None = None) -> Tree:
    """The bytes of each entry, and each run's headline."""
    place = Workspace.open(workspace, create=False)
    runs = {name: dict([next(iter(Run.load(place, name).metrics.items()))]) for name in run_names(place)}
    return {"workspace": place.root, "bytes": _entries(place), "runs": runs}


def free(entries: list[str], workspace: str | Path | None = None, dry_run: bool = False) -> Tree:
    """Delete whole kinds, such as "features", or single entries as `show` names them."""
    place = Workspace.open(workspace, create=False)
    sizes = _entries(place)
    for entry in entries:
        if entry not in KINDS and entry not in sizes:
            raise UserError(f"The workspace holds no {entry!r}. {choose_from(entry, [*KINDS, *sizes])}")
    chosen = {name: size for name, size in sizes.items() if name in entries or name.partition("/")[0] in entries}
    for name in () if dry_run else chosen:
        place.delete(name)
    return {"freed": chosen}
