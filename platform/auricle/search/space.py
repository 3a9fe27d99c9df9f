"""Search spaces, read from YAML and checked against the settings that they vary."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from pydantic import create_model

from auricle.errors import UserError, choose_from
from auricle.experiment.config import Experiment, changes_inputs
from auricle.experiment.layers import varied
from auricle.models import MODELS, Auto
from auricle.search.ranges import Range, Value, label
from auricle.settings import Settings, Tree, read_yaml

MOST_SHAPES = 500
_SECTIONS = ("model", "training", "chunks", "sound", "augment")


class Dimension(NamedTuple):
    key: str
    model: str | None  # the only one that it applies to
    range: Range
    whole: bool = False

    @property
    def name(self) -> str:
        return f"{self.model}/{self.key}" if self.model else self.key

    @property
    def rank(self) -> int:
        """The model, then the encoders, decide which other settings there are."""
        leading = {"model": 0, "model.use": 1, "model.modalities": 1, "encoder": 2}
        return leading.get(self.key, 3 if self.key.endswith(".encoder") else 4)


@dataclass(frozen=True)
class Space:
    experiment: Experiment
    dimensions: list[Dimension]  # by rank
    # By the dimensions' names.
    first: Tree = field(default_factory=dict)
    own: Tree = field(default_factory=dict)  # the experiment's settings, where the space holds them
    shapes: dict[str, Experiment] = field(default_factory=dict)  # for each choice of model and encoders

    @property
    def ranges(self) -> dict[str, Range]:
        return {dimension.name: dimension.range for dimension in self.dimensions}

    @property
    def models(self) -> list[Value]:
        """Those that it chooses among."""
        return next((one.range.examples for one in self.dimensions if one.key == "model"), [])

    @property
    def starts_elsewhere(self) -> bool:
        """Whether the experiment's own settings are the second trial, so that no search ends below where it began."""
        return any(self.first.get(name) != value for name, value in self.own.items() if name != "model")

    def starts(self) -> list[Tree]:
        """The first trials, as Optuna takes them. Every model has one with its own settings."""
        others = [self.own | {"model": model} for model in self.models if model != self.first["model"]]
        starts = [self.first, *[self.first | self.own] * self.starts_elsewhere, *others]
        return [{name: label(value) for name, value in start.items()} for start in starts]

    def first_inputs(self) -> Tree:
        """Those of the first trial's parameters that decide its features."""
        chosen = self._parameters(lambda dimension: self.first.get(dimension.name))
        return {key: value for key, value in chosen.items() if changes_inputs(key)}

    def suggest(self, trial: optuna.Trial) -> Tree:
        """A trial's parameters, in the form that `set` takes."""
        return self._parameters(lambda one: one.range.suggest(trial, one.name, one.whole))

    def _parameters(self, choose: Callable[[Dimension], Value]) -> Tree:
        chosen: Tree = {}
        leading: Tree = {}
        for dimension in self.dimensions:
            if dimension.key not in chosen and _applies(dimension, self.shape(leading)):
                chosen[dimension.key] = choose(dimension)
                leading |= {dimension.key: chosen[dimension.key]} if dimension.rank < 4 else {}
        return chosen

    def shape(self, leading: Tree) -> Experiment:
        if (key := repr(leading)) not in self.shapes:
            self.shapes[key] = varied(self.experiment, leading) if leading else self.experiment
        return self.shapes[key]

    def without(self, names: set[str]) -> "Space":
        """Less the dimensions with these names or keys."""
        kept = [one for one in self.dimensions if not {one.name, one.key} & names]
        if not kept and not isinstance(self.experiment.model, Auto):
            raise UserError("Every setting in the search space is fixed or has no effect here. Use `auricle evaluate`.")
        first, own = ({one.name: part[one.name] for one in kept if one.name in part} for part in (self.first, self.own))
        return replace(self, dimensions=kept, first=first, own=own)

    def dump(self) -> Tree:
        return {name: found.model_dump(exclude_defaults=True) for name, found in self.ranges.items()}


def _settings(experiment: Experiment) -> dict[str, tuple[Settings, str]]:
    """Each searchable key that one field holds, with the settings that have that field."""
    sections: dict[str, Settings] = {name: getattr(experiment, name) for name in _SECTIONS}
    sections |= {f"inputs.{name}": spec.encoder for name, spec in experiment.inputs.items()}
    known = {f"{name}.{one}": (part, one) for name, part in sections.items() for one in type(part).model_fields}
    everywhere = {one: place for place in reversed(known.values()) if (one := place[1]) in ("layer", "layers")}
    return known | {one: place for one, place in everywhere.items() if place[0] is not experiment.model}


def _others(experiment: Experiment) -> Tree:
    """The other searchable keys, with their values."""
    others: Tree = {"model": experiment.model.name, "encoder": experiment.named_encoder or "whisper-base"}
    for name, spec in experiment.inputs.items():
        others |= {f"inputs.{name}.encoder": spec.encoder.name, f"inputs.{name}.statistics": list(spec.statistics)}
    return others


def _applies(dimension: Dimension, experiment: Experiment) -> bool:
    is_known = dimension.key in _settings(experiment) or dimension.key in _others(experiment)
    return is_known and dimension.model in (None, experiment.model.name)


def default_space(experiment: Experiment) -> Path:
    if experiment.model.space is None:
        raise UserError(f"The model {experiment.model.name} has no search space of its own. Give one with --space.")
    here = Path(__file__).parent
    # A job's own search_spaces/ comes first, then the wheel's copy or a checkout's.
    folders = [Path("search_spaces"), here / "spaces", here.parents[2] / "search_spaces"]
    files = (folder / f"{name}.yaml" for name in (experiment.model.name, experiment.model.space) for folder in folders)
    return next(file for file in files if file.is_file())


def _entries(tree: Tree, prefix: str = "", model: str | None = None) -> Iterator[Dimension]:
    for given, value in tree.items():
        key = f"{prefix}{given}"
        is_section = isinstance(value, dict) and not (key == "model" and "choices" in value)
        if is_section and (key in (*_SECTIONS, "inputs") or (key.startswith("inputs.") and key.count(".") == 1)):
            yield from _entries(value, f"{key}.", model)
        elif is_section and not model and key.lower() in MODELS.entries:
            yield from _entries(value, model=key.lower())
        elif isinstance(value, dict | list | tuple):
            key = key.removesuffix(".name") if key == "model.name" else key
            yield Dimension(key, model, Range.parse(value if isinstance(value, dict) else {"choices": value}, key))
        else:
            raise UserError(f"{key} is {value!r}. Give it `choices`, or `low` and `high`.")


def load_space(experiment: Experiment, fixed: frozenset[str] = frozenset()) -> Space:
    """What is `fixed` is checked, but not searched."""
    given = experiment.search.space or default_space(experiment)
    tree, source = (given, "") if isinstance(given, dict) else (read_yaml(Path(given)), f" {given}")
    try:
        # A model's own range for a setting comes before the general one, and so takes its place.
        dimensions = sorted(_entries(tree), key=lambda one: (one.rank, one.model is None))
        space, shapes = Space(experiment, []), [Tree()]
        for dimension in dimensions:
            # A model's own space serves any encoder, though not all have layers.
            if experiment.search.space or dimension.key != "layers" or _applies(dimension, experiment):
                shapes = _add(space, dimension, shapes)
    except UserError as error:
        raise UserError(f"In the search space{source}: {error}") from None
    return space.without(set(fixed))


def _add(space: Space, dimension: Dimension, shapes: list[Tree]) -> list[Tree]:
    """`shapes` are the choices of model and encoders so far. They come back with this dimension's."""
    key, found, name = dimension.key, dimension.range, dimension.name
    if key == "model.targets":
        raise UserError("A search can't vary a model's targets. List them as variants of an experiment file.")
    suited = [leading for leading in shapes if _applies(dimension, space.shape(leading))]
    if not suited and dimension.model and all(space.shape(one).model.name != dimension.model for one in shapes):
        raise UserError(f"It has settings for {dimension.model}, which no trial would be. List that under `model`.")
    if not suited:
        known = {key for leading in shapes for part in (_settings, _others) for key in part(space.shape(leading))}
        raise UserError(f"{key!r} is not a setting that can be searched. {choose_from(key, sorted(known))}")
    experiment = space.shape(suited[0])
    if place := _settings(experiment).get(key):
        values, own = [_alone(*place, value, key) for value in found.examples], place[0].dump()[place[1]]
    else:
        values, own = found.examples, _others(experiment)[key]
        for value in values:
            if isinstance(varied(space.experiment, suited[0] | {key: value}).model, Auto) and key == "model":
                raise UserError("auto is a search itself, so it can't be one of the models.")
    if found.choices is None and not all(type(value) in (int, float) for value in values):
        raise UserError(f"{key} is not a number. Give it `choices`.")
    space.dimensions.append(dimension._replace(whole=all(type(value) is int for value in values)))
    if found.holds(own):
        space.own[name] = own
    if "first" in found.model_fields_set or name in space.own:
        space.first[name] = found.first if "first" in found.model_fields_set else own
    elif changes_inputs(key):  # the first trial's features are needed before anything is proposed
        space.first[name] = values[0] if found.choices is None else found.choices[0]
    if dimension.rank == 4:
        return shapes
    wider = [leading | {key: value} for leading in suited if key not in leading for value in found.examples]
    if len(wider) > MOST_SHAPES:
        raise UserError(f"Its models and encoders make more than {MOST_SHAPES} combinations. Remove some.")
    return wider + [leading for leading in shapes if leading not in suited or key in leading]


def _alone(section: Settings, field: str, value: Value, key: str) -> Any:
    """Validate one value by its own field. Whether it goes with the others depends on the trial."""
    info = type(section).model_fields[field]
    single = create_model("Single", __base__=Settings, **{field: (info.annotation, info)})  # type: ignore[call-overload]
    return getattr(single.parse({field: value}, key.rpartition(".")[0]), field)
