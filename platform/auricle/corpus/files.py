"""One file or DataFrame as a sheet whose recordings have been looked for."""

from dataclasses import replace

from auricle.corpus import annotations
from auricle.corpus.corpus import DataSettings
from auricle.corpus.header import recordings_sheet
from auricle.corpus.locate import Locator, base_name, parent, suffix
from auricle.corpus.readers import kaldi, textgrid
from auricle.corpus.readers.tables import read_table
from auricle.corpus.sheet import Origin, Sheet


def read_file(location: str, data: DataSettings, locator: Locator, notes: list[str]) -> Sheet:
    if base_name(location) in (kaldi.RECORDINGS, "segments", "utt2spk"):
        return located(kaldi.read(parent(location)), locator)
    if suffix(location) == textgrid.SUFFIX:
        return located(annotations.read_textgrid(location, locator), locator)
    table = read_table(location)
    sheet = annotations.from_table(table, locator)
    return located(recordings_sheet(table, data, locator, notes) if sheet is None else sheet, locator)


def located(sheet: Sheet, locator: Locator) -> Sheet:
    found: dict[str, tuple[str, str]] = {}
    for name in dict.fromkeys(sheet.files):
        try:
            found[name] = locator.find(name), ""
        except FileNotFoundError as error:
            found[name] = "", str(error)
    origins = [Origin(source, line, *found[name]) for (source, line, _, _), name in zip(sheet.origins, sheet.files)]
    return replace(sheet, origins=origins, roots=(locator.root,))
