"""Patterns to offer for a folder whose classes can't be told."""

import shlex

from auricle.corpus.fields import Field, path_fields, pattern_of
from auricle.corpus.levels import role_of
from auricle.errors import UserError, bullets


def refuse_if_folders_may_be_people(folder: str, files: list[str], classes: list[str]) -> None:
    """anna/happy_1.wav and happy/anna_1.wav have one shape."""
    fields = path_fields(files)
    if (folders := next((field for field in fields if field.level and field.values == classes), None)) is None:
        return
    for field in fields:
        is_part_of_name = not field.level and field.pieces != ("{}",)
        is_word = all(map(str.isalpha, field.distinct)) and max(map(len, field.distinct)) > 1
        if is_part_of_name and is_word and len(set(zip(field.values, classes))) >= 2 * len(field.distinct):
            raise UserError(
                f"In {folder}, {folders} and {field} could each be the classes or the people. Give one of:"
                + bullets(
                    f"--pattern {shlex.quote(pattern_of({'label': label, 'subject': subject}))}"
                    for label, subject in ((folders, field), (field, folders))
                )
                + "If the folders are the classes and nothing is a person or place, give --subject none."
            )


def propose_pattern(files: list[str]) -> str:
    """What the paths are made of, and a pattern to start from."""
    fields = [field for field in path_fields(files) if field.level or len(field.distinct) < len(files)]
    if not fields:
        return "Nothing in the names repeats, so put the labels in a table, and give its path."
    listed = bullets(f"{field}: {pattern_of({'NAME': field})}" for field in fields)
    guess = shlex.quote(pattern_of(_guessed_roles(fields)))
    return (
        f"The paths, such as {files[0]}, vary in:{listed}Say which is the label and which the subject with a pattern, "
        f"perhaps --pattern {guess}. Labels that are in a table come with --join TABLE."
    )


def _guessed_roles(fields: list[Field]) -> dict[str, Field]:
    def same_groups(one: Field, other: Field) -> bool:
        return len(set(zip(one.values, other.values))) == len(one.distinct) == len(other.distinct)

    roles = {id(field): role_of(set(field.distinct)) for field in fields}
    free = [field for field in fields if not field.level or roles[id(field)] not in ("split", "fold")] or fields
    people = [field for field in free if roles[id(field)] == "subject"]
    subject = next((field for field in reversed(free) if people and same_groups(field, people[0])), None)
    rest = [field for field in free if not (subject and same_groups(field, subject))]
    rest = [field for field in rest if not field.is_last] or rest  # names tend to end in a counter
    worded = [field for field in rest if roles[id(field)] == "label"]
    if worded:
        label = max(worded, key=lambda field: (field.level, len(field.distinct) > 2))
    elif rest and (subject or len(rest) > 1):
        label = sorted(rest, key=lambda field: len(field.distinct))[-1 if subject else -2]
    else:
        return {"subject": subject or (rest or free)[0]}
    others = [field for field in rest if not same_groups(field, label)]
    subject = subject or max(others, key=lambda field: len(field.distinct), default=None)
    return {"label": label} | ({"subject": subject} if subject else {})
