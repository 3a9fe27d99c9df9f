"""Typed results. Each is also the dict that --json prints, and shows as a table in a notebook."""

import html
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from auricle.reporting.tables import metric_title

MOST_ROWS_SHOWN = 60


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, its 95% interval, and the deviation between seeds. What is undefined is NaN."""

    mean: float
    low: float
    high: float
    seed_std: float

    @classmethod
    def from_json(cls, stored: Mapping[str, float | None]) -> "Estimate":
        parts = (stored.get(part) for part in ("mean", "low", "high", "seed_std"))
        return cls(*(math.nan if part is None else part for part in parts))

    def __str__(self) -> str:
        return f"{self.mean:.3f} [{self.low:.3f}, {self.high:.3f}]"


@dataclass(frozen=True)
class Permutation:
    """`score` among the `scores` of the same procedure on labels dealt at random."""

    metric: str
    score: float
    p_value: float
    scores: list[float]


def typed_estimates(stored: Mapping[str, Mapping[str, float | None]]) -> dict[str, Estimate]:
    return {name: Estimate.from_json(estimate) for name, estimate in stored.items()}


def estimates_table(estimates: Mapping[str, Estimate]) -> pd.DataFrame:
    return pd.DataFrame([asdict(estimate) for estimate in estimates.values()], index=list(estimates))


class Result(dict[str, Any]):
    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def table(self) -> pd.DataFrame:
        """What a notebook shows."""
        raise NotImplementedError

    @property
    def notes(self) -> list[str]:
        return self.get("notes", [])

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.3f}".format, na_rep="", max_rows=MOST_ROWS_SHOWN)
        return "\n".join([self.title, table, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        table = self.table.to_html(float_format="{:.3f}".format, na_rep="", max_rows=MOST_ROWS_SHOWN, border=0)
        notes = "".join(f"<p>Note: {html.escape(note)}</p>" for note in self.notes)
        # These classes keep a notebook from reading a label's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.title)}</b>{table}{notes}</div>'


class CorpusTable(Result):
    """Every cell is text."""

    @classmethod
    def of(cls, table: pd.DataFrame, notes: list[str]) -> "CorpusTable":
        names = list(table.columns)
        rows = [dict(zip(names, cells)) for cells in zip(*(table[name].tolist() for name in names))]
        return cls(columns=names, rows=rows, notes=notes)

    @property
    def title(self) -> str:
        return f"{len(self['rows'])} recordings"

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self["rows"], columns=self["columns"])


class Extraction(Result):
    @property
    def features(self) -> dict[str, str]:
        """Each input's folder, which `pandas.read_parquet` reads."""
        return self["features"]

    @property
    def recordings(self) -> int:
        return self["recordings"]

    @property
    def computed(self) -> int:
        """The recordings that were not already stored."""
        return self["computed"]

    @property
    def title(self) -> str:
        return "{recordings} recordings in {chunks} chunks; {computed} computed now".format(**self)

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"folder": self.features})


class Audit(Result):
    @property
    def recordings(self) -> int:
        return self["recordings"]

    @property
    def classes(self) -> dict[str, int]:
        return self["classes"]

    @property
    def unreadable(self) -> pd.DataFrame:
        return pd.DataFrame(self["unreadable"], columns=["file", "cause"])

    @property
    def duplicates(self) -> pd.DataFrame:
        return pd.DataFrame(self["duplicates"], columns=["files", "across"])

    @property
    def folds(self) -> pd.DataFrame:
        return pd.DataFrame(self["folds"])

    @property
    def confounds(self) -> pd.DataFrame:
        return pd.DataFrame(self["confounds"])

    @property
    def title(self) -> str:
        return f"{self.recordings} usable recordings" + (f" of {self['subjects']} subjects" if self["subjects"] else "")

    @property
    def table(self) -> pd.DataFrame:
        findings = {
            "unreadable": [one["file"] for one in self["unreadable"]],
            "in no row": self["unlisted"],
            "silent": self["silent"],
            "clipped": self["clipped"],
            "duplicates": [" = ".join(group["files"]) for group in self["duplicates"]],
            "suspect confounds": [one["column"] for one in self["confounds"] if one["suspect"]],
        }
        rows = [(len(found), ", ".join(found[:3])) for found in findings.values()]
        return pd.DataFrame(rows, index=list(findings), columns=["count", "such as"])


class Comparison(Result):
    @property
    def metric(self) -> str:
        return self["metric"]

    @property
    def runs(self) -> dict[str, Estimate]:
        return typed_estimates(self["runs"])

    @property
    def comparisons(self) -> pd.DataFrame:
        """A row for each pair."""
        return pd.DataFrame(self["comparisons"])

    @property
    def title(self) -> str:
        return (
            f"{metric_title(self.metric)} by {self['level']}: first less second, "
            f"paired over {self['units']} {self['paired_by']}s"
        )

    @property
    def table(self) -> pd.DataFrame:
        return self.comparisons.drop(columns="p_uncorrected")


class Predicted(Result):
    @property
    def predictions(self) -> pd.DataFrame:
        return pd.DataFrame(self["predictions"])

    @property
    def title(self) -> str:
        return f"Predictions of {self['model']}"

    @property
    def table(self) -> pd.DataFrame:
        return self.predictions


class ReportFiles(Result):
    title = "Report"

    @property
    def html(self) -> str:
        return self["html"]

    @property
    def csv(self) -> str:
        return self["csv"]

    @property
    def latex(self) -> str:
        return self["latex"]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"path": dict(self)})


class Contents(Result):
    @property
    def runs(self) -> list[str]:
        return list(self["runs"])

    @property
    def title(self) -> str:
        return self["workspace"]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"bytes": self["bytes"]})


class Freed(Result):
    title = "Freed"

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"bytes": self["freed"]})
