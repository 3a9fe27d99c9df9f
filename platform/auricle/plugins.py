"""Registries of models, encoders, metrics and losses, and the users' files that add to them."""

import importlib
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import ClassVar, Generic, TypeVar

from auricle.errors import UserError, choose_from
from auricle.settings import Settings
from auricle.storage.keys import fingerprint
from auricle.storage.user_code import SOURCES, import_if_users, imports_in, is_users

T = TypeVar("T")

_neighbours: set[str] = set()  # the user's modules that plug-ins have imported


class Component(Settings):
    """The settings of something that is chosen by name."""

    name: ClassVar[str]


class Registry(Generic[T]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.entries: dict[str, T] = {}
        self.built_in: set[str] = set()

    def add(self, name: str, entry: T, built_in: bool = False) -> None:
        """A user's entry replaces their earlier one of that name, as running a cell again should."""
        if name in self.built_in and self.entries.get(name) is not entry:
            raise UserError(f"Auricle already has the {self.kind} {name!r}. Give yours another name.")
        self.entries[name] = entry
        if built_in:
            self.built_in.add(name)

    def __getitem__(self, name: str) -> T:
        if (found := self.entries.get(name) or self.entries.get(name.lower())) is None:
            remedy = choose_from(name, self.entries) if self.entries else ""
            raise UserError(f"There is no {self.kind} {name!r}. {remedy} Load your own with --plugin FILE.")
        return found


def load_plugins(files: str | Path | Iterable[str | Path]) -> None:
    """Run the user's files, and the modules beside them that they import, as they are on disk now.

    Only an explicit argument leads here, never a table, config or saved model.
    """
    paths = [Path(file).expanduser().resolve() for file in ([files] if isinstance(files, str | Path) else files)]
    for path in paths:
        if not path.is_file() or path.suffix != ".py":
            raise UserError(f"The plug-in {path} is not a Python file. Check the path.")
    for path in paths:
        with _importing_beside(path.parent):
            _run(path)


def _run(path: Path) -> None:
    source, before = path.read_bytes(), set(sys.modules)
    module = ModuleType(f"auricle_plugin_{fingerprint(source)}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    setattr(module, SOURCES, None)
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
        neighbours = _import_neighbours(source, str(path), before | {module.__name__, "__mp_main__"})
    except UserError:
        raise
    except Exception as error:
        place = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = f", line {place[-1].lineno}," if place else ""
        raise UserError(f"The plug-in {path}{line} failed with {type(error).__name__}: {error}. Correct it.") from error
    _neighbours.update(neighbours)
    setattr(module, SOURCES, fingerprint(source, neighbours))


def _import_neighbours(source: bytes, path: str, before: set[str]) -> dict[str, bytes]:
    """The source of each new module of the user's. Imports inside functions are made now, while they can be found."""
    sources: dict[str, bytes] = {}
    waiting: list[tuple[bytes, str, str | None]] = [(source, path, None)]
    while waiting:
        text, file, package = waiting.pop()
        for name in imports_in(compile(text, file, "exec", dont_inherit=True), package):
            import_if_users(name)
        for name in filter(is_users, set(sys.modules) - before - sources.keys()):
            module = sys.modules[name]
            file = getattr(module, "__file__", None) or ""
            sources[name] = Path(file).read_bytes() if Path(file).is_file() else b""
            waiting.append((sources[name], file, module.__package__))
    return sources


@contextmanager
def _importing_beside(folder: Path) -> Iterator[None]:
    """Let imports find the modules in `folder`, and read them afresh."""
    beside = {path.stem for path in folder.glob("*.py")} | {path.parent.name for path in folder.glob("*/__init__.py")}
    for name in list(sys.modules):
        if (name in _neighbours or name.partition(".")[0] in beside - {"__main__"}) and is_users(name):
            del sys.modules[name]
    _neighbours.clear()
    importlib.invalidate_caches()
    # Cached bytecode would hide an edit that keeps a file's size and falls within the same second.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote_bytecode


def function_name(function: object) -> str:
    """A name that suits files, tables and MLflow, for a function, a partial or a callable object."""
    function = getattr(function, "func", function)
    return re.sub(r"\W+", "", getattr(function, "__name__", type(function).__name__), flags=re.ASCII) or "own"
