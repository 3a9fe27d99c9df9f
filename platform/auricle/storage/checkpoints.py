"""The state of an unfinished fit. Each attempt has a folder of its own, since equal commands may run at once."""

import re
import uuid
from contextlib import suppress
from dataclasses import dataclass

from auricle.storage.workspace import Workspace


def saved_epochs(workspace: Workspace, key: str) -> dict[str, int]:
    """The files that any attempt at a fit has saved, each with its number of epochs."""
    state = re.compile(rf"checkpoints/{key}-\w+/epoch-(\d+)\.safetensors")
    return {name: int(found[1]) for name in workspace.files("checkpoints") if (found := state.fullmatch(name))}


@dataclass(frozen=True)
class Checkpoints:
    workspace: Workspace
    key: str
    folder: str
    inherited: tuple[str, ...]  # what earlier attempts had saved when this one began

    @classmethod
    def begin(cls, workspace: Workspace, key: str) -> "Checkpoints":
        return cls(workspace, key, f"checkpoints/{key}-{uuid.uuid4().hex[:12]}", tuple(saved_epochs(workspace, key)))

    def saved(self) -> list[str]:
        """What this attempt can resume from, the furthest first."""
        epochs = saved_epochs(self.workspace, self.key)
        return sorted(epochs, key=epochs.__getitem__, reverse=True)

    def save(self, epochs: int, state: bytes) -> None:
        earlier, name = self.workspace.files(self.folder, ".safetensors"), f"{self.folder}/epoch-{epochs}.safetensors"
        self.workspace.write(name, state)
        self.workspace.delete(set(earlier) - {name})

    def clear(self) -> None:
        """Once the fit is recorded. An attempt that is still running has moved on to files of other names."""
        system, path = self.workspace.locate(self.folder)
        with suppress(OSError):  # `workspace free` takes what is left
            system.delete_dir(path)
        self.workspace.delete(self.inherited)
