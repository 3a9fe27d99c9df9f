"""AudioSet (Gemmeke et al. 2017): its segment files, matched to the clips that the user has."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from auricle.corpus.corpus import DataSettings
from auricle.corpus.decoder import Decoder
from auricle.corpus.locate import all_files, join, kind_of, media_files, parent
from auricle.corpus.media import Recording, Unreadable, describe
from auricle.corpus.readers.tables import read_table
from auricle.corpus.shaping import refuse_excel_damage
from auricle.corpus.sheet import Sheet
from auricle.errors import UserError
from auricle.storage.files import open_file

# The 33 classes of Shirian et al. 2022, by label id.
CLASSES = {
    "/m/0k5j": "Aircraft",
    "/m/012n7d": "Ambulance (siren)",
    "/m/0199g": "Bicycle",
    "/m/015p6": "Bird",
    "/m/07qqyl4": "Boom",
    "/m/01bjv": "Bus",
    "/m/0dv5r": "Camera",
    "/m/0k4j": "Car",
    "/m/024dl": "Cash register",
    "/m/01yrx": "Cat",
    "/m/01xq0k1": "Cattle, bovinae",
    "/m/03w41f": "Church bell",
    "/m/01x3z": "Clock",
    "/m/0bt9lr": "Dog",
    "/m/02x984l": "Mechanical fan",
    "/m/0g6b5": "Fireworks",
    "/m/03fwl": "Goat",
    "/m/032s66": "Gunshot, gunfire",
    "/m/03l9g": "Hammer",
    "/m/03k3r": "Horse",
    "/m/04_sv": "Motorcycle",
    "/m/05kq4": "Ocean",
    "/m/07pyy8b": "Pant",
    "/m/068zj": "Pig",
    "/m/01m4t": "Printer",
    "/m/06mb1": "Rain",
    "/m/01b82r": "Sawing",
    "/m/0llzx": "Sewing machine",
    "/m/06_fw": "Skateboard",
    "/m/0j6m2": "Stream",
    "/m/0jb2l": "Thunderstorm",
    "/m/07jdr": "Train",
    "/m/07r04": "Truck",
}
SPLIT_FILES = {"balanced_train_segments.csv": "train", "eval_segments.csv": "test"}
ID_LENGTH = 11
CUT_CLIP_SLACK_SECONDS = 1.0


def is_segments_file(source: str) -> bool:
    with suppress(OSError), open_file(source) as file:  # the reader of tables names that
        return bool(re.search(rb"(?m)^\W*[\w-]{11}([,;\t] ?[\d.]+){2}[,;\t][ \"]*/[mgt]/", file.read(2000)))
    return False


def read(source: str, root: str, data: DataSettings, notes: list[str]) -> tuple[Sheet, DataSettings]:
    """A folder gives the paper's classes and split. One segments file gives all of its labels."""
    is_folder = kind_of(source) == "folder"
    names, tables = CLASSES, {join(source, name): side for name, side in SPLIT_FILES.items()}
    if not is_folder:
        names, tables = {}, {source: ""}
    for table in tables:
        if kind_of(table) != "file":
            raise UserError(f"{table} is missing. Download it from AudioSet's site into that folder.")
    if not names or data.classes:
        names = names | _label_names(parent(next(iter(tables))))
    segments = [(*segment, side) for table, side in tables.items() for segment in _segments(table)]
    if is_folder:
        segments = [segment for segment in segments if names.keys() & set(segment[4])]

    clips = _clips_by_id(root)
    rows = []
    with Decoder() as decoder:
        for line, video, start, end, ids, side in segments:
            if video in clips:
                # A download is either the whole video or already cut to the segment.
                whole = _seconds(decoder, join(root, clips[video])) > float(end) - float(start) + CUT_CLIP_SLACK_SECONDS
                labels = [names.get(one, one) for one in ids if one in names or not is_folder]
                rows.append(
                    (line, clips[video], start if whole else "", end if whole else "", json.dumps(labels), side)
                )
    if not rows:
        raise UserError(
            f"No clip under {root} has the YouTube id of a segment in its name. "
            "Name the clips' folder with --set data.root=FOLDER."
        )
    notes.append(f"AudioSet: {len(rows)} of the {len(segments)} listed segments have a clip here.")
    header = ["file", "start", "end", "label", *(["split"] if is_folder else [])]
    sheet = Sheet.of_records(source, [dict(zip(header, row[1:])) for row in rows], (row[0] for row in rows))
    return sheet, data.model_copy(update={"multilabel": True})


def _segments(table: str) -> Iterator[tuple[int, str, str, str, list[str]]]:
    for line, cells in read_table(table).rows:
        refuse_excel_damage(table, line, cells[0])
        if cells[0].startswith("#") or cells[0].upper() == "YTID":
            continue
        ids = re.findall(r"/[mgt]/\w+", ",".join(cells[3:]))
        if not ids or not all(re.fullmatch(r"\d+(\.\d*)?", time) for time in cells[1:3]):
            raise UserError(f"{table}, line {line} is not `id, start, end, labels`. Download the file again.")
        yield line, cells[0], cells[1], cells[2], ids


def _label_names(folder: str) -> dict[str, str]:
    index = next((name for name in all_files(folder, depth=0) if name.endswith("class_labels_indices.csv")), None)
    return {cells[1]: cells[2] for _, cells in read_table(join(folder, index)).rows[1:]} if index else {}


def _clips_by_id(root: str) -> dict[str, str]:
    """Downloaders name a clip ID, YID or ID_start_end. A video wins over the same clip's sound alone."""
    found = defaultdict(list)
    for name in media_files(root):
        stem = PurePosixPath(name).stem
        for at in (0, 1) if stem.startswith("Y") else (0,):
            if not stem[at + ID_LENGTH : at + ID_LENGTH + 1].isalnum():
                found[stem[at : at + ID_LENGTH]].append(name)
    return {video: max(names, key=lambda n: n.endswith((".mp4", ".mkv", ".webm"))) for video, names in found.items()}


def _seconds(decoder: Decoder, path: str) -> float:
    try:
        return decoder.call(describe, Recording(path, path)).seconds
    except Unreadable:
        return 0.0  # extraction reports it, with the other unreadable files
