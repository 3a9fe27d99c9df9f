"""DeLTA (Mitchell et al. 2022): 15 s soundscapes with 24 event classes and an annoyance rating."""

from fnmatch import fnmatch

from auricle.corpus.corpus import DataSettings
from auricle.corpus.locate import Locator, all_files, base_name, join, kind_of
from auricle.corpus.names import simplify
from auricle.corpus.readers.tables import read_table
from auricle.corpus.shaping import recordings_sheet
from auricle.corpus.sheet import Sheet
from auricle.errors import UserError

# The grouping of Hou et al. 2023.
HIERARCHY = {
    "Vehicle": ["aircraft", "bus", "car", "general traffic", "motorcycle", "rail", "screeching brakes"],
    "Music": ["bells", "music"],
    "Animals": ["bird tweet", "dog bark"],
    "Human sounds": ["children", "laughter", "speech", "shouting", "footsteps"],
    "Alarm": ["siren", "horn"],
    "Natural sounds": ["rustling leaves", "water"],
    "Other": ["construction", "non-identifiable", "ventilation", "other"],
}
WORKBOOK = "*collapsed-majority*.xlsx"


def read(source: str, data: DataSettings, locator: Locator, notes: list[str]) -> tuple[Sheet, DataSettings]:
    from sklearn.model_selection import train_test_split

    workbook = source
    if kind_of(source) == "folder":
        found = [name for name in all_files(source) if fnmatch(base_name(name), WORKBOOK) and "~$" not in name]
        if not found:
            raise UserError(f"{source} holds no {WORKBOOK}. Download DeLTA (Zenodo record 7158057) into it.")
        workbook = join(source, found[0])
    sheet = recordings_sheet(read_table(workbook), data, locator, notes)
    events = {simplify(name) for members in HIERARCHY.values() for name in members}
    classes = [name for name in sheet.columns if simplify(name) in events]
    if missing := sorted(events - set(map(simplify, classes))):
        raise UserError(f"{workbook} lacks DeLTA's columns {', '.join(missing)}. Use the collapsed-majority workbook.")

    # The paper's split: 2200, 245 and 445 of the 2890 clips.
    rest, test = train_test_split(range(len(sheet)), test_size=0.1538, random_state=42)
    _, validation = train_test_split(rest, test_size=0.1, random_state=42)
    side = dict.fromkeys(test, "test") | dict.fromkeys(validation, "validation")
    sheet.columns["split"] = [side.get(row, "train") for row in range(len(sheet))]
    settings = {"label": classes, "multilabel": True, "rating": "annoyance", "hierarchy": "delta"}
    return sheet, data.model_copy(update=settings | data.model_dump(exclude_defaults=True))
