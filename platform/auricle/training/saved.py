"""A trained model on disk: safetensors and JSON, so that loading one runs no code."""

import json
import os
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import yaml

import auricle
from auricle.cluster.storage import Workspace, is_remote
from auricle.corpus.decoder import Decoder
from auricle.corpus.media import Recording, Unreadable
from auricle.corpus.task import Task
from auricle.errors import UserError, bullets
from auricle.features.encoder import Pretrained
from auricle.features.store import to_table
from auricle.features.table import FeatureTable
from auricle.features.view import View
from auricle.models import MODELS
from auricle.training.config import Recipe, TrainingConfig

if TYPE_CHECKING:
    from auricle.training.network import Network

RECORDINGS_AT_ONCE = 64


def save_model(workspace: Workspace, folder: str, recipe: Recipe, weights: bytes) -> None:
    """config.json is written last, and marks the model as whole."""
    workspace.write(f"{folder}/model.safetensors", weights)
    flavour = {"loader_module": "auricle.reporting.serving"}
    workspace.write(f"{folder}/MLmodel", yaml.safe_dump({"flavors": {"python_function": flavour}}).encode())
    config = {
        "auricle": auricle.__version__,
        "model": {"name": recipe.model.name, **recipe.model.dump()},
        "training": recipe.training.dump(),
        "inputs": {name: view.dump() for name, view in recipe.views.items()},
        "widths": recipe.widths,
        "task": asdict(recipe.task),
    }
    workspace.write_json(f"{folder}/config.json", config, "model")


class SavedModel:
    def __init__(self, location: str, weights: str | None = None) -> None:
        """`weights` names where a frozen encoder's weights are now."""
        self.folder = Workspace(location if is_remote(location) else os.path.abspath(location))
        try:
            config = self.folder.read_json("config.json", "model")
            model = MODELS[config["model"].pop("name")].parse(config["model"], "model")
            views = {name: _relocated(View.from_json(view), weights) for name, view in config["inputs"].items()}
            training = TrainingConfig.parse(config["training"], "training")
            self.recipe = Recipe(model, training, views, config["widths"], Task.from_json(config["task"]))
        except (OSError, KeyError, json.JSONDecodeError):
            raise UserError(f"{location} is not a saved model. Give the folder that `auricle train` printed.") from None
        self._decoder = Decoder()
        self._pipelines: dict[str, Any] = {}

    @cached_property
    def network(self) -> "Network":
        from safetensors import SafetensorError
        from safetensors.torch import load

        from auricle.precision import device
        from auricle.training.network import Network

        network = Network(self.recipe, pretrained=False)
        try:
            network.load_state_dict(load(self.folder.read("model.safetensors")))
        except (OSError, RuntimeError, SafetensorError) as error:
            raise UserError(f"{self.folder.path('model.safetensors')} does not hold this model: {error}") from None
        return network.eval().to(device())

    def scores(self, recordings: list[Recording]) -> np.ndarray:
        """[recordings, outputs]: the mean over each recording's chunks."""
        scores, causes = np.zeros((len(recordings), self.recipe.task.outputs), np.float32), dict[int, str]()
        with self._decoder:
            self._decoder.start()
            for at in range(0, len(recordings), RECORDINGS_AT_ONCE):
                part = recordings[at : at + RECORDINGS_AT_ONCE]
                table, unreadable = self._features(part)
                empty = dict.fromkeys(set(range(len(part))) - set(table.recording), "it gives no chunk to score")
                causes |= {at + row: cause for row, cause in (empty | unreadable).items()}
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
        for folder, view in {view.folder: view for view in self.recipe.views.values()}.items():
            if folder not in self._pipelines:
                self._pipelines[folder] = Pipeline(view, self._decoder)
            results = list(self._pipelines[folder].run(map(view.encoder.source, recordings)))
            causes |= {row: str(result) for row, result in enumerate(results) if isinstance(result, Unreadable)}
            tables[folder] = to_table((key, key, r if isinstance(r, list) else []) for key, r in zip(keys, results))
        table = FeatureTable.in_memory(self.recipe.views, tables, keys)
        for name, width in table.widths.items():
            if width not in (0, self.recipe.widths[name]):
                raise UserError(f"The {name} features are {width} wide; the model takes {self.recipe.widths[name]}.")
        table.widths.update(self.recipe.widths)  # also for an input that none of these recordings has
        return table, causes

    def _chunk_scores(self, table: FeatureTable) -> np.ndarray:
        import torch

        from auricle.training.feed import Feed
        from auricle.training.losses import to_scores

        feed, size = Feed(table.load(), self.network.rating_scale.device), self.recipe.training.batch_size
        rows = np.arange(len(table.recording))
        with torch.no_grad():
            outputs = torch.cat([self.network(feed.take(rows[at : at + size])) for at in range(0, len(rows), size)])
            return to_scores(outputs, self.recipe, self.network.rating_scale).cpu().numpy()


def _relocated(view: View, weights: str | None) -> View:
    encoder = view.encoder
    if not isinstance(encoder, Pretrained) or encoder.finetune or encoder.weights == "random":
        return view
    return replace(view, encoder=encoder.model_copy(update={"weights": weights or encoder.weights}).pinned())
