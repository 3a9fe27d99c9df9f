"""What each level of a corpus's folders stands for. Splits, folds, formats and people never become classes."""

import re

from auricle.corpus.locate import base_name
from auricle.corpus.names import PERSON, SPLITS, side_in, words
from auricle.corpus.pattern import Pattern

MOST_NUMBERED_CLASSES = 100
OTHER = "folder"
_FOLD = re.compile(r"(?:fold|cv|split)[ _-]?\d+", re.IGNORECASE)
_FORMATS = frozenset("wav wavs mp flac ogg opus aac npy mov avi webm audio audios video videos hz khz".split())
_VERSIONS = frozenset(
    "wave flash clips recordings files data raw original processed resampled mono stereo k bit".split()
)
_SET_ASIDE = frozenset("test testing validation eval evaluation holdout heldout unseen unlabelled unlabeled".split())
_PEOPLES_FOLDERS = ("subjects", "speakers", "participants", "actors", "talkers", "people")
_CLASS_WORDS = frozenset("class label category grade level stage type digit severity c".split())
_IDENTIFIER = re.compile(r"(?=(?:\D*\d){2})(?=.*[A-Za-z])[A-Za-z\d]{10,}|[\d_.-]{6,}|[0-9a-f-]{36}")


def role_of(names: set[str]) -> str:
    """A column's name for the folders of one level."""
    sides = [side_in(name) for name in names]
    is_set_aside = {name.lower().replace("-", "").replace("_", "") for name in names} & _SET_ASIDE
    plain_sides = {SPLITS.get(name.lower()) for name in names} - {None}
    if len(plain_sides) > 1 or ("train" in plain_sides and is_set_aside) or (all(sides) and len(set(sides)) > 1):
        return "split"
    if all(map(_FOLD.fullmatch, names)):
        return "fold"
    if all(map(PERSON.fullmatch, names)):
        return "subject"
    if all(sides) or is_set_aside or _are_formats(names) or any(map(_FOLD.fullmatch, names)):
        return OTHER
    return OTHER if _are_numbered(names) or _hold_two_facts(names) else "label"


def _are_formats(names: set[str]) -> bool:
    """One folder called mp3 shows it. One called wave or original may be a class."""
    spelt = [set(words(name)) for name in names]
    known = [found for found in spelt if found and found <= _FORMATS | _VERSIONS]
    return len(known) == len(names) or any(found & _FORMATS for found in known)


def _hold_two_facts(names: set[str]) -> bool:
    """Whether the names cross two lists, as OAF_angry, OAF_sad, YAF_angry and YAF_sad cross people and classes."""
    halves = [re.split(r"[_ -]", name.casefold(), maxsplit=1) for name in names]
    return all(len(two) == 2 for two in halves) and all(1 < len(set(half)) <= len(names) / 1.6 for half in zip(*halves))


def _are_numbered(names: set[str]) -> bool:
    """Classes are numbered from 0, or called so. People, sessions and batches are numbered in every other way."""
    if 2 * sum(bool(_IDENTIFIER.fullmatch(name) or PERSON.fullmatch(name)) for name in names) > len(names):
        return True
    if not all(re.fullmatch(r"\D*\d+[A-Za-z]?", name) for name in names):
        return False
    if names in ({"1", "2"}, {"-1", "1"}) or names == set(map(str, range(min(len(names), MOST_NUMBERED_CLASSES)))):
        return False
    stems = {tuple(words(re.sub(r"\d.*", "", name))) for name in names}
    return 2 * len(stems) <= len(names) and not any(_CLASS_WORDS & set(stem) for stem in stems)


def folder_columns(root: str, files: list[str], pattern: Pattern | None) -> dict[str, list[str]]:
    """A column for each level that varies, but for those that the pattern reads."""
    places = [name.split("/")[:-1] for name in files]
    depth, columns = max(map(len, places)), dict[str, list[str]]()
    levels = []
    for at in range(depth):
        names = [place[at] if at < len(place) else "" for place in places]
        if len(set(names)) > 1 and not (pattern and depth - at in pattern.named_levels):
            above = places[0][at - 1] if 0 < at <= len(places[0]) else base_name(root)
            levels.append((_certain_role(set(names) - {""}, above), names))
    roles = [role for role, _ in levels]
    for role, names in levels:
        # Of two levels of plain names, one is usually people. A wrong guess would put them on both sides of a split.
        if roles.count(role) > 1 or (pattern and role in pattern.names) or len(set(names) - {""}) < 2:
            role = OTHER
        if role == "label" and _may_be_people(levels):
            role = OTHER
        values = split_names(names) if role == "split" else names
        columns[role if role not in columns else f"{role}{len(columns) + 1}"] = values
    return columns


def _certain_role(names: set[str], above: str) -> str:
    role = role_of(names)
    if role in ("label", "subject", OTHER) and above.lower() in _PEOPLES_FOLDERS:
        return "subject"
    may_be_sessions = role == "subject" and all(len(words(name)[0]) == 1 for name in names)  # s1 and s2
    return OTHER if may_be_sessions else role


def _may_be_people(levels: list[tuple[str, list[str]]]) -> bool:
    """Whether folders that can't be placed lie within those of plain names, as in ill/0042/."""
    below = levels[[role for role, _ in levels].index("label") + 1 :]
    return any(role == OTHER and not _are_formats(set(names)) for role, names in below)


def split_names(folders: list[str]) -> list[str]:
    """The side of each folder. One that names none keeps its name, and is refused unless it is left out."""
    sides = {name: side_in(name) or name for name in set(folders)}
    return [sides[name] for name in folders]
