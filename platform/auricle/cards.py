"""Which GPU this process may use, without importing torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

# A card's number among those that the process sees; None for the processor alone; "any" for a card if there is one.
Card = int | Literal["any"] | None

_given = ContextVar[Card]("card", default="any")


@contextmanager
def given(card: Card) -> Iterator[None]:
    """An executor says so around each piece of work."""
    token = _given.set(card)
    try:
        yield
    finally:
        _given.reset(token)


def current() -> Card:
    return _given.get()
