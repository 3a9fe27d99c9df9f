"""Kaldi's data folders: wav.scp, with segments, utt2spk and any other utt2* and spk2* files beside it."""

from auricle.corpus.locate import all_files, join
from auricle.corpus.readers.cells import read_lines
from auricle.corpus.sheet import Sheet
from auricle.corpus.values import ABSENT
from auricle.errors import UserError

RECORDINGS = "wav.scp"
_COLUMNS = {"spk": "subject", "dur": "duration"}


def read(folder: str) -> Sheet:
    present, source = all_files(folder, depth=0), join(folder, RECORDINGS)
    files = _pairs(source)
    for line, entry in files.values():
        if entry.endswith("|") or entry == "-":
            raise UserError(
                f"{source}, line {line} is a command, and Auricle runs none. Put the path of the recording in its "
                "place; FLAC, SPHERE and the other usual formats need no conversion."
            )
    if "segments" in present:
        source = join(folder, "segments")
        rows = {key: (line, _segment(source, line, entry, files)) for key, (line, entry) in _pairs(source).items()}
    else:
        rows = {key: (line, {"file": entry}) for key, (line, entry) in files.items()}
    sheet = Sheet.of_records(source, [row for _, row in rows.values()], (line for line, _ in rows.values()))
    sheet = sheet.with_columns({"utterance": list(rows)})
    for kind, key_column in (("utt2", "utterance"), ("spk2", "subject")):
        for name in present:
            if (
                key_column in sheet.columns
                and name != "spk2utt"
                and (name.startswith(kind) or (name, kind) == ("text", "utt2"))
            ):
                known, column = _pairs(join(folder, name)), name.removeprefix(kind)
                values = [known[key][1] if key in known else ABSENT for key in sheet.columns[key_column]]
                sheet = sheet.with_columns({_COLUMNS.get(column, column): values})
    if sheet.columns.get("subject") == sheet.columns["utterance"]:  # Kaldi's way to say that speakers are unknown
        del sheet.columns["subject"]
    return sheet


def _pairs(location: str) -> dict[str, tuple[int, str]]:
    """Each line's key, with its number and the rest of it."""
    pairs: dict[str, tuple[int, str]] = {}
    for line, text in read_lines(location):
        key, *rest = text.split(None, 1)
        if pairs.setdefault(key, (line, "".join(rest)))[1] != "".join(rest):
            raise UserError(f"{location} has {key!r} on lines {pairs[key][0]} and {line}. Keep one.")
    return pairs


def _segment(source: str, line: int, entry: str, files: dict[str, tuple[int, str]]) -> dict[str, str]:
    recording, *times = entry.split() or [""]
    if len(times) != 2 or recording not in files:
        raise UserError(f"{source}, line {line} must hold an id, a recording in {RECORDINGS}, a start and an end.")
    return {"file": files[recording][1], "start": times[0], "end": "" if times[1] in ("-1", "-1.0") else times[1]}
