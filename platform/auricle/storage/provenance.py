"""What made a fit or a shard of features, as the process that made it saw it."""

import json
import platform
from collections.abc import Iterable
from typing import TypedDict

from auricle.storage.code import Code, versions


class Provenance(TypedDict):
    code: str  # the digest that its key was made from
    versions: dict[str, str]
    device: str
    precision: str


def provenance(code: Code, device: str, precision: str) -> str:
    """As JSON, which is how it is stored."""
    software = {"python": platform.python_version(), **versions({"auricle", *code.libraries})}
    return json.dumps(Provenance(code=code.digest, versions=software, device=device, precision=precision))


def distinct(stored: Iterable[str | None]) -> list[Provenance]:
    return [json.loads(text) for text in sorted(set(filter(None, stored)))]
