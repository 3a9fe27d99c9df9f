"""How a run is scored."""

import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, field_validator

from auricle.corpus.corpus import Names
from auricle.settings import Settings

Level = Literal["chunk", "recording", "subject"]
MOST_PERMUTATIONS = 100_000

_MEASURE, _SHARE = r"(?P<measure>sensitivity|specificity)", r"(?P<share>\d*[.,]?\d+) ?(?P<percent>%?)"


class OperatingPoint(NamedTuple):
    measure: str  # sensitivity or specificity
    target: float

    @classmethod
    def parse(cls, text: str) -> "OperatingPoint":
        """As in sensitivity=0.9, or 90% sensitivity."""
        forms = (f"{_MEASURE}[ =:>]*{_SHARE}", f"{_SHARE} ?{_MEASURE}")
        found = next(filter(None, (re.fullmatch(form, text.strip().lower()) for form in forms)), None)
        share = float(found["share"].replace(",", ".")) if found else 0
        share /= 100 if share > 1 or (found and found["percent"]) else 1
        if not found or not 0 < share < 1:
            raise ValueError("It must be a sensitivity or a specificity between 0 and 1, as in sensitivity=0.9")
        return cls(found["measure"], share)

    def __str__(self) -> str:
        return f"{100 * self.target:g}% {self.measure}"


def _as_level(given: Any) -> Any:
    return given.lower().removesuffix("s") if isinstance(given, str) else given


class Scoring(Settings):
    level: Annotated[Level, BeforeValidator(_as_level)] = "recording"
    positive: Annotated[str | None, BeforeValidator(lambda given: given if given is None else str(given))] = None
    operating_point: str | None = None
    by: Names = Field([], max_length=20)
    permutations: int = Field(0, ge=0, le=MOST_PERMUTATIONS)

    @field_validator("operating_point")
    @classmethod
    def _in_one_spelling(cls, text: str | None) -> str | None:
        return text if text is None else str(OperatingPoint.parse(text))

    @property
    def point(self) -> OperatingPoint | None:
        return OperatingPoint.parse(self.operating_point) if self.operating_point else None
