"""The code that makes a result: Auricle's files, the user's own code, and the libraries under both."""

import importlib.metadata
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType

from auricle.errors import UserError, listing
from auricle.storage import own_code
from auricle.storage.keys import fingerprint
from auricle.storage.user_code import SOURCES, Description

_NOT_COMPUTING = {"auricle", "pydantic", "pydantic_core", "annotated_types", "typing_extensions", "ray"}
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "torch_geometric": "torch-geometric"}


@cache
def library_version(library: str) -> str | None:
    try:
        return importlib.metadata.version(_DISTRIBUTIONS.get(library, library))
    except importlib.metadata.PackageNotFoundError:
        version = getattr(sys.modules.get(library), "__version__", None)
        return version and str(version)


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Those of `libraries` that this machine has, by the names that they are installed under."""
    found = {_DISTRIBUTIONS.get(library, library): library_version(library) for library in sorted(libraries)}
    return {name: version for name, version in found.items() if version}


@dataclass(frozen=True)
class Code:
    digest: str  # of all that follows; what keys are made from
    files: dict[str, str | None]  # Auricle's own, with their digests
    libraries: frozenset[str]
    users: str  # a digest of the user's code alone, as it is in memory
    plugins: str | None  # a digest of the plug-in files that hold it
    # Workers get the user's code with their work. Their machines may lack its files, or hold other versions.
    modules: frozenset[str] = frozenset()
    imported_late: dict[str, ModuleType] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, *parts: object, modules: Iterable[str] = ()) -> "Code":
        """The code behind some classes, functions or objects, and behind some of Auricle's `modules`."""
        description = Description()
        users = fingerprint(description.of(parts))
        files, imported = own_code.reachable(
            [*modules, *filter(own_code.is_own, description.outside)], description.classes
        )
        named = {module.partition(".")[0] for module in description.outside}
        libraries = imported | (named - _NOT_COMPUTING - sys.stdlib_module_names)
        sources = sorted({getattr(sys.modules.get(name), SOURCES, "") for name in description.modules} - {""})
        plugins = fingerprint(sources) if sources else None
        # A patch release or another build of a library is taken to compute the same.
        releases = {name: version.split(".")[:2] for name, version in versions(libraries).items()}
        digests = own_code.file_digests(files)
        digest = fingerprint(digests, users, plugins, releases)
        return cls(
            digest,
            digests,
            frozenset(libraries),
            users,
            plugins,
            frozenset(description.modules),
            description.imported_late,
        )

    @property
    def has_users(self) -> bool:
        return bool(self.modules)

    @contextmanager
    def running(self) -> Iterator[None]:
        """On a worker: make sure that this is the code that runs."""
        here = own_code.file_digests(self.files)
        if different := [module for module, digest in self.files.items() if here[module] != digest]:
            raise UserError(
                f"A worker has another version of {listing(different, 3)}. Install the same Auricle on every node."
            )
        displaced = {name: sys.modules.get(name) for name in self.imported_late}
        sys.modules.update(self.imported_late)
        try:
            yield
        finally:
            for name, module in displaced.items():
                if module is None:
                    sys.modules.pop(name, None)
                else:
                    sys.modules[name] = module
