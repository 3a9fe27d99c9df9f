"""Counting each recording once, whether it is listed twice or stored twice."""

from collections import defaultdict

import numpy as np

from auricle.corpus.copies import sound_keys
from auricle.corpus.corpus import Corpus, DataSettings
from auricle.corpus.sheet import Sheet
from auricle.corpus.values import clock_seconds, is_number
from auricle.storage.files import Spread


def merge_repeated_rows(corpus: Corpus, sheet: Sheet, data: DataSettings, notes: list[str]) -> np.ndarray:
    """The rows to keep. In a multi-label table, a recording's rows add up to its labels, in its first row."""
    first: dict[tuple[object, ...], int] = {}
    sides = [values for values in (corpus.subjects, corpus.splits, corpus.folds) if values is not None]
    keys = zip(*zip(*((one.path, one.start, one.end) for one in corpus.recordings)), *sides)
    repeats = [(row, earlier) for row, key in enumerate(keys) if (earlier := first.setdefault(key, row)) != row]
    if repeats and not data.start and not data.skip_duplicates:
        _refuse_unread_times(corpus, sheet, repeats)
    disputed = set()
    for row, earlier in repeats:
        rated_twice = corpus.ratings is not None and corpus.ratings[earlier] != corpus.ratings[row]
        if rated_twice or (not corpus.task.multilabel and (corpus.labels[earlier] != corpus.labels[row]).any()):
            if not data.skip_duplicates:
                both = "" if rated_twice else ", or set data.multilabel=true to use both"
                rule = f"Line {sheet.origins[earlier].line} labels it differently. Keep one row{both}."
                raise sheet.fault(row, sheet.file_column, f"{rule} --skip-duplicates leaves such recordings out.")
            disputed.add(earlier)
        corpus.labels[earlier] |= corpus.labels[row]
    if repeats:
        notes.append(f"{len(repeats)} rows repeat an earlier recording, which counts once.")
    if disputed:
        notes.append(f"Left out {len(disputed)} recordings whose rows disagree about their label.")
    return np.array([row for row in first.values() if row not in disputed], int)


def _refuse_unread_times(corpus: Corpus, sheet: Sheet, repeats: list[tuple[int, int]]) -> None:
    """Rows of one file that differ in their numbers are likely stretches, in columns of unusual names."""
    whole = [(row, earlier) for row, earlier in repeats if corpus.recordings[row].end is None]
    for column in corpus.unused_columns() if whole else ():
        values = sheet.values(column)
        is_index = all(map(str.isdecimal, values)) and np.all(np.diff([int(value[-18:]) for value in values]) == 1)
        if is_index or not all(is_number(value) or clock_seconds(value) is not None for value in set(values) if value):
            continue
        for row, earlier in whole:
            if values[row] != values[earlier]:
                raise sheet.fault(
                    row,
                    column,
                    f"Line {sheet.origins[earlier].line} has the same recording with {values[earlier]!r}. If these are "
                    "stretches, give --set data.start=COLUMN and --set data.end=COLUMN. To count it once, give "
                    "--skip-duplicates.",
                )


def without_copies(corpus: Corpus, spread: Spread | None = None) -> Corpus:
    """One of each set of copies, a test recording for choice. Where their labels differ, none can be trusted."""
    groups, sounds = defaultdict(list), sound_keys(corpus.recordings, corpus.digests, spread)
    for row, (sound, one) in enumerate(zip(sounds, corpus.recordings)):
        groups[sound, one.start, one.end].append(row)

    def preference(row: int) -> tuple[bool, str]:
        return corpus.splits is not None and corpus.splits[row] != "test", corpus.recordings[row].name

    causes = {}
    for kept, *others in (sorted(rows, key=preference) for rows in groups.values() if len(rows) > 1):
        if (corpus.labels[others] != corpus.labels[kept]).any():
            causes[kept] = f"its copy {corpus.recordings[others[0]]} has another label"
        causes |= dict.fromkeys(others, f"a copy of {corpus.recordings[kept]}")
    return corpus.without(causes)
