import inspect
from typing import TYPE_CHECKING, Any, ClassVar

from auricle.corpus.task import Task
from auricle.models.hetero.config import AudioVisual, LinkedNodes
from auricle.settings import merge

if TYPE_CHECKING:
    from torch import nn

# What a module's constructor is given, if it has parameters of these names.
PROVIDED = ("widths", "outputs", "task", "metadata")


class GraphModel(LinkedNodes):
    """A model whose module maps a `HeteroData` batch to [graphs, task.outputs] logits."""

    space = "graph"
    # PyG's scatter operations don't all accept bfloat16.
    defaults = merge(AudioVisual.defaults, {"training": {"learning_rate": 0.003, "precision": "float32"}})

    def module(self, widths: dict[str, int], task: Task) -> "nn.Module":
        raise NotImplementedError

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.geometric.network import OnGraphs

        return OnGraphs(self.module(widths, task), self, widths, task.outputs)


class FromClass(GraphModel):
    """A module's class, whose constructor's other parameters are the settings."""

    kind: ClassVar[Any]

    def module(self, widths: dict[str, int], task: Task) -> "nn.Module":
        edges = [(name, "near", name) for name in widths] + [("video", "informs", "audio")] * (len(widths) == 2)
        known = self.dump() | dict(zip(PROVIDED, (widths, task.outputs, task, (list(widths), edges))))
        return self.kind(**{name: known[name] for name in inspect.signature(self.kind).parameters if name in known})


class FromInstance(GraphModel):
    """A module that the user has built. As with scikit-learn's `clone`, each fit starts it afresh."""

    template: ClassVar[Any]

    def module(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.geometric.network import untrained_copy

        return untrained_copy(self.template)
