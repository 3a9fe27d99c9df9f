"""Looking for subjects that nobody named: whatever groups the recordings as people or places would."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass

from auricle.corpus.corpus import Corpus
from auricle.corpus.fields import Field, path_fields, pattern_of
from auricle.corpus.names import PEOPLE, PERSON, words
from auricle.corpus.values import is_number, missing_marks, natural, plain
from auricle.errors import bullets, listing

MOST_NAMED = 10
# Numbers under such a name describe a recording or a person, and identify neither.
MEASURES = frozenset(
    "age duration length seconds height weight bmi rating score votes rate sr samplerate channel channels freq "
    "frequency hz db snr size bytes frames samples salience confidence".split()
)
_ATTRIBUTES = frozenset("m f male female man woman men women other yes no true false left right".split())
_COUNTER = re.compile(r"\D*(\d+)")


@dataclass(frozen=True)
class Candidate:
    name: str
    option: str  # what to type if it is the subject
    rank: tuple[bool, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.option}"


def subject_candidates(corpus: Corpus) -> list[Candidate]:
    """The likeliest first."""
    paths = [recording.path for recording in corpus.recordings]
    labels = corpus.labels.argmax(1).tolist() if corpus.task.single_label else None
    found = [*_in_columns(corpus, paths, labels), *_in_paths(paths, labels)]
    return sorted(found, key=lambda candidate: candidate.rank, reverse=True)


def ask_for_subject(candidates: list[Candidate]) -> str:
    return (
        "No subjects are named, but the recordings fall into groups. If those are people or places, folds that ignore "
        f"them overstate the score. Give the option for the one that is:{bullets(candidates, MOST_NAMED)}"
        "Or name another column with --subject COLUMN. If nothing is, give --subject none."
    )


def _groups_files(values: list[str], paths: list[str], labels: list[int] | None) -> bool:
    files_of = Counter(value for value, _ in set(zip(values, paths)) if value)
    if len(files_of) < 2 or max(files_of.values()) < 2 or 2 * values.count("") > len(values):
        return False
    if {value.casefold() for value in files_of} <= _ATTRIBUTES or (len(files_of) == 2 and max(map(len, files_of)) == 1):
        return False
    # What the label decides is another name for it, or a coarser class.
    return labels is None or len(set(zip(labels, values))) > len(set(labels))


def _rank(name: str, values: list[str], labels: list[int] | None) -> tuple[bool, ...]:
    distinct = set(values) - {""}
    looks_like_people = bool({*PEOPLE, "id"} & set(words(name))) or all(map(PERSON.fullmatch, distinct))
    has_one_label = labels is not None and len(set(zip(values, labels))) == len(set(values))
    return looks_like_people, has_one_label, not all(map(is_number, distinct)), len(distinct) > 2


def _in_columns(corpus: Corpus, paths: list[str], labels: list[int] | None) -> list[Candidate]:
    found, marks = [], missing_marks(None)
    for name, cells in corpus.unused_columns().items():
        meant = {cell: "" if cell.casefold() in marks else plain(cell).casefold() for cell in cells.unique()}
        values, distinct = [meant[cell] for cell in cells.tolist()], set(meant.values()) - {""}
        if not _is_measure(name, distinct, len(paths)) and _groups_files(values, paths, labels):
            shown = f"the column {name!r} ({len(distinct)} values: {listing(sorted(meant, key=natural), 4)})"
            found.append(Candidate(shown, f"--subject {shlex.quote(name)}", _rank(name, values, labels)))
    return found


def _is_measure(name: str, distinct: set[str], rows: int) -> bool:
    """By its name, or by fractions that hardly repeat."""
    if "id" in words(name) or not all(map(is_number, distinct)):
        return False
    has_fractions = not all(number.lstrip("-").isdecimal() for number in distinct)
    return bool(MEASURES & set(words(name))) or (has_fractions and 2 * len(distinct) > rows)


def _in_paths(paths: list[str], labels: list[int] | None) -> list[Candidate]:
    last_row = {path: row for row, path in enumerate(paths)}
    one_label_each = labels is not None and len(set(zip(paths, labels))) == len(last_row)
    labels = [labels[row] for row in last_row.values()] if labels and one_label_each else None
    paths, found, seen = list(last_row), [], []
    fields = path_fields(paths)
    for field in fields:
        if field.values not in seen and _groups_files(field.values, paths, labels):
            seen.append(field.values)
            if not _is_counter(field, fields, labels) and not _is_chance(field):
                option = f"--pattern {shlex.quote(pattern_of({'subject': field}))}"
                found.append(Candidate(str(field), option, _rank("", field.values, labels)))
    return found


def _is_counter(field: Field, fields: list[Field], labels: list[int] | None) -> bool:
    """Whether names end in a number that runs through each class or folder, as in dog/1.wav and cat/1.wav."""
    if not field.is_last or any(map(PERSON.fullmatch, field.distinct)):
        return False
    numbers = [_COUNTER.fullmatch(value) for value in field.distinct]
    if not all(numbers) or len({re.sub(r"\d+", "", value) for value in field.distinct}) > 1:
        return False
    whole_names = fields[-1].values if not fields[-1].level else []
    if any(PERSON.search(name) and set(PEOPLE) & set(words(name)) for name in whole_names[:1]):
        return False
    runs = list(zip(*(one.values for one in fields if one.level), labels or [0] * len(field.values)))
    is_dense = max(int(number[1]) for number in numbers if number) <= 2 * len(field.values)
    return is_dense and len(set(zip(runs, field.values))) == len(field.values)


def _is_chance(field: Field) -> bool:
    """Random ids with a - or _ in them share a short piece now and then."""
    sizes = Counter(field.values)
    in_groups = [value for value, size in sizes.items() if size > 1]
    return max(map(len, in_groups)) < 3 and len(sizes) > 0.9 * len(field.values) and max(map(len, sizes)) > 6
