"""Seeing what a workspace holds, and freeing its space."""

from collections.abc import Sequence

from auricle.api.request import Location, command
from auricle.api.results import Contents, Freed
from auricle.api.run_results import RunResult
from auricle.errors import Damaged, UserError, choose_from
from auricle.evaluation.runs import Run, run_names
from auricle.storage import contents
from auricle.storage.workspace import Workspace


def _entries(workspace: Workspace) -> dict[str, dict[str, int]]:
    return {entry: files for kind in contents.KINDS for entry, files in contents.entries(workspace, kind).items()}


@command
def show(workspace: Location | None = None) -> Contents:
    """The bytes of each entry, and each run's headline."""
    place, headlines, notes = Workspace.open(workspace, create=False), {}, []
    for name in run_names(place):
        try:
            metric, estimate = next(iter(Run.load(place, name).metrics.items()))
            headlines[name] = {metric: estimate}
        except Damaged as error:
            notes.append(str(error))
    sizes = {entry: sum(files.values()) for entry, files in _entries(place).items()}
    return Contents(workspace=place.root, bytes=sizes, runs=headlines, notes=notes)


@command
def free(entries: Sequence[str | RunResult], workspace: Location | None = None, dry_run: bool = False) -> Freed:
    """Delete whole kinds, such as "features", entries as `show` names them, or runs. Only Auricle's own files go."""
    given = [entries] if isinstance(entries, str | RunResult) else entries
    homes = (one.stored.workspace.root for one in given if isinstance(one, RunResult))
    place = Workspace.open(workspace or next(homes, None), create=False)
    wanted, held = [f"runs/{one.name}" if isinstance(one, RunResult) else one for one in given], _entries(place)
    for entry in wanted:
        if entry not in contents.KINDS and entry not in held:
            raise UserError(f"The workspace holds no {entry!r}. {choose_from(entry, [*contents.KINDS, *held])}")
    chosen = {entry: files for entry, files in held.items() if entry in wanted or entry.partition("/")[0] in wanted}
    for files in () if dry_run else chosen.values():
        # What shows an entry to be Auricle's goes last, so that an interrupted deletion can be finished.
        place.delete(sorted(files, key=lambda name: name.endswith(("/MLmodel", "/lock"))))
    return Freed(freed={entry: sum(files.values()) for entry, files in chosen.items()})
