"""A trained model on disk: safetensors and JSON, so that loading one runs no code."""

import os
import platform
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import yaml

from auricle import cards
from auricle.console import say
from auricle.corpus.decoder import Decoder
from auricle.corpus.media import Recording, Unreadable
from auricle.corpus.task import Task
from auricle.errors import Damaged, StorageError, UserError, bullets
from auricle.features.encoder import Pretrained
from auricle.features.spec import FeatureSpec
from auricle.features.store import to_table
from auricle.features.table import FeatureTable
from auricle.models import MODELS
from auricle.settings import Tree
from auricle.storage import keys
from auricle.storage.code import Code, library_version
from auricle.storage.files import is_remote
from auricle.storage.workspace import Workspace
from auricle.training.config import TrainingConfig
from auricle.training.learners import fit_code
from auricle.training.spec import FitSpec

if TYPE_CHECKING:
    from auricle.training.network import Network

RECORDINGS_AT_ONCE = 64
_MLMODEL = yaml.safe_dump({"flavors": {"python_function": {"loader_module": "auricle.reporting.serving"}}}).encode()


@dataclass
class ModelKeeper:
    """Saves a model under a name that ends with a digest of its content, so that none is ever overwritten."""

    workspace: Workspace
    name: str
    model_code: Code  # without the loss, which predictions don't need

    def save(self, spec: FitSpec, weights: bytes) -> str:
        codes = {"model": self.model_code} | {f"inputs.{name}": features.code for name, features in spec.inputs.items()}
        config = {
            "auricle": library_version("auricle"),
            "model": {"name": spec.model.name, **spec.model.dump()},
            "training": spec.training.dump(),
            "inputs": {name: features.dump() for name, features in spec.inputs.items()},
            "widths": spec.widths,
            "task": {
                name: value for name, value in asdict(spec.task).items() if name != "positive"
            },  # only scores use it
            "code": {part: _digests(code) for part, code in codes.items() if code.has_users},
        }
        folder = f"models/{keys.named(self.name, keys.model_key(weights=weights, config=config))}"
        self.workspace.write(f"{folder}/MLmodel", _MLMODEL)
        self.workspace.write(f"{folder}/model.safetensors", weights)
        self.workspace.write_json(f"{folder}/config.json", config, "model")  # last, since it marks the model as whole
        return folder

    def has(self, folder: str) -> bool:
        try:
            config = self.workspace.read_json(f"{folder}/config.json", "model")
            weights, flavours = (self.workspace.read(f"{folder}/{file}") for file in ("model.safetensors", "MLmodel"))
        except Damaged:
            return False
        return flavours == _MLMODEL and folder.endswith(keys.named("", keys.model_key(weights=weights, config=config)))


def _digests(code: Code) -> Tree:
    return {"loaded": code.users, "files": code.plugins, "python": platform.python_version()}


def _require_same(part: str, name: str, now: Code, trained: Tree | None) -> None:
    """Either the code that runs or the plug-in's files are as they were. The first differs between Pythons."""
    if trained is None or now.users == trained["loaded"] or (now.plugins and now.plugins == trained["files"]):
        return
    raise UserError(
        f"The code of the {part} {name!r} is not what the model was trained with (on Python {trained['python']}). "
        "Load that version with --plugin, or train the model again."
    )


class SavedModel:
    def __init__(self, location: str, weights: str | None = None) -> None:
        """`weights` names where a frozen encoder's weights are now."""
        self.folder = Workspace(location if is_remote(location) else os.path.abspath(location))
        try:
            config = self.folder.read_json("config.json", "model")
            self.spec = _spec_of(config, weights)
        except (Damaged, StorageError, KeyError):
            raise UserError(
                f"{location} is not a saved model, or its config.json is damaged. Give the folder that `auricle train` "
                "printed; the same `train` command saves it again."
            ) from None
        self._card = _usable_card()
        with cards.given(self._card):
            self.network = self._load_network()
        self._decoder = Decoder()
        self._pipelines: dict[str, Any] = {}

    def _load_network(self) -> "Network":
        from safetensors import SafetensorError
        from safetensors.torch import load

        from auricle.hardware import computing, device
        from auricle.training.network import Network

        with computing():
            network = Network(self.spec, pretrained=False)
        try:
            network.load_state_dict(load(self.folder.read("model.safetensors")))
        except (Damaged, RuntimeError, SafetensorError) as error:
            raise UserError(f"{self.folder.path('model.safetensors')} does not hold this model: {error}") from None
        return network.eval().to(device())

    def scores(self, recordings: list[Recording]) -> np.ndarray:
        """[recordings, outputs]: the mean over each recording's chunks."""
        scores, causes = np.zeros((len(recordings), self.spec.task.outputs), np.float32), dict[int, str]()
        with self._decoder, cards.given(self._card):
            self._decoder.start()
            for at in range(0, len(recordings), RECORDINGS_AT_ONCE):
                part = recordings[at : at + RECORDINGS_AT_ONCE]
                table, unreadable = self._features(part)
                empty = dict.fromkeys(set(range(len(part))) - set(table.recording), "it gives no chunk to score")
                causes |= {at + row: cause for row, cause in (empty | table.unmatched | unreadable).items()}
                if not causes:
                    by_chunk = pd.DataFrame(self._chunk_scores(table))
                    scores[at : at + len(part)] = by_chunk.groupby(table.recording).mean()
        if causes:
            named = bullets(f"{recordings[row]}: {cause}" for row, cause in sorted(causes.items()))
            raise UserError(f"{len(causes)} recordings can't be scored:{named}Replace them or leave them out.")
        return scores

    def _features(self, recordings: list[Recording]) -> tuple[FeatureTable, dict[int, str]]:
        from auricle.features.pipeline import Pipeline

        keys, causes, tables = [str(row) for row in range(len(recordings))], dict[int, str](), {}
        for folder, features in {features.folder: features for features in self.spec.inputs.values()}.items():
            if folder not in self._pipelines:
                self._pipelines[folder] = Pipeline(features, self._decoder)
            results = list(self._pipelines[folder].run(map(features.encoder.source, recordings)))
            causes |= {row: str(result) for row, result in enumerate(results) if isinstance(result, Unreadable)}
            tables[folder] = to_table((key, key, r if isinstance(r, list) else []) for key, r in zip(keys, results))
        table = FeatureTable.in_memory(self.spec.inputs, tables, keys)
        for name, width in table.widths.items():
            if width not in (0, self.spec.widths[name]):
                raise UserError(f"The {name} features are {width} wide; the model takes {self.spec.widths[name]}.")
        table.widths.update(self.spec.widths)  # also for an input that none of these recordings has
        return table, causes

    def _chunk_scores(self, table: FeatureTable) -> np.ndarray:
        import torch

        from auricle.training.batches import Batches
        from auricle.training.losses import to_scores

        source, size = Batches(table.load(), self.network.rating_scale.device), self.spec.training.batch_size
        rows = np.arange(len(table.recording))
        with torch.no_grad():
            outputs = torch.cat([self.network(source.take(rows[at : at + size])) for at in range(0, len(rows), size)])
            return to_scores(outputs, self.spec, self.network.rating_scale).cpu().numpy()


def _usable_card() -> cards.Card:
    """Predictions are quick enough on the processor, so a card that torch can't use doesn't stop them."""
    from auricle.hardware import device

    try:
        device()
    except UserError as error:
        say(f"Predicting on the processor. {str(error).rpartition('. ')[0]}.")
        return None
    return cards.current()


def _spec_of(config: Tree, weights: str | None) -> FitSpec:
    model = MODELS[config["model"].pop("name")].parse(config["model"], "model")
    inputs = {name: _relocated(FeatureSpec.from_json(stored), weights) for name, stored in config["inputs"].items()}
    code, trained = fit_code(model), config.get("code", {})  # format 1 has no digests to check
    _require_same("model", model.name, code, trained.get("model"))
    for name, features in inputs.items():
        _require_same("encoder", features.encoder.name, features.code, trained.get(f"inputs.{name}"))
    training = TrainingConfig.parse(config["training"], "training")
    return FitSpec(model, training, inputs, config["widths"], Task.from_json(config["task"]), code)


def _relocated(features: FeatureSpec, weights: str | None) -> FeatureSpec:
    encoder = features.encoder
    needed = encoder.without_weights() if encoder.finetune else encoder
    if not isinstance(encoder, Pretrained) or not isinstance(needed, Pretrained) or needed.weights == "random":
        return features
    return replace(features, encoder=encoder.model_copy(update={"weights": weights or encoder.weights}).pinned())
