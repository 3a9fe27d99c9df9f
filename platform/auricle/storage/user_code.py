"""A description of users' code as it is in memory, which is what runs.

Files would not do: a notebook's cell has none, and a module's file may have been edited since it was imported.
"""

import dis
import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from auricle.storage.keys import fingerprint
from auricle.storage.own_code import COMPUTING_LIBRARIES, is_own

SOURCES = "__auricle_sources__"  # on a plug-in's module: the digest of its file and its neighbours'
_PLAIN = (type(None), bool, int, float, complex, str, type(...))
_GATHERING = ("auricle.models", "auricle.features")
_METHODS = (FunctionType, classmethod, staticmethod, property)


@cache
def _holds_libraries(folder: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(folder.parts) or any(folder.glob("*.dist-info"))
    return bool(installed) or folder.is_relative_to(sysconfig.get_path("stdlib"))


def _lies_with_user(file: str | None, folders: Iterable[str] | None) -> bool:
    """For a top-level package by its folders, or a module by its file. Compiled ones can't be followed."""
    places = list(folders or ()) or ([file] if file and file.endswith(".py") else [])
    return any(not _holds_libraries(Path(place).parent) for place in places)


def is_users(module: str | None) -> bool:
    """Whether a module is neither Auricle, Python nor an installed library."""
    top = (module or "__main__").partition(".")[0]
    if is_own(top) or top in COMPUTING_LIBRARIES:
        return False
    if top == "__main__" or top not in sys.modules:
        return top not in sys.stdlib_module_names
    members = getattr(sys.modules[top], "__dict__", {})
    return SOURCES in members or _lies_with_user(members.get("__file__"), members.get("__path__"))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def imports_in(code: CodeType, package: str | None) -> Iterator[str]:
    """The modules that `code` may import. For `from a import b`, that is both a and a.b."""
    for part in nested_code(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:]):
            if step.opname == "IMPORT_NAME" and (package or not level.argval):
                module = importlib.util.resolve_name("." * level.argval + step.argval, package)
                yield from [module, *(f"{module}.{member}" for member in members.argval or ())]


def import_if_users(name: str) -> ModuleType | None:
    """Import a module of the user's. A library is left alone, since importing it may take seconds."""
    top = name.partition(".")[0]
    if not is_users(top):
        return None
    if top not in sys.modules:
        spec = importlib.util.find_spec(top)
        if spec is None or not _lies_with_user(spec.origin, spec.submodule_search_locations):
            return None
    try:
        return importlib.import_module(name)
    except ImportError:  # a member that is no module, or an import that the code itself may guard
        return None


class Description:
    """Follows functions, classes and values to everything that they name, and notes where the trail leaves."""

    def __init__(self) -> None:
        self.modules: set[str] = set()  # of the user's
        self.imported_late: dict[str, ModuleType] = {}  # of the user's, by an import inside a function
        self.outside: set[str] = set()  # Auricle's modules and libraries'
        self.classes: set[str] = set()  # Auricle's and libraries'
        self._seen: dict[int, tuple[int, object]] = {}  # holding each value keeps its id from being reused

    def of(self, value: Any) -> object:
        """JSON values, bytes and arrays that change whenever the behaviour of `value` may."""
        if type(value) in _PLAIN:
            return repr(value)
        if type(value) is bytes:
            return value
        if type(value) is tuple:
            return [self.of(item) for item in value]
        if type(value) in (set, frozenset):
            return sorted(fingerprint(self.of(item)) for item in sorted(value, key=repr))
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, ModuleType):
            return self._module(value, set(vars(value)))
        if id(value) in self._seen:
            return ["as before", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        return self._new(value)

    def _new(self, value: Any) -> object:
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return self.of((value.__func__, value.__self__))
        if isinstance(value, classmethod | staticmethod):
            return self.of(value.__func__)
        if isinstance(value, property):
            return self.of((value.fget, value.fset))
        if type(value) in (list, dict):
            return ["items", self.of(tuple(value.items() if isinstance(value, dict) else value))]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return np.asarray(value)
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            values = value.detach().cpu().to_dense()
            return [str(values.dtype), (values.double() if values.is_floating_point() else values).numpy()]
        if torch and isinstance(value, torch.nn.Module):
            return self._layer(value, torch)
        return self._instance(value)

    def _layer(self, layer: Any, torch: Any) -> object:
        """Less what differs between two layers that were built alike: hooks' numbers and PyG's notes on the source."""
        state = {name: part for name, part in vars(layer).items() if name != "inspector"}
        for name, part in state.items():
            if isinstance(part, dict) and "hook" in name:
                state[name] = list(part.values())
            elif isinstance(part, torch.utils.hooks.RemovableHandle):
                state[name] = None
            elif isinstance(part, dict) and any(map(torch.nn.parameter.is_lazy, part.values())):
                state[name] = list(part)  # its weights hold nothing yet
        return self.of((type(layer), state))

    def _instance(self, value: Any) -> object:
        """By what pickle would store."""
        try:
            parts = value.__reduce_ex__(4)
        except Exception:  # a lock or an open file, say
            return self.of((type(value), getattr(value, "__dict__", None)))
        if isinstance(parts, str):  # known by its name, as a cached function is
            return [parts, self.of(getattr(value, "__wrapped__", None))]
        return self.of(tuple(tuple(part) if isinstance(part, Iterator) else part for part in parts))

    def _code(self, code: CodeType) -> object:
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount
        return [code.co_code, code.co_exceptiontable, self.of(code.co_consts), self.of(names)]

    def _class(self, kind: type) -> object:
        name = f"{kind.__module__}.{kind.__qualname__}"
        if not self._enter(kind.__module__):
            self.classes.add(name)
            return [name, self.of(kind.__bases__) if is_own(kind.__module__) else None]
        members = {member: value for member, value in vars(kind).items() if _is_written(member, value)}
        self.modules.update(value.__module__ for value in vars(kind).values() if _is_generated(value))
        defaults = {member: field.default for member, field in getattr(kind, "model_fields", {}).items()}
        return [kind.__name__, self.of(kind.__bases__), self.of(members), self.of(defaults)]

    def _function(self, function: FunctionType) -> object:
        scope, code = function.__globals__, function.__code__
        enclosed = self.of(tuple(_contents(cell) for cell in function.__closure__ or ()))
        if not self._enter(scope.get("__name__")):
            return [scope["__name__"], code.co_qualname, enclosed]  # a library's decorator encloses the user's code
        names = {name for part in nested_code(code) for name in part.co_names}
        used = [self._member(name, scope[name], names) for name in sorted(_globals_read(code) & scope.keys())]
        late = [self._import(name, names) for name in imports_in(code, scope.get("__package__"))]
        defaults = self.of((function.__defaults__, function.__kwdefaults__))
        return [self._code(code), defaults, enclosed, used, late]

    def _member(self, name: str, value: object, names: set[str]) -> object:
        return [name, self._module(value, names) if isinstance(value, ModuleType) else self.of(value)]

    def _module(self, module: ModuleType, names: set[str]) -> object:
        """Only the members called `names`, which are all that the code at hand can reach with a dot."""
        if not self._enter(module.__name__) and not is_own(module.__name__):
            return module.__name__
        if "getattr" in names and not is_own(module.__name__):
            names = names | vars(module).keys()
        members = sorted(name for name in names & vars(module).keys() if not name.startswith("__"))
        if (visit := hash((id(module), *members))) in self._seen:
            return module.__name__
        self._seen[visit] = len(self._seen), module
        return [self._member(name, vars(module)[name], names) for name in members]

    def _import(self, name: str, names: set[str]) -> object:
        if (module := import_if_users(name)) is None:
            package, _, member = name.rpartition(".")
            if package not in self.imported_late:
                self.outside.add(name)
            # Auricle's packages gather classes from their modules.
            gathered = vars(sys.modules[package]).get(member) if package in _GATHERING else None
            return self.of(gathered) if isinstance(gathered, type) else name
        while name:  # with its packages, which the import will look for
            self.imported_late[name] = sys.modules[name]
            self._enter(name)
            name = name.rpartition(".")[0]
        return self._module(module, names)

    def _enter(self, module: str | None) -> bool:
        """Note a module, and say whether it is the user's."""
        users = is_users(module)
        if module is not None:
            (self.modules if users else self.outside).add(module)
        return users


def _is_generated(value: object) -> bool:
    """PyG writes a module for each kind of layer, and puts its functions on the class. Workers need it too."""
    return isinstance(value, FunctionType) and str(value.__module__).endswith(("_propagate", "_edge_updater"))


def _is_written(member: str, value: object) -> bool:
    """Whether the user wrote a member of their class. Python, pydantic and PyG add others as the class is used."""
    if _is_generated(value) or member.startswith(("_abc_", "_orig_", "_jinja_")):
        return False
    return isinstance(value, _METHODS) or not member.startswith("__")


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _globals_read(code: CodeType) -> set[str]:
    steps = (step for part in nested_code(code) for step in dis.get_instructions(part))
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} - {"__name__", "__file__"}
