"""A table of any format as named columns of text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from auricle.corpus.names import USUAL_COLUMNS, simplify
from auricle.corpus.values import ABSENT, missing_marks, plain, to_number
from auricle.errors import UserError, choose_from


class Origin(NamedTuple):
    """Where a row was read, and where its recording is."""

    source: str
    line: int | None  # None for a file in a folder
    path: str = ""
    problem: str = ""  # why there is no path


@dataclass(frozen=True)
class Sheet:
    source: str
    columns: dict[str, list[str]]
    origins: list[Origin]
    file_column: str = "file"  # a table for --join may lack it
    decimal_commas: frozenset[str] = frozenset()  # the columns in which a comma marks decimals
    joined: dict[str, str] = field(default_factory=dict)  # the table that each added column came from
    marks: frozenset[str] = missing_marks(None)
    roots: tuple[str, ...] = ()  # the folders that its recordings were looked for in
    label_column: str | None = None  # where its format usually has the labels
    advice: str = ""  # what to type if it turns out to have no labels

    @classmethod
    def of_records(cls, source: str, records: Sequence[dict[str, str]], lines: Iterable[int | None]) -> "Sheet":
        names = dict.fromkeys(name for record in records for name in record)
        columns = {name: [record.get(name, "") for record in records] for name in names} or {"file": []}
        return cls(source, columns, [Origin(source, line) for line in lines])

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def files(self) -> list[str]:
        return self.columns[self.file_column]

    def paths(self) -> list[str]:
        """Where each recording is, or else its name."""
        return [origin.path or name for origin, name in zip(self.origins, self.files)]

    def named(self, name: str) -> str | None:
        """The column of this name, in any case or spacing."""
        return name if name in self.columns else next((c for c in self.columns if simplify(c) == simplify(name)), None)

    def usual(self, role: str) -> list[str]:
        """The columns with one of a role's usual names, the likeliest first. An empty one has no role."""
        simple = {simplify(name): name for name in self.columns}
        found = [simple[name] for name in USUAL_COLUMNS[role] if name in simple]
        return [name for name in found if not self.is_empty(name)]

    def chosen(self, role: str, name: str) -> str | None:
        """The column that the user named for `role`, or None for "none"."""
        if name not in self.columns and name.lower() == "none":
            return None
        if (column := self.named(name)) is None:
            raise UserError(f"{self.source} has no column {name!r} for the {role}. {choose_from(name, self.columns)}")
        return column

    def find(self, role: str, chosen: str | None) -> str | None:
        return next(iter(self.usual(role)), None) if chosen is None else self.chosen(role, chosen)

    def is_missing(self, cell: str) -> bool:
        return cell.casefold() in self.marks

    def is_empty(self, column: str) -> bool:
        return all(map(self.is_missing, self.columns[column]))

    def values(self, column: str) -> list[str]:
        """With "" for a missing value, and each whole number spelt one way."""
        comma, cells = column in self.decimal_commas, self.columns[column]
        meant = {cell: "" if self.is_missing(cell) else plain(cell, comma) for cell in set(cells)}
        return [meant[cell] for cell in cells]

    def filled(self, column: str, remedy: str = "Fill it in or remove the row") -> list[str]:
        values = self.values(column)
        if lacking := values.count(""):
            count = f"{lacking:,} rows have none" if lacking > 1 else "this row has none"
            raise self.fault(values.index(""), column, f"Every recording needs a value, and {count}. {remedy}.")
        return values

    def number(self, row: int, column: str) -> float:
        try:
            return to_number(self.columns[column][row], column in self.decimal_commas)
        except ValueError as error:
            raise self.fault(row, column, f"{error}. Correct it or remove the row.") from None

    def place(self, row: int) -> str:
        source, line, *_ = self.origins[row]
        return f"{source}, {self.files[row]}" if line is None else f"{source}, line {line}"

    def fault(self, row: int, column: str, rule: str) -> UserError:
        cell, table = self.columns[column][row], f" from {self.joined[column]}" if column in self.joined else ""
        return UserError(f"{self.place(row)}: {column}{table} is {'absent' if cell == ABSENT else repr(cell)}. {rule}")

    def take(self, rows: Sequence[int]) -> "Sheet":
        columns = {name: [values[row] for row in rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, origins=[self.origins[row] for row in rows])

    def with_columns(self, added: dict[str, list[str]]) -> "Sheet":
        return replace(self, columns=self.columns | added)

    def renamed(self, names: dict[str, str]) -> "Sheet":
        return replace(
            self,
            columns={names.get(name, name): values for name, values in self.columns.items()},
            file_column=names.get(self.file_column, self.file_column),
            decimal_commas=frozenset(names.get(name, name) for name in self.decimal_commas),
        )


def stack(source: str, sheets: list[Sheet]) -> Sheet:
    """The rows of all, in columns that are matched by name or by role."""
    whole = replace(sheets[0], source=source, origins=[], columns={name: [] for name in sheets[0].columns})
    for sheet in sheets:
        sheet = sheet.renamed(_matching_names(whole, sheet))
        for name in dict.fromkeys([*whole.columns, *sheet.columns]):
            if name not in whole.columns:
                whole.columns[name] = [ABSENT] * len(whole)
            whole.columns[name] += sheet.columns.get(name, [ABSENT] * len(sheet))
        whole.origins.extend(sheet.origins)
        whole = replace(whole, decimal_commas=whole.decimal_commas | sheet.decimal_commas)
        whole = replace(whole, roots=tuple(dict.fromkeys(whole.roots + sheet.roots)))
    return whole


def _matching_names(first: Sheet, other: Sheet) -> dict[str, str]:
    names = {name: known for name in other.columns if (known := first.named(name))}
    for role in USUAL_COLUMNS:
        ours, theirs = first.find(role, None), other.find(role, None)
        if ours and theirs and theirs not in names and ours not in names.values():
            names[theirs] = ours
    if other.file_column != first.file_column:
        names = {name: f"{name} (2)" if known == first.file_column else known for name, known in names.items()}
    return names | {other.file_column: first.file_column}
