"""Registries of models and encoders, and the users' files that add to them."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import ClassVar, Generic, TypeVar

from auricle.errors import UserError, choose_from
from auricle.settings import Settings, Tree

PLUGINS: dict[str, ModuleType] = {}


class Component(Settings):
    """The settings of something that is chosen by name."""

    name: ClassVar[str]
    # Raise it when the same settings start to give other results, so that stored ones are not reused.
    revision: ClassVar[int] = 1
    # Taken at registration, because a worker gets the class without its file.
    code_hash: ClassVar[str] = ""

    def identity(self) -> Tree:
        """Everything that determines the results, including the code of a user's component."""
        return {"name": self.name, "revision": self.revision, "code": self.code_hash, **self.dump()}


C = TypeVar("C", bound=Component)


class Registry(Generic[C]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.classes: dict[str, type[C]] = {}

    def register(self, component: type[C]) -> type[C]:
        known = self.classes.get(component.name)
        if known is not None and known.__module__.startswith("auricle."):
            raise UserError(f"Auricle already has the {self.kind} {component.name!r}. Give yours another name.")
        component.code_hash = _code_hash(component)
        self.classes[component.name] = component
        return component

    def __getitem__(self, name: str) -> type[C]:
        if (found := self.classes.get(name) or self.classes.get(name.lower())) is None:
            remedy = choose_from(name, self.classes)
            raise UserError(f"There is no {self.kind} {name!r}. {remedy} Load your own with --plugin FILE.")
        return found


def _code_hash(component: type) -> str:
    if component.__module__.startswith("auricle."):
        return ""
    try:
        source = inspect.getsource(sys.modules[component.__module__])
    except (OSError, TypeError):
        raise UserError(
            f"{component.__name__} has no source file, so stored results could not be tied to its code. "
            "Put it in a file and pass that as a plug-in."
        ) from None
    return hashlib.sha256(source.encode()).hexdigest()


def load_plugins(files: Iterable[str | Path]) -> None:
    """Run the user's files. Only an explicit argument leads here, never a table, config or saved model."""
    for path in (Path(file).resolve() for file in files):
        if not path.is_file() or path.suffix != ".py":
            raise UserError(f"The plug-in {path} is not a Python file. Check the path.")
        name = "auricle_plugin_" + hashlib.sha256(path.read_bytes()).hexdigest()[:12]
        if name in PLUGINS:
            continue
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        PLUGINS[name] = module
