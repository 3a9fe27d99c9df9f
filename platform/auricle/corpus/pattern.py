"""Columns from the recordings' paths, by a pattern such as {subject}/{label}_{}."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from auricle.corpus.locate import is_media, without_suffix
from auricle.corpus.names import simplify
from auricle.corpus.sheet import Sheet
from auricle.errors import UserError, bullets

_FIELD = re.compile(r"\{([^{}:/]*)(?::([^{}]*))?\}")
_LEAST, _MOST = "[^/]+?", "[^/]+"
_KINDS = {"digits": "[0-9]+", "letters": r"\pL+", "short": _LEAST, "long": _MOST}
_ROLES = ("subject", "label", "split", "fold")


@dataclass(frozen=True)
class Pattern:
    text: str
    literals: list[str]  # one more than there are fields
    fields: list[tuple[str, str]]  # a name or "", and a width, a kind or ""

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        typed = text.strip().replace("\\", "/")
        pieces = _FIELD.split(typed.rpartition(".")[0] if is_media(typed) else typed)
        literals = pieces[::3]
        fields = [(name.strip(), (kind or "").strip()) for name, kind in zip(pieces[1::3], pieces[2::3])]
        if re.search("[{}]", "".join(literals)) or not any(name for name, _ in fields):
            raise UserError(
                f"--pattern {text} needs a name in each pair of braces that it keeps, as in '{{subject}}_{{}}'."
            )
        for _, kind in fields:
            if kind and kind not in _KINDS and not re.fullmatch(r"[1-9]\d?", kind):
                raise UserError(f"--pattern {text} has :{kind}. After a colon comes a width, or {', '.join(_KINDS)}.")
        for (_, kind), between, (_, next_kind) in zip(fields, literals[1:], fields[1:]):
            if not (kind or between or next_kind):
                raise UserError(
                    f"--pattern {text} has two fields with nothing between. Give one a width, as in {{label:2}}."
                )
        return cls(text, literals, fields)

    @property
    def names(self) -> set[str]:
        return {simplify(name) for name, _ in self.fields if name}

    @property
    def _levels(self) -> list[int]:
        """For each field: 0 in the file's name, 1 in its folder's, and so on."""
        return ["".join(self.literals[at + 1 :]).count("/") for at in range(len(self.fields))]

    @property
    def named_levels(self) -> set[int]:
        return {level for level, (name, _) in zip(self._levels, self.fields) if name}

    def read(self, paths: list[str], free: str | None = None) -> list[list[str] | None]:
        """Each path's fields. One with no width takes as little as it can, and a level's last {} takes the rest.

        `free` is another rule for all such fields. RE2 takes linear time, whatever the pattern.
        """
        rests = {level: at for at, (level, field) in enumerate(zip(self._levels, self.fields)) if field == ("", "")}
        expression = "(?i)(?:^|/)" + re.escape(self.literals[0])
        for at, ((name, kind), literal) in enumerate(zip(self.fields, self.literals[1:])):
            own = _KINDS.get(kind) or (
                f"[^/]{{{kind}}}" if kind else free or (_MOST if at in rests.values() else _LEAST)
            )
            expression += f"(?P<field{at}>{own if name or kind else own.replace('+', '*')}){re.escape(literal)}"
        found = pc.extract_regex(pa.array(paths, pa.large_string()), expression + "$")
        return [match and list(match.values()) for match in found.to_pylist()]


def apply_pattern(sheet: Sheet, pattern: Pattern) -> Sheet:
    paths = list(map(without_suffix, sheet.paths()))
    readings = pattern.read(paths)
    if unfit := [sheet.files[row] for row, reading in enumerate(readings) if reading is None]:
        raise UserError(
            f"{len(unfit)} of {len(sheet)} paths don't fit --pattern {pattern.text}:{bullets(dict.fromkeys(unfit), 5)}"
            f"Correct the pattern, or leave them out with --where 'file!={unfit[0]}', in which * stands for anything."
        )
    for at, (name, _) in enumerate(pattern.fields):
        if name:
            values = [reading[at] for reading in readings if reading]
            if simplify(name) in _ROLES and not any(kind in ("short", "long") for _, kind in pattern.fields):
                _refuse_two_readings(pattern, at, paths, values)
            sheet = _with_column(sheet, name, values)
    return sheet


def _refuse_two_readings(pattern: Pattern, at: int, paths: list[str], values: list[str]) -> None:
    """Among names such as cat_1, dog_bark_1 may hold the class dog or dog_bark."""

    def form(value: str) -> str:
        return re.sub(r"\d+", "0", value)

    for free in (_MOST, _LEAST):
        others = [reading[at] for reading in pattern.read(paths, free) if reading]
        certain = {form(value) for value, other in zip(values, others) if value == other}
        for path, value, other in zip(paths, values, others):
            if certain and value != other and (form(value) not in certain or form(other) in certain):
                name = pattern.fields[at][0]
                raise UserError(
                    f"With --pattern {pattern.text}, the {name} of {path.rpartition('/')[2]} could be {value!r} or "
                    f"{other!r}. Write {{{name}:long}} for the longer, or {{{name}:short}} for the shorter."
                )


def _with_column(sheet: Sheet, name: str, values: list[str]) -> Sheet:
    if (known := sheet.named(name)) is None:
        return sheet.with_columns({name: values})
    from_paths = sheet.with_columns({known: values})
    for row, (given, found) in enumerate(zip(sheet.values(known), from_paths.values(known))):
        if given and given.casefold().lstrip("0") != found.casefold().lstrip("0"):
            raise sheet.fault(row, known, f"By --pattern it is {found!r}. Correct it, or give that field another name.")
    return from_paths
