"""A folder of recordings read as a table: a folder for each class, or Hugging Face's audiofolder."""

from pathlib import Path, PurePosixPath

from auricle.corpus.locate import media_files
from auricle.corpus.sheet import Sheet, read_sheet
from auricle.errors import UserError

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")


def _table(folder: Path) -> Path | None:
    tables = [f for f in folder.iterdir() if f.stem.lower() in ("labels", "metadata") and f.suffix in _TABLE_SUFFIXES]
    if len(tables) > 1:
        raise UserError(f"{folder} holds both {tables[0].name} and {tables[1].name}. Give the path of one.")
    return tables[0] if tables else None


def read_folder(folder: Path, file_column: str | None) -> Sheet:
    if table := _table(folder):
        sheet = read_sheet(str(table), file_column)
        tops = [
            SPLITS.get(name.replace("\\", "/").split("/")[0].lower(), "") for name in sheet.columns[sheet.file_column]
        ]
        if all(tops) and len(set(tops)) > 1 and not sheet.find("split", None, ["split"]):
            sheet.columns["split"] = tops
        return sheet
    parts = [part for part in sorted(folder.iterdir()) if part.is_dir() and part.name.lower() in SPLITS]
    if any(tables := [_table(part) for part in parts]):
        return _join_splits(folder, dict(zip(parts, tables)), file_column)
    return _class_folders(folder)


def _join_splits(folder: Path, tables: dict[Path, Path | None], file_column: str | None) -> Sheet:
    rows, lines = [], []
    for part, table in tables.items():
        if table is None:
            raise UserError(f"{part} has no metadata table, but another split has. Add one.")
        sheet = read_sheet(str(table), file_column)
        files = [f"{part.name}/{name}" for name in sheet.columns.pop(sheet.file_column)]
        rest = [{name: values[row] for name, values in sheet.columns.items()} for row in range(len(files))]
        rows += [{**others, "file": name, "split": part.name} for name, others in zip(files, rest)]
        lines += sheet.lines
    names = dict.fromkeys(name for row in rows for name in row if name != "split" or len(tables) > 1)
    return Sheet(str(folder), {name: [row.get(name, "") for row in rows] for name in names}, lines, "file")


def _class_folders(folder: Path) -> Sheet:
    files = media_files(str(folder))
    if not files:
        raise UserError(f"{folder} holds no recordings. Give a label table, or a folder with a folder for each class.")
    places = [PurePosixPath(name).parent.parts for name in files]
    # Wrappers such as data/ or audio/ hold every file, and so name nothing.
    while len({place[:1] for place in places}) == 1 and all(len(place) > 1 for place in places):
        places = [place[1:] for place in places]
    columns = {"file": files}
    for level in (0, 1):
        if all(len(place) > 1 and place[level].lower() in SPLITS for place in places):
            columns["split"] = [place[level] for place in places]
            places = [place[:level] + place[level + 1 :] for place in places]
            break
    for name, place in zip(files, places):
        if len(place) != 1:
            # Deeper folders are usually subjects; guessing wrong would put one on both sides of a split.
            raise UserError(
                f"{folder / name} is not directly inside a class's folder. Move it there, or list the "
                "recordings in a table with file, label and subject columns."
            )
    columns["label"] = [place[0] for place in places]
    return Sheet(str(folder), columns, list(range(1, len(files) + 1)), "file")
