"""Typed settings: validation, dotted overrides and YAML files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from auricle.errors import UserError, choose_from

MAX_YAML_BYTES = 1 << 20
MAX_YAML_VALUES = 100_000
MAX_YAML_DEPTH = 20

Tree = dict[str, Any]


class Settings(BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def parse(cls, values: object, section: str) -> Self:
        """Validate `values`, naming any fault by its dotted key under `section`."""
        try:
            return cls.model_validate({} if values is None else values)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(filter(None, [section, *map(str, fault["loc"][:1])]))
            if fault["type"] == "extra_forbidden":
                remedy = choose_from(str(fault["loc"][-1]), cls.model_fields)
                raise UserError(f"There is no setting {key!r}. {remedy}") from None
            rule = fault["msg"].removeprefix("Value error, ")
            value = f" = {fault['input']!r}" if fault["loc"] and fault["type"] != "missing" else ""
            raise UserError(f"{key}{value} is not valid. {rule}. Correct it in the file or with --set.") from None

    def dump(self) -> Tree:
        return self.model_dump(mode="json")


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Tree:
    """Lay `changes`, whose keys may be dotted, over `base`."""
    merged = dict(base)
    for key, value in changes.items():
        head, _, rest = str(key).partition(".")
        # Class names may hold dots, and a hierarchy, a renaming or a search space is replaced as a whole.
        if rest or (isinstance(value, Mapping) and head not in ("hierarchy", "rename", "space")):
            below = merged.get(head)
            value = merge(below if isinstance(below, Mapping) else {}, {rest: value} if rest else value)
        merged[head] = value
    return merged


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    flat: Tree = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def to_text(content: bytes) -> str:
    import ftfy

    return ftfy.guess_bytes(content)[0].removeprefix("\ufeff")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 010 as eight, 1:30 as ninety and a class called "no" as false. Only plain decimal
# numbers and true or false are typed here; the rest stays text until a setting's own type converts it.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(("null", "merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern in {
    "bool": r"(true|True|TRUE|false|False|FALSE)$",
    "int": r"[-+]?(0|[1-9]\d*)$",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?$",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), None)


def parse_yaml(text: str, source: str) -> Any:
    try:
        _check_size(text, source)
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "").split())
        raise UserError(f"{source} is not valid YAML: {cause} Correct that line.") from None


def _check_size(text: str, source: str) -> None:
    """Count values with aliases expanded, before anything is built."""
    count, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_YAML_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if count > MAX_YAML_VALUES or len(opened) > MAX_YAML_DEPTH:
            raise UserError(
                f"{source} is past the limit of {MAX_YAML_VALUES:,} values and {MAX_YAML_DEPTH} levels. Simplify it."
            )


def read_yaml(path: Path) -> Tree:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path} is past the 1 MiB limit for a settings file. Move labels to a table.")
    # YAML forbids the tabs and no-break spaces that editors and web pages indent with.
    text = re.sub(r"(?m)^\t+", lambda tabs: "    " * len(tabs[0]), to_text(path.read_bytes()).replace("\xa0", " "))
    tree = parse_yaml(text, str(path))
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold `key: value` lines. See the examples in the manual.")
    return tree
