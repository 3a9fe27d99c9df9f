"""The coarse class above each class."""

from auricle.corpus.labels import Labels
from auricle.corpus.names import simplify
from auricle.corpus.values import natural
from auricle.errors import UserError, listing


def hierarchy_from_column(labels: Labels, coarse: list[str]) -> dict[str, list[str]]:
    members: dict[str, dict[str, None]] = {}
    for names, parent in zip(labels, coarse):
        if len(names) == 1 and parent:
            members.setdefault(parent, {})[names[0]] = None
    return {parent: list(members[parent]) for parent in sorted(members, key=natural)}


def parents(classes: list[str], hierarchy: dict[str, list[str]]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The coarse classes in use, and each class's index among them."""
    above: dict[str, set[str]] = {}
    for parent, members in hierarchy.items():
        for member in members:
            above.setdefault(simplify(member), set()).add(parent)
    for name in classes:
        if len(found := above.get(simplify(name), set())) != 1:
            raise UserError(
                f"The class {name!r} needs one coarse class, but has {listing(sorted(found)) or 'none'}. "
                "Correct the coarse column or data.hierarchy, or set data.coarse=none."
            )
    own = [min(above[simplify(name)]) for name in classes]
    coarse = tuple(parent for parent in hierarchy if parent in own)
    return coarse, tuple(map(coarse.index, own))
