"""Experiment files, with their variants and the columns of their table."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from auricle.errors import UserError
from auricle.evaluation.config import Level
from auricle.experiment.layers import expand
from auricle.settings import Settings, Tree, read_yaml

PAPERS = Path(__file__).parent / "papers"
_PATHS = [("data", "path"), ("data", "root"), ("data", "join"), ("data", "test"), ("search", "space")]


class Variant(Settings):
    name: str
    set: Tree = {}


class Column(Settings):
    """`metric` may also be `parameters`, or `recall` for a column for each class."""

    name: str
    metric: str
    level: Level | None = None  # by default, the run's
    set: Tree = {}


class _Table(Settings):
    title: str | None = None
    variants: list[Tree] = Field([], max_length=1000)
    columns: list[Tree] = Field([], max_length=100)


@dataclass(frozen=True)
class Source:
    """What INPUT stands for."""

    settings: Tree
    title: str | None = None
    variants: tuple[Variant, ...] = ()
    columns: tuple[Column, ...] = ()


def read_source(source: str | Path) -> Source:
    path = Path(source).expanduser()
    if not path.exists() and (shipped := PAPERS / f"{path.name.removesuffix('.yaml')}.yaml").is_file():
        path = shipped
    if path.suffix.lower() not in (".yaml", ".yml"):
        return Source({"data": {"path": str(source)}})
    tree = {str(key).lower(): value for key, value in read_yaml(path).items() if value is not None}
    table = _Table.parse({key: tree.pop(key) for key in _Table.model_fields if key in tree}, "")
    variants = tuple(Variant.parse(variant, "variants") for variant in table.variants)
    if len({variant.name for variant in variants}) < len(variants):
        raise UserError(f"Two variants in {path} have one name. Give each its own.")
    for variant in variants:
        if shared := {"data", "protocol", "seeds"} & set(expand(variant.set)):
            raise UserError(
                f"The variant {variant.name!r} sets {min(shared)}, which variants share. Set it at the top."
            )
    columns = tuple(Column.parse(column, "columns") for column in table.columns)
    return Source(_from_folder(expand(tree), path.parent), table.title, variants, columns)


def _from_folder(settings: Tree, folder: Path) -> Tree:
    """Paths in a file start from that file."""

    def anchored(value: object) -> object:
        if isinstance(value, list):
            return list(map(anchored, value))
        if not isinstance(value, str) or "://" in value or value in ("published", "random"):
            return value
        return str(folder / Path(value.replace("\\", "/")).expanduser())

    places = [(settings.get(section, {}), key) for section, key in _PATHS]
    for tree, key in [*places, *((given, "weights") for given in (settings, *settings.get("inputs", {}).values()))]:
        if key in tree:
            tree[key] = anchored(tree[key])
    # Where results go is for the person who runs a file to say, not for whoever wrote it.
    if "tracking" in settings or "address" in settings.get("compute", {}):
        raise UserError("An experiment file can't name a server. Give --tracking or --address on the command line.")
    return settings
