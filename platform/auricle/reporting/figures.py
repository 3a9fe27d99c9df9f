"""A run's figures: its scores, its training, and what its model shows of itself."""

import warnings
from typing import Any

import numpy as np
from sklearn import metrics

from auricle.evaluation.predictions import Predictions
from auricle.evaluation.record import RunRecord
from auricle.evaluation.runs import Run
from auricle.reporting.canvas import Figure, drawing, heat_map, short, stating
from auricle.reporting.search_figures import draw_search
from auricle.reporting.study_figures import draw_study

MOST_CURVES = 10
MOST_NAMED = 80
MOST_POINTS = 5000  # of a curve
_CURVES = {"roc": "ROC", "precision_recall": "precision-recall"}


def draw(run: Run, curves_apart: bool = False) -> list[Figure]:
    """With `curves_apart`, the ROC and the precision-recall curves are a figure each."""
    record = run.record
    return [
        *stating(f"by {run.level}", _of_predictions(run, curves_apart)),
        *stating("by recording", _of_subjects(run)),
        *stating("by chunk", _of_fits(record, bool(run.task.classes))),
    ]


def _of_predictions(run: Run, curves_apart: bool) -> list[Figure]:
    figures, predictions, record = list[Figure](), run.read_predictions(), run.record
    if run.task.single_label:
        _confusion(figures, predictions)
    if run.task.classes:
        for kinds in [["roc"], ["precision_recall"]] if curves_apart else [list(_CURVES)]:
            _ranking_curves(figures, predictions, kinds)
    if run.task.rating:
        with drawing(figures, "rating", "Predicted against given rating, averaged over seeds.") as (axes,):
            axes.scatter(predictions.targets[:, -1], predictions.scores[..., -1].mean(0), s=10, alpha=0.6)
            axes.axline((middle := predictions.targets[:, -1].mean(), middle), slope=1, color="grey", linewidth=0.8)
            axes.set(xlabel="Given", ylabel="Predicted")
    draw_study(figures, record)
    if "search" in record:
        draw_search(figures, record["search"])
    if record["experiment"]["model"]["name"] == "hgrl" and run.task.outputs > 1:
        _correlations(figures, predictions)
    return figures


def _of_subjects(run: Run) -> list[Figure]:
    figures: list[Figure] = []
    if run.record["by_subject"]:
        _subjects(figures, run.record["by_subject"], bool(run.task.classes))
    return figures


def _of_fits(record: RunRecord, classifies: bool) -> list[Figure]:
    figures: list[Figure] = []
    if record["curves"]:
        _training(figures, record["curves"], classifies)
    _details(figures, record["details"])
    return figures


def _confusion(figures: list[Figure], predictions: Predictions) -> None:
    classes, said = list(predictions.task.classes), predictions.decisions.argmax(-1)
    truth = np.broadcast_to(predictions.truth.argmax(-1), said.shape)
    shares = metrics.confusion_matrix(truth.ravel(), said.ravel(), labels=range(len(classes)), normalize="true")
    with drawing(
        figures, "confusion", "Confusion matrix: the share of each true class, over all seeds.", size=(4.6, 4)
    ) as (axes,):
        heat_map(axes, shares, classes, classes, cmap="Blues", vmin=0, vmax=1)
        axes.set(xlabel="Predicted", ylabel="True")
        for row, column in np.argwhere(shares >= 0.005) if len(classes) <= 12 else ():
            share = shares[row, column]
            axes.text(
                column,
                row,
                f"{share:.2f}".lstrip("0"),
                ha="center",
                va="center",
                size=7,
                color="w" if share > 0.5 else "k",
            )


def _ranking_curves(figures: list[Figure], predictions: Predictions, kinds: list[str]) -> None:
    classes, truth = predictions.task.classes, predictions.truth
    usable = [at for at in np.argsort(-truth.sum(0), kind="stable") if 0 < truth[:, at].sum() < len(truth)]
    which = f"the {MOST_CURVES} commonest classes" if len(usable) > MOST_CURVES else "each class"
    if (positive := predictions.task.positive) is not None and classes.index(positive) in usable:
        usable, which = [classes.index(positive)], positive
    caption = (
        f"The {' and '.join(map(_CURVES.__getitem__, kinds))} curves of {which} against the rest, pooled over seeds."
    )
    shown = sorted(usable[:MOST_CURVES])
    pooled = [(np.tile(truth[:, at], len(predictions.scores)), predictions.scores[..., at].ravel()) for at in shown]
    with drawing(figures, "_and_".join(kinds), caption, len(kinds), (1.2 + 4 * len(kinds), 3.6)) as panels:
        for kind, axes in zip(kinds, panels):
            lines = _roc(axes, pooled) if kind == "roc" else _precision_recall(axes, pooled)
        axes.figure.legend(lines, [f" {short(classes[at])}" for at in shown], loc="outside right center")


def _thinned(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points that lie evenly along a curve, so that its steep parts keep their detail."""
    if len(one) <= MOST_POINTS:
        return one, other
    length = np.r_[0, np.hypot(np.diff(one), np.diff(other)).cumsum()]
    kept = np.unique([*np.searchsorted(length, np.linspace(0, length[-1], MOST_POINTS)), len(one) - 1])
    return one[kept], other[kept]


def _roc(axes: Any, pooled: list[tuple[np.ndarray, np.ndarray]]) -> list[Any]:
    lines = [axes.plot(*_thinned(*metrics.roc_curve(*pair)[:2]), linewidth=1.2)[0] for pair in pooled]
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8, linestyle=":")
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    return lines


def _precision_recall(axes: Any, pooled: list[tuple[np.ndarray, np.ndarray]]) -> list[Any]:
    curves = (_thinned(*metrics.precision_recall_curve(*pair)[:2]) for pair in pooled)
    lines = [axes.plot(recall, precision, linewidth=1.2, drawstyle="steps-post")[0] for precision, recall in curves]
    axes.set(xlabel="Recall", ylabel="Precision", ylim=(0, 1.03))
    return lines


def _subjects(figures: list[Figure], scores: dict[str, float], by_accuracy: bool) -> None:
    names = sorted(scores, key=scores.__getitem__)
    size = (9.2 if len(names) > 20 else 4.6, 3.4)
    with drawing(
        figures, "subjects", "Each subject's score over its recordings and the seeds, worst first.", size=size
    ) as (axes,):
        axes.bar(range(len(names)), [scores[name] for name in names])
        axes.set(ylabel="Accuracy" if by_accuracy else "Minus the absolute error", xlim=(-1, len(names)))
        if len(names) <= MOST_NAMED:
            axes.set_xticks(
                range(len(names)),
                [short(name, 14) for name in names],
                rotation=90,
                fontsize=6.5 if len(names) > 20 else 9,
            )


def _training(figures: list[Figure], curves: dict[str, list[float]], classifies: bool) -> None:
    epochs = np.arange(1, len(curves["training_loss"]) + 1)
    with drawing(
        figures, "training", "Training curves, averaged over fits.", 1 + classifies, (4.6 * (1 + classifies), 3.2)
    ) as panels:
        for side in ("training", "validation"):
            panels[0].plot(epochs, curves[f"{side}_loss"], label=side, marker=".")
        panels[0].set(xlabel="Epoch", ylabel="Loss")
        panels[0].legend()
        if classifies:
            panels[1].plot(epochs, curves["validation_accuracy"], color="C1", marker=".")
            panels[1].set(xlabel="Epoch", ylabel="Validation accuracy")
        for axes in panels:
            axes.locator_params(axis="x", integer=True)


def _correlations(figures: list[Figure], predictions: Predictions) -> None:
    task = predictions.task
    names = [*task.classes, *(f"{name} (coarse)" for name in task.coarse), *["rating"] * task.rating]
    with warnings.catch_warnings(action="ignore"):  # an output that never varies
        matrix = np.mean([np.corrcoef(scores.T) for scores in predictions.scores], 0)
    with drawing(figures, "correlations", "Pearson correlations of HGRL's held-out outputs.", size=(5.4, 4.6)) as (
        axes,
    ):
        heat_map(axes, matrix, names, names, cmap="RdBu_r", vmin=-1, vmax=1)


def _details(figures: list[Figure], details: dict[str, list[float]]) -> None:
    """A model names its details group/line, and each group is one figure."""
    known = {
        "time": (
            "Each node's share of the pooled vector over time; 1 is an equal share.",
            "Place in the chunk",
            "Weight",
        ),
        "slots": ("Use of each memory's slots on held-out data, most used first.", "Slot", "Share of reads"),
    }
    details = {name: values for name, values in details.items() if "/" in name or len(values) > 1}  # else no line
    for number, group in enumerate(dict.fromkeys(name.partition("/")[0] for name in details)):
        caption, across, up = known.get(group, (group, "Position", "Mean on held-out data"))
        with drawing(figures, group if group in known else f"detail_{number}", caption, size=(4.6, 3.2)) as (axes,):
            for name, values in details.items():
                if name.partition("/")[0] == group:
                    places = np.linspace(0, 1, len(values)) if group == "time" else np.arange(1, len(values) + 1)
                    axes.plot(places, values, marker=".", label=name.rpartition("/")[2])
            axes.set(xlabel=across, ylabel=up, ylim=(0, None) if group in known else None)
            axes.legend()
