"""--where: keeping the rows that meet a comparison. It is parsed, and never run as code."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from auricle.corpus.corpus import DataSettings
from auricle.corpus.names import SPLITS, USUAL_COLUMNS, simplify
from auricle.corpus.sheet import Sheet
from auricle.corpus.values import clock_seconds, is_number, natural, plain, to_number, unpadded
from auricle.errors import UserError, choose_from

_COMPARISON = re.compile(r"([^<>=!]+)(<=|>=|!=|==|=|<|>)([^<>=]*)")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Condition:
    text: str
    column: str
    sign: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if (found := _COMPARISON.fullmatch(text)) is None:
            raise UserError(
                f"--where {text!r} must be one comparison, such as 'age<30' or 'site=north,south'. "
                "The signs are =, !=, <, <=, > and >=. Repeat the option for each further comparison."
            )
        column, sign, value = (re.sub(r"""^(["'`])(.*)\1$""", r"\2", part.strip()) for part in found.groups())
        return cls(text, column, sign, value)

    def is_on_files(self, sheet: Sheet) -> bool:
        return (sheet.named(self.column) or simplify(self.column)) in (sheet.file_column, "file")


def keep_matching(sheet: Sheet, conditions: list[Condition], data: DataSettings, notes: list[str]) -> Sheet:
    for condition in conditions:
        column = _column(sheet, condition, data)
        values = sheet.values(column)
        meets = _ordered(sheet, column, condition) if condition.sign in _ORDERS else _equal(sheet, column, condition)
        kept = {value for value in dict.fromkeys(values) if meets(value)}
        rows = [row for row, value in enumerate(values) if value in kept]
        if not rows:
            known = choose_from(condition.value, sorted(set(values) - {""}, key=natural)[:1000])
            raise UserError(f"No row of {sheet.source} meets --where {condition.text!r}. {known}")
        lacking = f" {values.count('')} have no {column}." if "" in values and condition.value else ""
        notes.append(f"{len(rows)} of {len(sheet)} rows meet {condition.text}.{lacking}")
        sheet = sheet.take(rows)
    return sheet


def _column(sheet: Sheet, condition: Condition, data: DataSettings) -> str:
    """By its name, or by its role."""
    if condition.is_on_files(sheet):
        return sheet.file_column
    role, column = simplify(condition.column), sheet.named(condition.column)
    if column is None and role in USUAL_COLUMNS and not isinstance(getattr(data, role), list):
        column = sheet.find(role, getattr(data, role))
    if column is None:
        known = choose_from(condition.column, sheet.columns)
        raise UserError(f"{sheet.source} has no column {condition.column!r} for --where. {known}")
    return column


def _equal(sheet: Sheet, column: str, condition: Condition) -> Callable[[str], bool]:
    is_split = column in sheet.usual("split")

    def spelt(text: str) -> str:
        text = "" if sheet.is_missing(text) else " ".join(plain(text).casefold().replace("\\", "/").split())
        if is_number(text) and not text.isdecimal() and "," not in text:
            return repr(float(text))
        return SPLITS.get(text, text) if is_split else text

    cells = set(map(spelt, set(sheet.columns[column])))
    whole = spelt(condition.value)
    wanted = {whole} if whole in cells else {spelt(part.strip()) for part in condition.value.split(",")}
    # 7 finds 07, unless a row has 7 itself.
    wanted |= {cell for cell in cells if unpadded(cell) in wanted - cells}
    globs = [re.sub(r"([\[?])", r"[\1]", one) for one in wanted if "*" in one]
    if condition.sign != "!=" and len(wanted) > 1:
        for one in sorted(wanted - cells):
            if "*" not in one and not one.isdecimal():
                raise UserError(f"No row has the {column} {one!r} of --where. {choose_from(one, sorted(cells)[:1000])}")

    def meets(value: str) -> bool:
        found = spelt(value) in wanted or (bool(value) and any(fnmatchcase(spelt(value), glob) for glob in globs))
        return found != (condition.sign == "!=")

    return meets


def _ordered(sheet: Sheet, column: str, condition: Condition) -> Callable[[str], bool]:
    by_date = bool(_DATE.fullmatch(condition.value))

    def size(text: str, decimal_comma: bool = False) -> str | float:
        if by_date:
            if not _DATE.match(text):
                raise ValueError("It must be a date such as 2024-01-31")
            return text[:10]
        return to_number(text, decimal_comma) if (seconds := clock_seconds(text)) is None else seconds

    try:
        bound = size(condition.value)
    except ValueError as error:
        raise UserError(
            f"--where {condition.text!r} compares with {condition.value!r}. {error}, a time or a date."
        ) from None

    def meets(value: str) -> bool:
        try:
            return bool(value) and _ORDERS[condition.sign](size(value, column in sheet.decimal_commas), bound)
        except ValueError as error:
            rule = f"{error} for --where {condition.text!r}. Correct it, or first give --where '{column}!={value}'."
            raise sheet.fault(sheet.values(column).index(value), column, rule) from None

    return meets
