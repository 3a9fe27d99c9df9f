"""The two failures that Auricle reports without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the input. The message gives the value, the rule and the remedy."""


class RunFailed(Exception):
    """Valid input whose training could not finish."""


def listing(items: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    names = [str(item) for item in items]
    rest = f"{separator}and {len(names) - most} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest


def bullets(items: Iterable[object], most: int = 20) -> str:
    return "\n  " + listing(items, most, "\n  ") + "\n"


def choose_from(name: str, options: Iterable[str]) -> str:
    """The remedy for an unknown name."""
    known = list(options)
    close = difflib.get_close_matches(name, known, n=1)
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {listing(known, 30)}."
