"""The report: one HTML file that fetches nothing."""

import base64

import jinja2
import numpy as np

from auricle.evaluation.frames import first_pass, named
from auricle.evaluation.predictions import decide
from auricle.evaluation.runs import Run
from auricle.evaluation.scoring import row_scores
from auricle.reporting.canvas import Figure
from auricle.reporting.methods import methods
from auricle.reporting.sections import sections
from auricle.reporting.tables import ScoreTable, best_trials, metric_title, show, spread
from auricle.settings import Tree, flatten

WORST = 15


def worst_recordings(run: Run) -> list[Tree]:
    rows, predictions, task = first_pass(run.read_rows("recordings")), run.read_predictions("recordings"), run.task
    mean, truth = predictions.scores.mean(0), predictions.truth
    said = decide(task, mean, None if predictions.thresholds is None else predictions.thresholds.mean(0))
    scores, errors = row_scores(predictions), np.abs(mean - predictions.targets)[:, : len(task.classes) or None].sum(1)

    def text(members: np.ndarray, values: np.ndarray) -> str:
        (name,) = named(task, members[None])
        classes = ", ".join(name) or "none" if isinstance(name, list) else name
        return "; ".join(filter(None, [classes, f"{values[-1]:.2f}" if task.rating else None]))

    return [
        {
            "file": rows["file"].iloc[at],
            "subject": rows["subject"].fillna("").iloc[at],
            "given": text(truth[at], predictions.targets[at]),
            "predicted": text(said[at], mean[at]),
            "score": f"{scores[at]:.2f}",
        }
        for at in np.lexsort((-errors, scores))[:WORST]
    ]


def render(runs: list[Run], figures: dict[str, list[Figure]], table: ScoreTable, comparison: Tree | None) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("auricle.reporting", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {
        "show": show,
        "spread": spread,
        "metric_title": metric_title,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    pages.globals |= {
        "methods": methods,
        "worst": worst_recordings,
        "best_trials": best_trials,
        "flatten": flatten,
        "sections": sections,
    }
    return pages.get_template("report.html").render(runs=runs, figures=figures, table=table, comparison=comparison)
