"""Which column plays which role. One that the user didn't name is taken only where no other could be meant."""

from dataclasses import dataclass

from auricle.corpus.corpus import DataSettings
from auricle.corpus.names import SPLITS, simplify, words
from auricle.corpus.sheet import Sheet
from auricle.corpus.stretches import TimeColumns, time_columns
from auricle.errors import UserError, listing

YES, NO = frozenset(("1", "true", "yes", "y", "x")), frozenset(("0", "false", "no", "n", ""))
# 0 and 1 under such a name describe the speaker or the row, and are no event in the recording.
_NO_EVENTS = frozenset(
    "sex gender smoker smoking pregnant is has verified checked valid include exclude train test".split()
)


@dataclass(frozen=True)
class Roles:
    labels: list[str]  # one column of names, or several of 0 and 1
    subject: str | None
    split: str | None
    fold: str | None
    rating: str | None
    coarse: str | None
    times: TimeColumns


def find_roles(sheet: Sheet, data: DataSettings, notes: list[str]) -> Roles:
    labels = _chosen_labels(sheet, data.label)

    def column(role: str) -> str | None:
        chosen = getattr(data, role)
        return sheet.chosen(role, chosen) if chosen else _only(sheet, role, labels or [])

    subject, fold, coarse, rating = map(column, ("subject", "fold", "coarse", "rating"))
    if labels == [] and not data.rating:
        rating = rating or sheet.named("rating")  # with --label none, nothing else is left to learn
    split = column("split") if data.split else _usual_split(sheet, [*(labels or []), subject], notes)
    times = time_columns(sheet, data, notes)
    if labels is None:
        labels = _usual_labels(sheet, {sheet.file_column, subject, split, fold, coarse, rating, *times.used}, notes)
    if not labels and not (rating and (data.rating or data.label)):
        choice = f"Name their column with --label: {listing(sheet.columns, 30)}."
        raise UserError(f"{sheet.source} has no labels that Auricle can be sure of. {sheet.advice or choice}")
    if subject and not data.subject and simplify(subject) != "subject":
        notes.append(f"Subjects are taken from the column {subject!r}; --subject none turns that off.")
    return Roles(labels, subject, split, None if fold == split else fold, rating, coarse, times)


def _chosen_labels(sheet: Sheet, chosen: str | list[str] | None) -> list[str] | None:
    if chosen is None:
        return None
    names = chosen if isinstance(chosen, list) else [chosen] if sheet.named(chosen) else chosen.split(",")
    if sheet.advice and not any(sheet.named(name.strip()) or name.lower() == "none" for name in names):
        raise UserError(f"{sheet.source} has no column {names[0]!r} for the label. {sheet.advice}")
    return [column for name in names if (column := sheet.chosen("label", name.strip()))]


def _only(sheet: Sheet, role: str, taken: list[str]) -> str | None:
    """The role's own name settles it. Columns under its other names must agree, as a class and its number do."""
    found = [name for name in sheet.usual(role) if name not in taken]
    if role == "subject":  # `patient` may say whether a person is one
        people = [name for name in found if not is_flag(sheet, name)]
        found = people or [name for name in found if simplify(name) != "patient"]
    for other in found[1:] if found and simplify(found[0]).removesuffix("s") != role else ():
        pairs = [pair for pair in set(zip(sheet.values(found[0]), sheet.values(other))) if all(pair)]
        if not len(pairs) == len({one for one, _ in pairs}) == len({two for _, two in pairs}):
            raise UserError(
                f"In {sheet.source}, both {found[0]!r} and {other!r} could be the {role}, and they differ. "
                f"Choose with --{role} COLUMN."
            )
    return next(iter(found), None)


def _usual_split(sheet: Sheet, taken: list[str | None], notes: list[str]) -> str | None:
    """By its name, or else by holding train and test and nothing more."""

    def sides(column: str) -> set[str | None]:
        return {SPLITS.get(cell.lower()) for cell in set(sheet.columns[column])}

    named = [name for name in sheet.usual("split") if name not in taken]
    if found := next((name for name in named if any(sides(name))), None):
        return found
    notes += [
        f"The column {name!r} does not hold train, validation or test, so it is not used as a split." for name in named
    ]
    free = [name for name in sheet.columns if name not in (*taken, *sheet.usual("label"))]
    by_content = [
        name
        for name in free
        if sheet.columns[name][0].lower() in SPLITS and sides(name) - {"validation"} == {"train", "test"}
    ]
    if len(by_content) > 1:
        raise UserError(
            f"{sheet.source} has several splits: {listing(by_content)}. Choose with --set data.split=COLUMN."
        )
    notes += [f"The split is taken from the column {name!r}." for name in by_content]
    return next(iter(by_content), None)


def is_flag(sheet: Sheet, column: str) -> bool:
    return not sheet.is_empty(column) and {value.lower() for value in set(sheet.values(column))} <= YES | NO


def _usual_labels(sheet: Sheet, taken: set[str | None], notes: list[str]) -> list[str]:
    if column := _only(sheet, "label", [name for name in taken if name]) or sheet.label_column:
        return [column]
    free = [name for name in sheet.columns if name not in taken]
    flags = [name for name in free if is_flag(sheet, name)]
    could_be_label = [name for name in free if name not in flags and _has_few_values(sheet, name)]
    if len(flags) < 2 or could_be_label or any(_NO_EVENTS & set(words(name)) for name in flags):
        return []
    notes.append(f"Classes are taken from the 0/1 columns {listing(flags)}.")
    return flags


def _has_few_values(sheet: Sheet, column: str) -> bool:
    return 1 < len(set(sheet.values(column)) - {""}) <= max(2, len(sheet) / 2)
