"""The values that one setting of a search can take."""

import json
from typing import Any, Self

import optuna
from pydantic import Field, model_validator

from auricle.settings import Settings

Scalar = bool | int | float | str | None
Value = Scalar | list[Scalar]


class Range(Settings):
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    step: float | None = Field(None, gt=0)
    choices: list[Value] | None = Field(None, min_length=1)
    first: Value = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.choices is not None:
            if self.model_fields_set - {"choices", "first"}:
                raise ValueError("Give choices, or low and high, but not both")
        elif self.low is None or self.high is None:
            raise ValueError("Give choices, or both low and high")
        elif self.low > self.high:
            raise ValueError(f"low, {self.low:g}, is above high, {self.high:g}")
        elif self.log and (self.low <= 0 or self.step):
            raise ValueError("A log range starts above 0 and has no step")
        if self.first is not None and not self.holds(self.first):
            raise ValueError(f"first, {self.first!r}, is not among the values; change it or remove it")
        return self

    def holds(self, value: Value) -> bool:
        if self.choices is not None:
            return value in self.choices
        if not isinstance(value, int | float) or self.low is None or self.high is None:
            return False
        steps = (value - self.low) / self.step if self.step else 0
        return self.low <= value <= self.high and abs(steps - round(steps)) < 1e-6

    @property
    def examples(self) -> list[Value]:
        """All choices, or both ends."""
        return self.choices or [self.low, self.high]

    def suggest(self, trial: optuna.Trial, name: str, whole: bool) -> Value:
        if self.choices is not None:
            by_label = {label(choice): choice for choice in self.choices}
            return by_label[trial.suggest_categorical(name, list(by_label))]
        assert self.low is not None and self.high is not None
        if whole:
            return trial.suggest_int(
                name, int(self.low), int(self.high), log=self.log, step=max(1, int(self.step or 1))
            )
        return trial.suggest_float(name, self.low, self.high, log=self.log, step=self.step)


def label(value: Any) -> Scalar:
    """A value as Optuna knows it, which takes no lists."""
    return json.dumps(value) if isinstance(value, list | tuple) else value
