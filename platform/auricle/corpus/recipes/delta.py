"""DeLTA (Mitchell et al. 2022): 15 s soundscapes with 24 event classes and an annoyance rating."""

from pathlib import Path

from auricle.corpus.corpus import DataSettings
from auricle.corpus.readers.cells import simplify
from auricle.corpus.sheet import Sheet, read_sheet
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


def read(source: Path, data: DataSettings) -> tuple[Sheet, DataSettings]:
    from sklearn.model_selection import train_test_split

    workbook = min(source.rglob(WORKBOOK), default=None) if source.is_dir() else source
    if workbook is None:
        raise UserError(f"{source} holds no {WORKBOOK}. Download DeLTA (Zenodo record 7158057) into it.")
    sheet = read_sheet(str(workbook), data.file)
    events = {simplify(name) for members in HIERARCHY.values() for name in members}
    classes = [name for name in sheet.columns if simplify(name) in events]
    if missing := sorted(events - set(map(simplify, classes))):
        raise UserError(f"{workbook} lacks DeLTA's columns {', '.join(missing)}. Use the collapsed-majority workbook.")

    # The paper's split: 2200, 245 and 445 of the 2890 clips.
    rest, test = train_test_split(range(len(sheet.lines)), test_size=0.1538, random_state=42)
    _, validation = train_test_split(rest, test_size=0.1, random_state=42)
    side = dict.fromkeys(test, "test") | dict.fromkeys(validation, "validation")
    sheet.columns["split"] = [side.get(row, "train") for row in range(len(sheet.lines))]
    settings = {"label": classes, "multilabel": True, "rating": "annoyance", "hierarchy": "delta"}
    return sheet, data.model_copy(update=settings | data.model_dump(exclude_defaults=True))
