"""The state of an unfinished fit. Each attempt has a folder of its own, since equal commands may run at once."""

import os
import re
import socket
import uuid
from contextlib import suppress
from dataclasses import dataclass

import psutil

from auricle.errors import Damaged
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

    @classmethod
    def begin(cls, workspace: Workspace, key: str) -> "Checkpoints":
        folder = f"checkpoints/{key}-{uuid.uuid4().hex[:12]}"
        workspace.write(f"{folder}/owner", f"{socket.gethostname()} {os.getpid()}".encode())
        return cls(workspace, key, folder)

    def saved(self) -> list[str]:
        """What this attempt can resume from, the furthest first."""
        epochs = saved_epochs(self.workspace, self.key)
        return sorted(epochs, key=epochs.__getitem__, reverse=True)

    def save(self, epochs: int, state: bytes) -> None:
        earlier, name = self.workspace.files(self.folder, ".safetensors"), f"{self.folder}/epoch-{epochs}.safetensors"
        self.workspace.write(name, state)
        self.workspace.delete(set(earlier) - {name})

    def clear(self) -> None:
        """Once the fit is recorded: this attempt's folder, and those that no running command may still need."""
        owners = [name for name in self.workspace.files("checkpoints", "/owner") if f"/{self.key}-" in name]
        for folder in {self.folder, *(name.removesuffix("/owner") for name in owners if self._is_over(name))}:
            system, path = self.workspace.locate(folder)
            with suppress(OSError):  # `workspace free` takes what is left
                system.delete_dir(path)

    def _is_over(self, owner: str) -> bool:
        """That can be known only of a process on this machine."""
        try:
            host, _, process = self.workspace.read(owner).decode().partition(" ")
            return host == socket.gethostname() and not psutil.pid_exists(int(process))
        except (Damaged, ValueError):
            return False
