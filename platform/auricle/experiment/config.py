"""The resolved settings of one experiment."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from auricle.corpus.chunks import Chunking
from auricle.corpus.corpus import DataSettings, Names
from auricle.evaluation.config import Scoring
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.metrics import Metric
from auricle.evaluation.splits import Protocol
from auricle.execution.executor import Compute
from auricle.features.sound import Augment, Sound
from auricle.features.spec import FeatureSpec
from auricle.models import Auto, ModelConfig
from auricle.plugins import function_name
from auricle.settings import Settings, Tree, merge
from auricle.storage.code import Code
from auricle.training.config import TrainingConfig
from auricle.training.spec import FitSpec, Loss


def _seconds(value: Any) -> Any:
    units = {"s": 1, "m": 60, "min": 60, "h": 3600}
    if isinstance(value, str) and (unit := value.lstrip("0123456789. ").lower()) in units:
        return float(value[: -len(unit)]) * units[unit]
    return value


class SearchSettings(Settings):
    space: str | Tree | None = None
    trials: int | None = Field(None, ge=1, le=100_000)
    time: Annotated[float | None, BeforeValidator(_seconds)] = Field(None, gt=0)
    seeds: int | None = Field(None, ge=1, le=1000)
    metric: str | None = None
    racing: bool = True
    ensemble: bool = False
    confidence: float = Field(0.7, ge=0.5, lt=1)
    sampler_seed: int = Field(0, ge=0, lt=2**32)
    concurrency: int | None = Field(None, ge=1, le=256)


class Sections(Settings):
    """An experiment file's top level."""

    name: str | None = Field(None, pattern=r"^\w[\w.-]{0,79}$")
    preset: str | None = None
    seeds: int | None = Field(None, ge=1, le=10_000)
    encoder: str | None = None
    weights: str | None = None
    layers: Any = None
    layer: Any = None
    baseline: bool = True
    loss: str | None = None
    metrics: list[str] | str = []
    covariates: Names = Field([], max_length=1000)
    level: Any = None
    positive: Any = None
    operating_point: Any = None
    by: Any = None
    permutations: Any = None
    tracking: str | None = None
    data: Tree | None = None
    chunks: Tree | None = None
    sound: Tree | None = None
    augment: Tree | None = None
    inputs: dict[str, Tree] = {}
    model: Tree = {}
    training: Tree | None = None
    protocol: Tree | None = None
    search: Tree | None = None
    compute: Tree | None = None


def changes_inputs(key: str) -> bool:
    """Whether a setting can change a model's features, and not just how it learns from them."""
    return key in ("model.use", "model.modalities") or not key.startswith(("model.", "training."))


@dataclass(frozen=True)
class Experiment:
    name: str | None
    preset: str | None
    seeds: int | None
    tracking: str | None
    data: DataSettings
    chunks: Chunking
    sound: Sound
    augment: Augment
    inputs: dict[str, FeatureSpec]
    covariates: tuple[str, ...]
    model: ModelConfig
    training: TrainingConfig
    protocol: Protocol
    scoring: Scoring
    search: SearchSettings
    compute: Compute
    metrics: tuple[Metric, ...]  # the user's
    loss: Loss | None
    code: Code  # of the model, its learner and the loss
    baseline: bool  # whether the probe is scored beside a network
    given: tuple[Tree, ...]  # the layers of settings that it was resolved from

    @property
    def named_encoder(self) -> str | None:
        """The one that was given for all inputs."""
        return next((str(layer["encoder"]) for layer in reversed(self.given) if layer.get("encoder")), None)

    @property
    def ends_with_ensemble(self) -> bool:
        return self.search.ensemble or isinstance(self.model, Auto)

    def fit_spec(self, dataset: Dataset) -> FitSpec:
        table, task = dataset.table, self.model.task(dataset.corpus.task)
        covariates = 0 if table.covariates is None else table.covariates.shape[1]
        return FitSpec(self.model, self.training, table.inputs, table.widths, task, self.code, self.loss, covariates)

    def inputs_and_copies(self) -> tuple[dict[str, FeatureSpec], dict[str, list[str]]]:
        """All that is extracted, and the names of each input's augmented copies. Pictures are their own copies."""
        extracted, copies = dict(self.inputs), {name: list[str]() for name in self.inputs}
        for copy in self.augment.each_copy():
            for name, spec in self.inputs.items():
                copies[name].append(f"{name}, copy {copy.number}" if spec.encoder.hears_samples else name)
                extracted.setdefault(copies[name][-1], replace(spec, copy=copy))
        return extracted, copies

    def with_protocol(self, name: str) -> "Experiment":
        return replace(self, protocol=self.protocol.model_copy(update={"name": name}))

    def tried(self, parameters: Tree) -> "Experiment":
        """The same experiment with a trial's model and training settings."""
        tree = merge({"model": self.model.dump(), "training": self.training.dump()}, parameters)
        model, training = self.model.parse(tree["model"], "model"), TrainingConfig.parse(tree["training"], "training")
        return replace(self, model=model, training=training)

    def dump(self) -> Tree:
        """What decides the results, as an experiment file would state it."""
        return {
            "preset": self.preset,
            "seeds": self.seeds,
            "data": self.data.dump(),
            "chunks": self.chunks.dump(),
            **({"sound": self.sound.dump()} if self.sound != Sound() else {}),
            **({"augment": self.augment.dump()} if self.augment.each_copy() else {}),
            "inputs": {
                name: features.dump()["encoder"] | {"statistics": features.dump()["statistics"]}
                for name, features in self.inputs.items()
            },
            "model": {"name": self.model.name, **self.model.dump()},
            "training": self.training.dump(),
            "protocol": self.protocol.dump(),
            **self.scoring.dump(),
            **({"covariates": list(self.covariates)} if self.covariates else {}),
            **({"loss": function_name(self.loss)} if self.loss else {}),
        }
