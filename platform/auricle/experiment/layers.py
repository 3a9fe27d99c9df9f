"""Laying settings over each other: defaults, preset, file, variant, command line."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path

from auricle.corpus.chunks import Chunking
from auricle.corpus.corpus import DataSettings
from auricle.corpus.task import Task
from auricle.errors import UserError, choose_from, listing
from auricle.evaluation.config import Scoring
from auricle.evaluation.metrics import METRICS
from auricle.evaluation.splits import Protocol
from auricle.execution.executor import Compute
from auricle.experiment.config import Experiment, SearchSettings, Sections
from auricle.features import ENCODERS
from auricle.features.encoder import Pretrained, name_encoder, parse_encoder
from auricle.features.sound import Augment, Sound
from auricle.features.spec import STATISTICS, FeatureSpec
from auricle.models import MODELS, Auto, ModelConfig, Need
from auricle.settings import Tree, merge, read_yaml
from auricle.training.config import TrainingConfig
from auricle.training.learners import fit_code, learner_of
from auricle.training.spec import LOSSES

PRESETS = Path(__file__).parent / "presets"
BEST_ENCODERS = {"audio": "whisper", "video": "timm"}
# The memory paper's schedule for its ten groups.
LOSGO = {
    "training": {"epochs": 80, "patience": 15, "patience_from": 20, "schedule": "constant", "decay_after_epochs": 50}
}
_SHORT_FORMS = {"model": "name", "protocol": "name", "data": "path"}


def expand(layer: Mapping[str, object]) -> Tree:
    """A layer as a nested tree, with `model: memory` and the like written out."""
    tree: Tree = {}
    for key, value in layer.items():
        key = str(key).strip()
        if key in _SHORT_FORMS and isinstance(value, str):
            key = f"{key}.{_SHORT_FORMS[key]}"
        if value is not None or "." in key:
            tree = merge(tree, {key: value})
    Sections.parse({key: value for key, value in tree.items() if key != "inputs"}, "")
    inputs = tree.get("inputs", {})
    if isinstance(inputs, dict):
        inputs = {name: {"encoder": given} if isinstance(given, str) else given for name, given in inputs.items()}
    for name, given in Sections.parse({"inputs": inputs}, "").inputs.items():
        named = name_encoder(str(given["encoder"])) if "encoder" in given else {}
        tree["inputs"] = tree["inputs"] | {name: named | {k: v for k, v in given.items() if k != "encoder"}}
    if isinstance(name := tree.get("protocol", {}).get("name"), str):
        tree["protocol"]["name"] = name.lower()
    return tree


def _preset(name: str | None, model: type[ModelConfig]) -> Tree:
    if name is None:
        return {}
    known = [path.stem.partition("-")[2] for path in PRESETS.glob(f"{model.family}-*.yaml")]
    if name.lower() not in known:
        raise UserError(f"The model {model.name} has no preset {name!r}. {choose_from(name, known or ['none'])}")
    preset = expand(read_yaml(PRESETS / f"{model.family}-{name.lower()}.yaml"))
    # A baseline takes its paper's settings, but not those of the paper's own model, and keeps any inputs of its own.
    if model.name != model.family:
        del preset["model"]
        if "inputs" in expand(model.defaults):
            del preset["inputs"]
    return preset


def resolve(given: list[Tree], strict: bool = True) -> Experiment:
    """`given` holds expanded layers, the strongest last. Unless `strict`, some may mean nothing to its encoders."""
    chosen: Tree = reduce(merge, given)
    kind = MODELS[str(chosen.get("model", {}).get("name", "hetero"))]
    losgo = LOSGO if chosen.get("protocol", {}).get("name") == "losgo" else {}
    layers = [expand(kind.defaults), _preset(chosen.get("preset"), kind), losgo, *given]
    top = Sections.parse(reduce(merge, layers), "")
    model = kind.parse({key: value for key, value in top.model.items() if key != "name"}, "model")
    needs, chunks = model.needs(), Chunking.parse(top.chunks, "chunks")
    for name in chosen.get("inputs", {}):
        if name not in needs and name not in kind.model_construct().needs():
            raise UserError(f"The model {kind.name} has no input {name!r}. {choose_from(name, needs)}")
    loss = LOSSES[top.loss] if top.loss else None
    if loss and not learner_of(model).by_gradient:
        raise UserError(f"The model {model.name} is not trained by gradient, so it takes no loss. Use a network.")
    search = SearchSettings.parse(top.search, "search")
    named = [top.metrics] if isinstance(top.metrics, str) else top.metrics
    searched = [search.metric] if search.metric in METRICS.entries else []
    metrics = [METRICS[str(name)] for name in dict.fromkeys([*searched, *named])]
    sound, augment = Sound.parse(top.sound, "sound"), Augment.parse(top.augment, "augment")
    inputs = {name: _input(name, need, layers, top, chunks, sound, model) for name, need in needs.items()}
    if strict and not isinstance(model, Auto):
        _refuse_idle(top, inputs)
    return Experiment(
        name=top.name,
        preset=top.preset,
        seeds=top.seeds,
        tracking=top.tracking,
        data=_data(top, model),
        chunks=chunks,
        sound=sound,
        augment=augment,
        inputs=inputs,
        covariates=tuple(dict.fromkeys(name.strip() for name in top.covariates)),
        model=model,
        training=TrainingConfig.parse(top.training, "training"),
        protocol=Protocol.parse(top.protocol, "protocol"),
        scoring=Scoring.parse(top.model_dump(include=set(Scoring.model_fields), exclude_none=True), ""),
        search=search,
        compute=Compute.parse(top.compute, "compute"),
        metrics=tuple(metric for metric in metrics if metric.function),
        loss=loss,
        code=fit_code(model, loss),
        baseline=top.baseline,
        given=tuple(given),
    )


def varied(experiment: Experiment, changes: Tree) -> Experiment:
    """Resolved again with a trial's `changes` on top. What was given for another model or encoder is left out."""
    given, change = list(experiment.given), expand(changes)
    if name := change.get("model", {}).get("name"):
        kind = MODELS[str(name)]
        known: dict[str, Mapping[str, object]] = {"model": kind.model_fields, "inputs": kind.model_construct().needs()}
        given = [
            layer | {part: {k: v for k, v in layer.get(part, {}).items() if k in own} for part, own in known.items()}
            for layer in given
        ]
    return replace(resolve([*given, change], strict=False), protocol=experiment.protocol, data=experiment.data)


def _refuse_idle(top: Sections, inputs: dict[str, FeatureSpec]) -> None:
    encoders = [spec.encoder for spec in inputs.values()]
    names = listing(dict.fromkeys(encoder.name for encoder in encoders))
    if (top.sound or top.augment) and not any(encoder.hears_samples for encoder in encoders):
        raise UserError(f"The settings sound and augment alter samples, and {names} reads none. Remove them.")
    if (top.layer or top.layers) and not any("layer" in type(encoder).model_fields for encoder in encoders):
        raise UserError(f"{names} has no layers to choose from; Whisper and other hub encoders do. Remove the setting.")


def _data(top: Sections, model: ModelConfig) -> DataSettings:
    """A model that learns either classes or a rating learns the rating, if that alone was named."""
    data = DataSettings.parse(top.data, "data")
    if data.label is not None or (data.rating or "none").lower() == "none":
        return data
    learnt = model.task(Task(("a", "b"), rating=True))
    return data if learnt.classes and learnt.rating else data.model_copy(update={"label": "none"})


def _input(
    name: str, need: Need, layers: list[Tree], top: Sections, chunks: Chunking, sound: Sound, model: ModelConfig
) -> FeatureSpec:
    settings: Tree = {"encoder": BEST_ENCODERS[need.modality]}
    for layer in layers:
        for change in (_everywhere(layer.get("encoder"), need.modality), layer.get("inputs", {}).get(name, {})):
            # One encoder's settings mean nothing to another.
            same = change.get("encoder", settings["encoder"]) == settings["encoder"]
            settings = (settings if same else {}) | change
    kind = ENCODERS[str(settings["encoder"])]
    if kind.modality != need.modality and kind.name != "precomputed":
        raise UserError(f"The input {name} needs an encoder of {need.modality}, but {kind.name} reads {kind.modality}.")
    if top.weights and issubclass(kind, Pretrained):
        settings.setdefault("weights", top.weights)
    if "layer" in kind.model_fields:
        settings = top.model_dump(include={"layer", "layers"}, exclude_none=True) | settings
    statistics = settings.pop("statistics", need.statistics)
    statistics = tuple(statistics if isinstance(statistics, list | tuple) else [statistics])
    if kind.name == "precomputed" and need.statistics:
        statistics = ("mean",) if statistics == need.statistics else statistics  # one stored vector has no deviation
    if bool(statistics) != bool(need.statistics) or not all(one in STATISTICS for one in statistics):
        rule = f"some of {', '.join(STATISTICS)}" if need.statistics else "none, since the model takes nodes"
        raise UserError(f"inputs.{name}.statistics is {list(statistics)}. It must be {rule}.")
    if not learner_of(model).by_gradient:
        settings.pop("finetune", None)
    return FeatureSpec.of(parse_encoder(settings, f"inputs.{name}"), chunks, statistics, sound)


def _everywhere(encoder: str | None, modality: str) -> Tree:
    """What --encoder means for an input. One that needs no download implies such a one for the other modality."""
    if encoder is None:
        return {}
    named = name_encoder(str(encoder))
    kind = ENCODERS[named["encoder"]]
    if kind.modality == modality:
        return named
    return {} if issubclass(kind, Pretrained) else {"encoder": {"audio": "mfcc", "video": "pixels"}[modality]}
