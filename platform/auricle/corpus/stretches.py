"""Which stretch of its file a row means: the columns of times, their unit, and whether they fit the files."""

import re
import statistics
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from auricle.corpus.audio import END_SLACK_SECONDS, holds_stretch
from auricle.corpus.corpus import DataSettings
from auricle.corpus.decoder import Decoder
from auricle.corpus.locate import suffix
from auricle.corpus.media import Recording, Unreadable, describe
from auricle.corpus.names import simplify
from auricle.corpus.sheet import Sheet
from auricle.corpus.values import clock_seconds, to_number
from auricle.errors import UserError, listing

ROWS_PROBED = 16
SAME_LENGTH_SECONDS = 0.06
LOWEST_RATE = 2000  # of heart sounds
_NAME = re.compile(
    r"(?:t|time|seg|segment|event|clip|utt|utterance)?(start|begin|onset|end|stop|offset|duration|dur)(time)?(?:in)?"
    r"(s|secs?|seconds|ms|msec|milliseconds|samples?|frames?)?"
)
_KINDS = {"start": "start", "begin": "start", "onset": "start", "end": "end", "stop": "end", "dur": "duration"}
_WHOLE_FILES = "--set data.start=none"
_UNITS = "If the times don't count seconds, give --set data.time_unit=samples or milliseconds"


@dataclass(frozen=True)
class TimeColumns:
    start: str | None = None
    end: str | None = None
    duration: str | None = None  # with an end, it only shows the unit of the other two

    @property
    def used(self) -> list[str]:
        return [name for name in (self.start, self.end, None if self.end else self.duration) if name]


def _parsed(column: str) -> re.Match[str] | None:
    return _NAME.fullmatch(re.sub(r"[()\[\]]", "", simplify(column)))


def _usual_times(sheet: Sheet, data: DataSettings) -> dict[str, str]:
    """A column for each of start, end, offset and duration. Those named just so come first, and samples last."""
    is_turned_off = data.start is not None and sheet.chosen("start", data.start) is None
    # UrbanSound8K's times are in the recording that a slice was cut from.
    if is_turned_off or simplify(sheet.file_column) == "slicefilename":
        return {}
    names = sorted(sheet.columns, key=lambda name: (simplify(name) not in ("start", "end"), "sample" in name.lower()))
    usual: dict[str, str] = {}
    for column in names:
        if (found := _parsed(column)) and column != data.label:
            usual.setdefault(_KINDS.get(found[1], found[1]), column)
    return usual


def time_columns(sheet: Sheet, data: DataSettings, notes: list[str]) -> TimeColumns:
    usual = _usual_times(sheet, data)
    start = sheet.chosen("start", data.start) if data.start else usual.get("start")
    # After an onset, an offset is the end. Before a duration, it is the start.
    end = sheet.chosen("end", data.end) if data.end else usual.get("end") or (usual.get("offset") if start else None)
    duration = sheet.chosen("duration", data.duration) if data.duration else usual.get("duration")
    if duration and not start and not end:
        start = usual.get("offset")
    runs_to_the_end = data.end is not None and end is None
    if not data.duration and (runs_to_the_end or not start):
        duration = None
    columns = TimeColumns(start, end, duration)
    is_guess = len(columns.used) == 1 and not (data.start or data.end or data.duration)
    return _alone(sheet, columns, notes) if is_guess else columns


def _alone(sheet: Sheet, columns: TimeColumns, notes: list[str]) -> TimeColumns:
    """An onset with no offset may be that of an illness, and a start time that of the visit."""
    (column,) = columns.used
    if simplify(column) in ("start", "end", "startseconds", "endseconds") or sheet.is_empty(column):
        return columns
    role = "start" if columns.start else "end"
    holds_times = all(map(_is_time, set(sheet.values(column)) - {""}))
    if holds_times and re.search("start|begin|end", column.lower()):
        raise UserError(
            f"In {sheet.source}, {column!r} may be where each stretch has its {role}, or some other time. "
            f"Give --set data.{role}={column} or --set data.{role}=none."
        )
    notes.append(f"The column {column!r} cuts no recording; --set data.{role}={column} would make it the {role}.")
    return TimeColumns()


def _is_time(cell: str) -> bool:
    with suppress(ValueError):
        return clock_seconds(cell) is not None or to_number(cell, True) >= 0
    return False


def read_stretches(sheet: Sheet, columns: TimeColumns, data: DataSettings) -> list[Recording]:
    """Each row's recording. One whose file is missing has its name for a path."""
    if not all(sheet.files):
        raise sheet.fault(
            sheet.files.index(""), sheet.file_column, "Every row needs a recording. Fill it in or remove the row."
        )
    if all(map(sheet.is_empty, columns.used)):
        return [Recording(name, path) for name, path in zip(sheet.files, sheet.paths())]
    unit = data.time_unit or _unit_by_duration(sheet, columns)
    with Decoder() as decoder:
        starts, ends = (_seconds(sheet, column, unit, decoder) for column in (columns.start, columns.end))
        if not columns.end:
            lengths = _seconds(sheet, columns.duration, unit, decoder)
            ends = [
                None if length is None else round((start or 0) + length, 9) for start, length in zip(starts, lengths)
            ]
        recordings = []
        for row, (name, path, start, end) in enumerate(zip(sheet.files, sheet.paths(), starts, ends)):
            if (start := start or 0.0) < 0 or (end is not None and end <= start):
                column = columns.used[0 if start < 0 else -1]
                raise sheet.fault(
                    row, column, "A stretch starts at 0 or later and ends after its start. Correct or remove it."
                )
            recordings.append(Recording(name, path, start, end))
        _refuse_other_time_line(sheet, columns, recordings, decoder, is_chosen=bool(data.start))
    return recordings


def _unit_by_duration(sheet: Sheet, columns: TimeColumns) -> str | None:
    """SpeechBrain's start and stop count samples, beside a duration in seconds."""
    if not (columns.start and columns.end and columns.duration):
        return None
    ratios = []
    for row in range(min(len(sheet), ROWS_PROBED)):
        with suppress(UserError, ZeroDivisionError):
            start, end, length = (sheet.number(row, name) for name in (columns.start, columns.end, columns.duration))
            ratios.append((end - start) / length)
    ratio = statistics.median(ratios or [1])
    if ratio >= LOWEST_RATE * 0.98:
        return "samples"
    return "milliseconds" if abs(ratio - 1000) < 20 else None


def _unit_of(column: str, otherwise: str | None) -> str:
    found = _parsed(column)
    stated = found[3] if found and found[3] else ""
    if stated.startswith("frame") and not otherwise:
        raise UserError(
            f"{column!r} counts frames, which may be samples or pictures. {_UNITS}, or give {_WHOLE_FILES}."
        )
    units = {"m": "milliseconds", "sa": "samples", "s": "seconds"}
    return next((unit for start, unit in units.items() if stated.startswith(start)), otherwise or "seconds")


def _seconds(sheet: Sheet, column: str | None, unit: str | None, decoder: Decoder) -> list[float | None]:
    if column is None:
        return [None] * len(sheet)
    unit, comma, cells = _unit_of(column, unit), column in sheet.decimal_commas, sheet.columns[column]
    rates = {path: _sample_rate(path, decoder) for path in set(sheet.paths())} if unit == "samples" else {}
    parsed: dict[str, tuple[float | None, bool]] = {}
    for cell in dict.fromkeys(cells):
        try:
            stated = None if sheet.is_missing(cell) else clock_seconds(cell)
            is_count = stated is None and not sheet.is_missing(cell)
            parsed[cell] = to_number(cell, comma) if is_count else stated, is_count
        except ValueError as error:
            remedy = f"Write a time as 62.5 or 1:02.5. If the column is no place in a recording, give {_WHOLE_FILES}"
            raise sheet.fault(cells.index(cell), column, f"{error}. {remedy}.") from None
    usual_rate = 1000 if unit == "milliseconds" else 1
    return [
        value / rates.get(path, usual_rate) if is_count and value else value
        for (value, is_count), path in zip(map(parsed.__getitem__, cells), sheet.paths())
    ]


def _sample_rate(path: str, decoder: Decoder) -> int:
    with suppress(Unreadable):  # it is named with the other unreadable files
        return decoder.call(describe, Recording(path, path)).sample_rate or 1
    return 1


def _refuse_other_time_line(
    sheet: Sheet, columns: TimeColumns, recordings: list[Recording], decoder: Decoder, is_chosen: bool
) -> None:
    """Times may be in another unit, or in the film or broadcast that each file was cut from."""
    rows = [row for row, one in enumerate(recordings) if sheet.origins[row].path and (one.start or one.end)]
    rows = [row for row in rows if suffix(recordings[row].path) != ".npy"]
    beyond, already_cut, tried = [], [], Counter[bool]()
    for row in rows[:: max(1, len(rows) // ROWS_PROBED)]:
        with suppress(Unreadable):
            one, length = recordings[row], decoder.call(describe, recordings[row]).seconds
            tried[one.start > SAME_LENGTH_SECONDS] += 1
            if one.start > SAME_LENGTH_SECONDS and one.end and abs(one.end - one.start - length) < SAME_LENGTH_SECONDS:
                already_cut.append((row, length))
            is_past_header = one.start >= length or (one.end or 0) > length + END_SLACK_SECONDS
            if length and is_past_header and not decoder.call(holds_stretch, one):
                beyond.append((row, length))
    if 2 * len(beyond) > tried.total() or (2 * len(already_cut) > tried[True] and not is_chosen):
        row, length = (beyond or already_cut)[0]
        times = listing(f"{name} is {sheet.columns[name][row]!r}" for name in columns.used)
        raise UserError(
            f"{sheet.place(row)}: {times}, but {recordings[row].name} lasts {length:.3g} s, and most rows are like it. "
            f"If the files are already cut, give {_WHOLE_FILES}. {_UNITS}."
        )
