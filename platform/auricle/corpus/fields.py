"""The parts that a corpus's paths are made of, found without a pattern so that one can be proposed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from auricle.corpus.locate import without_suffix
from auricle.corpus.values import natural
from auricle.errors import listing

MOST_PARTS = 24
_SEPARATORS = re.compile(r"([-_. +#()\[\],=@]+)")
_RANDOM = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}", re.IGNORECASE)
_RUNS = (re.compile(r"\d+|[A-Z]+|[a-z]+|."), re.compile(r"\d+|[^\W\d_]+|."))


@dataclass(frozen=True)
class Field:
    values: list[str]
    level: int  # 0 is the file's name, 1 its folder's, and so on
    pieces: tuple[str, ...] = ("{}",)  # the level's pattern, with no field named
    at: int = 0  # which of the pieces this is

    @cached_property
    def distinct(self) -> list[str]:
        return sorted(set(self.values) - {""}, key=natural)

    @property
    def is_last(self) -> bool:
        return not self.level and not any("{" in piece for piece in self.pieces[self.at + 1 :])

    def __str__(self) -> str:
        part = 1 + sum("{" in piece for piece in self.pieces[: self.at])
        where = f"part {part} of the {'folder' if self.level else 'file'} names"
        if self.pieces == ("{}",):
            where = "the folders" if self.level else "the file names"
        return f"{where} ({len(self.distinct)} values: {listing(self.distinct, 4)})"


def pattern_of(named: dict[str, Field]) -> str:
    """A pattern with as many of these fields as one can hold, the first for certain."""
    levels: dict[int, list[str]] = {}
    shapes: dict[int, tuple[str, ...]] = {}
    for name, field in named.items():
        pieces = levels.setdefault(field.level, list(field.pieces))
        if shapes.setdefault(field.level, field.pieces) == field.pieces and pieces[field.at] == field.pieces[field.at]:
            pieces[field.at] = "{" + name + pieces[field.at][1:]
    return "/".join("".join(levels.get(level, ["{}"])) for level in range(max(levels), -1, -1))


def path_fields(paths: list[str]) -> list[Field]:
    """The folder levels and the parts of the file names that vary, from left to right."""
    parts = [without_suffix(path).split("/") for path in paths]
    levels = range(max(map(len, parts)) - 1, 0, -1)
    folders = (Field([one[-1 - level] if level < len(one) else "" for one in parts], level) for level in levels)
    varying = [field for field in folders if len(field.distinct) > 1]
    if len(set(map(len, parts))) > 1:  # the folders that hold everything lie at several levels
        shared = set.intersection(*map(set, {tuple(one[:-1]) for one in parts}))
        varying = [field for field in varying if len(set(field.distinct) - shared) > 1]
    fields = [field for folder in varying for field in (folder, *_parts_of(folder))]
    return [field for field in (*fields, *_name_fields([one[-1] for one in parts])) if len(field.distinct) > 1]


def _parts_of(folder: Field) -> list[Field]:
    """Where a folder's name holds several facts, as visit1_anna does."""
    found = [field for field in _name_fields(folder.distinct) if 1 < len(field.distinct) < len(folder.distinct)]
    parts = [dict(zip(folder.distinct, field.values)) for field in found]
    return [
        Field([part.get(name, "") for name in folder.values], folder.level, field.pieces, field.at)
        for field, part in zip(found, parts)
    ]


def _name_fields(names: list[str]) -> Iterator[Field]:
    if all(map(_RANDOM.fullmatch, names)):
        yield Field(names, 0)
        return
    tokens = [_SEPARATORS.split(name) for name in names]
    if len({tuple(one[1::2]) for one in tokens}) > 1 or len(tokens[0]) > 2 * MOST_PARTS:
        yield from _uneven_fields(names)
        return
    parts: list[tuple[str, list[str]]] = []
    for at, values in enumerate(map(list, zip(*tokens))):
        parts += [(values[0], [])] if at % 2 or not any(values) else _subdivided(values)
    pieces = tuple(piece for piece, _ in parts)
    yield from (Field(values, 0, pieces, at) for at, (_, values) in enumerate(parts) if values)
    if len(parts) > 1:
        yield Field(names, 0)
    else:
        yield from _by_first_run(names)


def _subdivided(values: list[str]) -> list[tuple[str, list[str]]]:
    """A token that tells most files apart may be several facts run together, as in 03a01Fa or 0302."""
    if 2 * len(set(values)) <= len(values):
        return [("{}", values)]
    for runs_in in _RUNS:
        runs = [runs_in.findall(value) for value in values]
        columns = list(map(list, zip(*runs))) if len(set(map(len, runs))) == 1 else []
        kinds = [_kind(column) for column in columns]
        is_even = all(map(str.isdecimal, kinds))  # only then does a change of case mark a boundary
        if sum(len(set(column)) > 1 for column in columns) > 1 and all(kinds) and (is_even or runs_in is _RUNS[-1]):
            return [(f"{{:{kind}}}", column) for kind, column in zip(kinds, columns)]
    return _with_counter_apart(values) or [("{}", values)]


def _kind(run: list[str]) -> str:
    if len(widths := set(map(len, run))) == 1 and max(widths) < 100:
        return str(max(widths))
    return "digits" if all(map(str.isdecimal, run)) else "letters" if all(map(str.isalpha, run)) else ""


def _with_counter_apart(values: list[str]) -> list[tuple[str, list[str]]]:
    """0101, 0102, 0201 end in a counter that starts again for each head. One running number does not."""
    if len(set(map(len, values))) > 1:
        return []
    for width in range(min(3, len(values[0]) - 1), 0, -1):
        heads, tails = [value[:-width] for value in values], [value[-width:] for value in values]
        if all(map(str.isdecimal, tails)) and 2 < len(set(heads)) <= len(values) / 1.5:
            restarts = {head for head, tail in zip(heads, tails) if int(tail) <= 1}
            if max(map(int, tails)) < min(0.8 * 10**width, len(values)) and restarts == set(heads):
                return [("{}", heads), (f"{{:{width}}}", tails)]
    return []


def _uneven_fields(names: list[str]) -> Iterator[Field]:
    """Where names have different numbers of parts, those at either end can still be told."""
    for mark in "_- .":
        parts = [name.split(mark) for name in names]
        if 2 * sum(len(one) > 1 for one in parts) < len(names):
            continue
        fewest = min(MOST_PARTS, *(len(one) for one in parts if len(one) > 1))
        for at in range(fewest - 1):
            before = ("{}", mark) * at
            yield Field(
                [one[at] if at < len(one) else "" for one in parts], 0, (*before, "{:short}", mark, "{}"), 2 * at
            )
            after = (mark, "{:short}") * (at + 1)
            yield Field([one[-1 - at] if at < len(one) else "" for one in parts], 0, ("{}", *after), 2)
        yield Field([mark.join(one[:-1]) for one in parts], 0, ("{:long}", mark, "{}"))
    yield Field(names, 0)
    yield from _by_first_run(names)


def _by_first_run(names: list[str]) -> Iterator[Field]:
    """Such as anna in anna1 and anna12b."""
    for kind, run in (("letters", re.compile(r"[^\W\d_]+(?=.)(?![^\W\d_])")), ("digits", re.compile(r"\d+(?=\D)"))):
        if all(matches := [run.match(name) for name in names]):
            yield Field([match[0] for match in matches if match], 0, (f"{{:{kind}}}", "{}"))
