"""Files that mark stretches of a recording: Raven's, Audacity's and Praat's."""

import os
import re
from contextlib import suppress

from auricle.corpus.locate import Locator, as_shown, bare, base_name, join, suffix
from auricle.corpus.readers import audacity, raven, textgrid
from auricle.corpus.readers.tables import Table, read_table
from auricle.corpus.sheet import Sheet
from auricle.errors import UserError

_SUFFIXES = (".txt", ".lab", textgrid.SUFFIX)


def recording_of(location: str, locator: Locator) -> str | None:
    """The recording whose name the file's starts with, as a.wav for a.Table.1.selections.txt or a_labels.txt."""
    root = bare(locator.root).rstrip("/") + "/"
    name, folder = as_shown(base_name(location)), os.path.dirname(bare(location)) + "/"
    folder = as_shown(folder.removeprefix(root))
    stems = [name[: mark.start()] for mark in re.finditer(r"\.|[_ -](?=label|annot|select)", name, re.IGNORECASE)]
    for stem in filter(locator.knows, reversed(stems)):
        for spelling in (folder + stem, stem):
            with suppress(FileNotFoundError):
                return as_shown(bare(locator.find(spelling)).removeprefix(root))
    return None


def _required_recording(location: str, locator: Locator) -> str:
    if (recording := recording_of(location, locator)) is None:
        raise UserError(
            f"{location} marks stretches of the recording of its own name, and {locator.root} holds none or several. "
            "Rename it, or name the recording's folder with --set data.root=FOLDER."
        )
    return recording


def read_textgrid(location: str, locator: Locator) -> Sheet:
    return textgrid.read(location, _required_recording(location, locator))


def from_table(table: Table, locator: Locator) -> Sheet | None:
    """None for an ordinary table."""
    if raven.matches(table):
        return raven.read(table, lambda: _required_recording(table.source, locator))
    if suffix(table.source) in _SUFFIXES and audacity.matches(table):
        lists_files = all(locator.knows(cells[0]) for _, cells in table.rows) and not recording_of(
            table.source, locator
        )
        return None if lists_files else audacity.read(table, _required_recording(table.source, locator))
    return None


def annotations_in(locator: Locator, most: int | None = None) -> list[Sheet]:
    """Those of the folder's files that annotate its recordings. Transcripts and the like are passed over."""
    found = []
    for name in [name for name in locator.files if suffix(name) in _SUFFIXES][:most]:
        location = join(locator.root, name)
        if suffix(name) == textgrid.SUFFIX:
            found.append(read_textgrid(location, locator))
        elif name.lower().endswith("selections.txt") or recording_of(location, locator):
            with_cells = read_table(location)
            found += [sheet] if (sheet := from_table(with_cells, locator)) is not None else []
    return [sheet for sheet in found if len(sheet)]
