"""Search spaces, read from YAML and checked against the settings that they vary."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import Field, create_model, model_validator

from auricle.errors import UserError, choose_from
from auricle.experiment.config import Experiment
from auricle.settings import Settings, Tree, read_yaml

Value = bool | int | float | str | None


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

    def distribution(self, whole: bool) -> BaseDistribution:
        if self.choices is not None:
            return CategoricalDistribution(self.choices)
        assert self.low is not None and self.high is not None
        if whole:
            return IntDistribution(int(self.low), int(self.high), self.log, max(1, int(self.step or 1)))
        return FloatDistribution(self.low, self.high, self.log, self.step)


@dataclass(frozen=True)
class Space:
    ranges: dict[str, Range]
    distributions: dict[str, BaseDistribution]
    first: Tree
    own: Tree  # the experiment's settings, where the space holds them

    def without(self, keys: set[str]) -> "Space":
        if not set(self.ranges) - keys:
            raise UserError("Every setting in the search space is fixed or has no effect here. Use `auricle evaluate`.")
        return Space(*({key: value for key, value in part.items() if key not in keys} for part in vars(self).values()))

    def dump(self) -> Tree:
        return {key: found.model_dump(exclude_defaults=True) for key, found in self.ranges.items()}


def default_space(experiment: Experiment) -> Path:
    if experiment.model.space is None:
        raise UserError(f"The model {experiment.model.name} has no search space of its own. Give one with --space.")
    here = Path(__file__).parent
    # A job's own search_spaces/ comes first, then the wheel's copy or a checkout's.
    folders = [Path("search_spaces"), here / "spaces", here.parents[2] / "search_spaces"]
    files = (folder / f"{name}.yaml" for name in (experiment.model.name, experiment.model.space) for folder in folders)
    return next(file for file in files if file.is_file())


def _entries(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if not prefix and key in ("model", "training") and isinstance(value, dict):
            yield from _entries(value, f"{key}.")
        else:
            yield f"{prefix}{key}", {"choices": value} if isinstance(value, list | tuple) else value


def load_space(experiment: Experiment) -> Space:
    given = experiment.search.space or default_space(experiment)
    tree, source = (given, "") if isinstance(given, dict) else (read_yaml(Path(given)), f" {given}")
    sections = {"model": experiment.model, "training": experiment.training}
    known = {f"{name}.{field}": (section, field) for name, section in sections.items() for field in section.dump()}
    space = Space({}, {}, {}, {})
    for key, entry in _entries(tree):
        try:
            if key not in known:
                raise UserError(f"{key!r} is not a setting that can be searched. {choose_from(key, known)}")
            if not isinstance(entry, dict):
                raise UserError(f"{key} is {entry!r}. Give it `choices`, or `low` and `high`.")
            (section, field), found = known[key], Range.parse(entry, key)
            values = [_alone(section, field, value, key) for value in found.choices or (found.low, found.high)]
            if found.choices is None and not all(type(value) in (int, float) for value in values):
                raise UserError(f"{key} is not a number. Give it `choices`.")
        except UserError as error:
            raise UserError(f"In the search space{source}: {error}") from None
        space.ranges[key], space.distributions[key] = (
            found,
            found.distribution(whole=all(type(value) is int for value in values)),
        )
        if found.holds(first := found.first if "first" in found.model_fields_set else getattr(section, field)):
            space.first[key] = first
        if found.holds(getattr(section, field)):
            space.own[key] = getattr(section, field)
    if space.ranges.keys() & {"model.targets", "model.modalities", "model.use"}:
        raise UserError("A search can't vary a model's inputs or targets. List them as variants of an experiment file.")
    return space


def _alone(section: Settings, field: str, value: Value, key: str) -> Any:
    """Validate one value by its own field. Whether it goes with the others depends on the trial."""
    info = type(section).model_fields[field]
    single = create_model("Single", __base__=Settings, **{field: (info.annotation, info)})  # type: ignore[call-overload]
    return getattr(single.parse({field: value}, key.partition(".")[0]), field)
