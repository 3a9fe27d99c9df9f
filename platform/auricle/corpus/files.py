"""One file or DataFrame as a sheet whose recordings have been looked for."""

from dataclasses import replace

from auricle.corpus import annotations
from auricle.corpus.corpus import DataSettings
from auricle.corpus.locate import Locator, base_name, is_plain_uri, parent, suffix
from auricle.corpus.readers import kaldi, textgrid
from auricle.corpus.readers.tables import read_table
from auricle.corpus.shaping import recordings_sheet
from auricle.corpus.sheet import Origin, Sheet
from auricle.storage.stamps import stamps

FOLDERS_ABOVE, NAMES_TRIED = 3, 20


def read_file(location: str, data: DataSettings, locator: Locator, notes: list[str]) -> Sheet:
    if base_name(location) in (kaldi.RECORDINGS, "segments", "utt2spk"):
        return located(kaldi.read(parent(location)), locator)
    if suffix(location) == textgrid.SUFFIX:
        return located(annotations.read_textgrid(location, locator), locator)
    table = read_table(location)
    sheet = annotations.from_table(table, locator)
    return located(recordings_sheet(table, data, locator, notes) if sheet is None else sheet, locator)


def located(sheet: Sheet, locator: Locator) -> Sheet:
    found = _find_all(sheet.files, locator)
    relative = [name for name in found if "/" in name.replace("\\", "/") and not name.startswith("/")]
    # A manifest's paths often start where its script ran. One stray path must not be sought there, in another corpus.
    if relative and not any(found[name][0] for name in relative):
        above = locator
        for _ in range(FOLDERS_ABOVE):
            above = Locator(parent(above.root))
            if any(map(above.as_typed, relative[:NAMES_TRIED])):
                found |= {name: (path, "") for name in relative if (path := above.as_typed(name))}
                break
    origins = [Origin(source, line, *found[name]) for (source, line, _, _), name in zip(sheet.origins, sheet.files)]
    return replace(sheet, origins=origins, roots=(locator.root,))


def _find_all(names: list[str], locator: Locator) -> dict[str, tuple[str, str]]:
    """Each name's path, or else why it has none."""
    found, objects = {}, stamps(filter(is_plain_uri, names))
    for name in dict.fromkeys(names):
        try:
            found[name] = name if name in objects else locator.find(name), ""
        except FileNotFoundError as error:
            found[name] = "", str(error)
    return found
