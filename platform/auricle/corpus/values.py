"""What a cell's text means, in every role: a missing value, a number or a time."""

import re
import unicodedata

import pandas as pd

EXCEL_ERRORS = ("#name?", "#ref!", "#value!", "#n/a", "#div/0!", "#num!", "#null!")
ABSENT = "<NA>"  # in a column that a row's own table lacks; an empty cell could mean "no event"
# "None" is not among them, since it is a class in many corpora.
MISSING_MARKS = (
    "na",
    "n/a",
    "n.a.",
    "nan",
    "nat",
    "null",
    "\\n",
    "?",
    ".",
    "-",
    "--",
    "\u2013",
    "\u2014",
    *EXCEL_ERRORS,
)

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?")
_WHOLE = {False: re.compile(r"\+?(-?\d+)(?:\.0+)?"), True: re.compile(r"\+?(-?\d+)(?:[.,]0+)?")}
_SCIENTIFIC = re.compile(r"[-+]?\d(\.\d+[eE]\+?|[eE]\+)0?[0-5]")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)")
_WITH_UNITS = re.compile(r"(?:\d+(?:\.\d+)? ?(?:days?|h|min|m|seconds?|secs?|s|ms)\b,? ?|\d+[hm])+[\d:.]*|PT[\d.HMS]+")
_FORMULA_STARTS = ("=", "+", "-", "@")


def missing_marks(chosen: list[str] | None) -> frozenset[str]:
    return frozenset(mark.casefold() for mark in ("", ABSENT, *(MISSING_MARKS if chosen is None else chosen)))


def plain(text: str, decimal_comma: bool = False) -> str:
    """1.0 and +1 are 1. Other digits stay, since 007 and 7, or 1.1 and 1.10, may be two people."""
    spelt = text if text.isascii() else _in_ascii(text)
    if whole := _WHOLE[decimal_comma].fullmatch(spelt):
        return whole[1]
    # As NumPy saves them. A larger one is an id whose last digits a spreadsheet has lost.
    is_whole = _SCIENTIFIC.fullmatch(spelt) and float(spelt).is_integer()
    return str(int(float(spelt))) if is_whole else text


def unpadded(text: str) -> str:
    """What a spreadsheet makes of 007."""
    return text.lstrip("0") or "0" if text.isdecimal() else text


def _in_ascii(number: str) -> str:
    return unicodedata.normalize("NFKC", number).replace("\u2212", "-")


def to_number(text: str, decimal_comma: bool = False) -> float:
    """With either decimal mark. The ValueError states the rule."""
    if not _NUMBER.fullmatch(text) or not text.isascii():
        text = _in_ascii(text)
        text = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}\b)", "", text)
        if "," in text and "." in text:  # the earlier mark groups thousands
            text = text.replace(min(",.", key=text.index), "")
        if not _NUMBER.fullmatch(text):
            raise ValueError("It must be a number")
    if "," in text and not decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError("The comma could mark decimals or thousands. Write it with a point or none")
    return float(text.replace(",", "."))


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def clock_seconds(text: str) -> float | None:
    """A time that states its own unit, such as 1:02.5, 00:01:02,500, 1m2.5s, 500 ms or 0 days 00:01:02.5."""
    if is_number(text):
        return None
    if clock := _CLOCK.fullmatch(text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    text = re.sub(r"(?<=\d),(?=\d)", ".", unicodedata.normalize("NFKC", text))
    if len(text) < 50 and _WITH_UNITS.fullmatch(text):
        return pd.Timedelta(text).value / 1e9
    return None


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 2 before 10, and ignores case."""
    return [(len(p), p) if p.isdecimal() else (1 << 30, p) for p in re.split(r"(\d+)", text.casefold()) if p]


def spreadsheet_text(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    is_formula = text.lstrip()[:1] in _FORMULA_STARTS or text[:1] in ("\t", "\r")
    return f"'{text}" if is_formula and not is_number(text) else text


def from_spreadsheet_text(text: str) -> str:
    return text[1:] if text[:1] == "'" and text[1:2] in _FORMULA_STARTS else text
