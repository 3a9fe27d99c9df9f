"""Score tables, as CSV and LaTeX in which users' text stays text."""

import csv
import io
import re
from dataclasses import dataclass

from auricle.corpus.values import spreadsheet_text
from auricle.errors import UserError
from auricle.evaluation.record import RunRecord, SearchRecord
from auricle.evaluation.runs import Run
from auricle.experiment.files import Column
from auricle.settings import Tree

_TITLES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "f1": "F-score",
    "roc_auc": "ROC-AUC",
    "map": "mAP",
    "recall": "Recall",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "brier": "Brier score",
    "r2": "R2",
    "mse": "MSE",
    "mae": "MAE",
    "coarse_accuracy": "Coarse accuracy",
    "all_absent_accuracy": "All-absent accuracy",
    "mean_rating_mse": "Mean-rating MSE",
}
HEADLINES = {
    "test split": "The winner on the test split",
    "bias corrected": "The winner, corrected for its selection",
    "nested": "Each outer fold's winner on that fold",
    "ensemble": "The ensemble, chosen without the subjects that it is scored on",
}
_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': "''"},
}


def metric_title(name: str) -> str:
    """A user's metric goes by its own name."""
    return _TITLES.get(name, name)


def show(estimate: Tree | None, interval: bool = True) -> str:
    """0.912 [0.860, 0.950]"""
    if not estimate or estimate["mean"] is None:
        return "n/a"
    if isinstance(estimate["mean"], int) and "low" not in estimate:
        return f"{estimate['mean']:,}"
    bounds = f" [{estimate['low']:.3f}, {estimate['high']:.3f}]" if interval and estimate.get("low") is not None else ""
    return f"{estimate['mean']:.3f}{bounds}"


def spread(estimate: Tree | None) -> str:
    return f"{estimate['seed_std']:.3f}" if estimate and estimate.get("seed_std") is not None else "n/a"


def metric_columns(results: list[RunRecord]) -> tuple[Column, ...]:
    names = dict.fromkeys(name for result in results for name in result["metrics"])
    return tuple(Column(name=metric_title(name), metric=name) for name in names)


def table_cells(column: Column, result: RunRecord) -> dict[str, Tree | None]:
    if column.metric == "parameters":
        return {column.name: {"mean": result["parameters"]} if result["parameters"] else None}
    level = column.level or result["level"]
    if level not in result["levels"]:
        raise UserError(f"The column {column.name!r} is by subject, which needs subjects with one label each.")
    if column.metric == "recall":
        return {f"{name} {column.name}": found["recall"] for name, found in result["by_class"][level].items()}
    return {column.name: result["levels"][level].get(column.metric)}


def latex_text(text: str) -> str:
    """pdfLaTeX stops at letters that its fonts lack, so those past Latin-1 are given by code point."""

    def letter(one: str) -> str:
        plain = one < "\x80" or (one.isalpha() and one < "\u0100" and one not in "ÐðÞþ")
        return _LATEX.get(one, one) if plain else f"{{[}}U+{ord(one):04X}{{]}}"

    return "".join(map(letter, re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)))


@dataclass(frozen=True)
class ScoreTable:
    runs: list[str]
    rows: dict[str, list[Tree | None]]  # for each metric or class, each run's estimate
    notes: list[str]
    levels: list[str]  # of each run

    @property
    def level(self) -> str:
        return ", ".join(self.levels) + " in turn" if len(set(self.levels)) > 1 else self.levels[0]

    def csv(self) -> str:
        text = io.StringIO()
        writer, parts = csv.writer(text), ("mean", "low", "high", "seed_std")
        notes = spreadsheet_text(" ".join(self.notes))
        writer.writerow(["run", "measure", *parts, "notes", "level"])
        for at, run in enumerate(self.runs):
            for name, cells in self.rows.items():
                if cell := cells[at]:
                    texts = map(spreadsheet_text, (run, name))
                    writer.writerow([*texts, *map(cell.get, parts), notes, self.levels[at]])
        return "\ufeff" + text.getvalue()  # Excel needs the mark to read UTF-8

    def latex(self) -> str:
        """A table to \\input, with no package needed."""
        header, *body = (
            " & ".join(map(latex_text, row)) + r" \\"
            for row in [["", *self.runs], *([name, *map(show, cells)] for name, cells in self.rows.items())]
        )
        caption = latex_text(" ".join([f"Means over seeds with 95% intervals, by {self.level}.", *self.notes]))
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{l{'c' * len(self.runs)}}}",
        ]
        return "\n".join([*lines, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def _measures(run: Run) -> tuple[dict[str, Tree], dict[str, Tree]]:
    """The run's scores with what they have to beat, and those of its classes and subgroups."""
    record, lead = run.record, next(iter(run.metrics))
    title, mark = metric_title(lead), ", uncorrected" if "uncorrected" in record else ""
    main = {metric_title(name): found for name, found in run.metrics.items()}
    if mark:
        main[f"{title}{mark}"] = record["uncorrected"][lead]
    main |= {f"{title} by {level}": found[lead] for level, found in run.honest_levels.items() if level != run.level}
    for found in record["confounds"]:
        if found["suspect"]:
            main[f"{metric_title(found['metric'])} of {found['column']} alone"] = found | {"mean": found["score"]}
    if found := record.get("covariates", {}):
        main[f"{metric_title(found['metric'])} of the covariates alone"] = found["alone"]
        main["Gain from the sound"] = found["gain"] | {"mean": found["gain"]["difference"]}
    if found := record.get("permutation", {}):
        main[f"{metric_title(found['metric'])} of permutations"] = found["chance"]
        main["Permutation p"] = {"mean": found["p_value"]}
    parts = {f"{name} recall{mark}": found["recall"] for name, found in record["by_class"][run.level].items()}
    for column, groups in record.get("subgroups", {}).items():
        parts |= {f"{title}, {column} {group}{mark}": found[lead] for group, found in groups.items()}
    return main, parts


def score_table(runs: list[Run]) -> ScoreTable:
    measures = list(map(_measures, runs))
    names = dict.fromkeys(name for kind in zip(*measures) for own in kind for name in own)
    columns = [main | parts for main, parts in measures]
    return ScoreTable(
        runs=[run.name for run in runs],
        rows={name: [column.get(name) for column in columns] for name in names},
        notes=list(dict.fromkeys(note for run in runs for note in run.record["notes"])),
        levels=[run.level for run in runs],
    )


def short_key(key: str) -> str:
    return key.removeprefix("model.").removeprefix("training.")


def settings_text(parameters: Tree) -> str:
    shown = {key: format(value, ".3g") if isinstance(value, float) else value for key, value in parameters.items()}
    return ", ".join(f"{short_key(key)}={value}" for key, value in shown.items())


def best_trials(search: SearchRecord, most: int = 8) -> list[Tree]:
    """Complete trials by score, then stopped ones by their estimate, with their cells as text."""
    sign = -1 if search["greater_is_better"] else 1
    ranked = sorted(
        (trial for trial in search["trials"] if trial["state"] != "failed"),
        key=lambda trial: (
            trial["score"] is None,
            sign * (trial["estimate"] if trial["score"] is None else trial["score"]),
        ),
    )
    return [
        {
            "trial": f"{trial['outer_fold']}.{trial['number']}" if trial["outer_fold"] else str(trial["number"]),
            "score": f"~{trial['estimate']:.3f}" if trial["score"] is None else f"{trial['score']:.3f}",
            "state": trial["state"],
            "fits": str(trial["fits"]),
            "settings": settings_text(trial["parameters"]),
        }
        for trial in ranked[:most]
    ]
