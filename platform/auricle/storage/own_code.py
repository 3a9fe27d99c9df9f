"""Which of Auricle's own files a result depends on.

Imports are followed in the source text, so that the driver needn't import torch to key a network.
"""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from auricle.errors import UserError

# Of the libraries that Auricle's files import, those that can change a result.
COMPUTING_LIBRARIES = frozenset(
    "av librosa numpy scipy sklearn soxr timm torch torch_geometric torchaudio torchvision transformers".split()
)
_BUILDERS = ("build", "checkpoint")  # methods that run only for their own model or encoder
_PACKAGE = Path(__file__).parents[1]
# These move, name and report results, but compute none.
_PLUMBING = tuple(f"auricle.{name}" for name in "console errors limits plugins privacy settings storage".split())


def _module_name(path: Path) -> str:
    return ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)


# Read now, because a file may be edited while the code that was imported from it is still running.
# A package's __init__ only gathers names, so none is here.
_FILES = {_module_name(path): path for path in _PACKAGE.rglob("[a-z]*.py")}
_SOURCES = {module: path.read_bytes() for module, path in _FILES.items()}


def is_own(module: str) -> bool:
    return module.partition(".")[0] == "auricle"


def reachable(modules: Iterable[str], classes: Iterable[str]) -> tuple[set[str], set[str]]:
    """The files that `modules` import, directly or not, and the computing libraries that those import.

    What a class imports in a builder counts only for `classes`, so that editing one network keeps the others' results.
    """
    files, libraries, built = set[str](), set[str](), {None, *classes}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if not is_own(module):
            libraries.add(module.partition(".")[0])
        elif module in _SOURCES and module not in files and not module.startswith(_PLUMBING):
            files.add(module)
            waiting += [name for name, builder in _imports(module) if builder in built]
    return files, libraries & COMPUTING_LIBRARIES


@cache
def _imports(module: str) -> list[tuple[str, str | None]]:
    """Each imported name, with the class whose builder imports it, if one does."""

    def within(node: ast.AST, builder: str | None) -> Iterator[tuple[str, str | None]]:
        if isinstance(node, ast.Import):
            yield from ((alias.name, builder) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
            yield from ((name, builder) for name in names)
        elif isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING":
            return
        elif not isinstance(node, ast.expr):
            for child in ast.iter_child_nodes(node):
                if isinstance(node, ast.ClassDef) and isinstance(child, ast.FunctionDef) and child.name in _BUILDERS:
                    yield from within(child, f"{module}.{node.name}")
                else:
                    yield from within(child, builder)

    return list(within(ast.parse(_SOURCES[module]), None))


def file_digests(modules: Iterable[str]) -> dict[str, str | None]:
    """Each file's digest, once it is known to be the code that this process runs."""
    found: dict[str, str | None] = dict.fromkeys(sorted(modules))
    for module in found.keys() & _SOURCES.keys():
        if not _FILES[module].is_file() or _FILES[module].read_bytes() != _SOURCES[module]:
            raise UserError(
                f"{_FILES[module]} changed after Auricle was imported. Start Python again to use the change."
            )
        found[module] = hashlib.sha256(_SOURCES[module]).hexdigest()
    return found
