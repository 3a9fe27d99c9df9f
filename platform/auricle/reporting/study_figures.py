"""Figures for a screening study: calibration, subgroups and permutations."""

from auricle.evaluation.record import RunRecord, unit_of
from auricle.reporting.canvas import Figure, drawing, short
from auricle.reporting.sections import subgroup_metrics
from auricle.reporting.tables import metric_title
from auricle.settings import Tree

MOST_BARS = 25


def draw_study(figures: list[Figure], record: RunRecord) -> None:
    if "calibration" in record:
        _calibration(figures, record["calibration"], record["task"]["positive"])
    if "subgroups" in record:
        _subgroups(figures, record)
    if "permutation" in record:
        _permutations(figures, record["permutation"])


def _calibration(figures: list[Figure], curve: Tree, positive: str) -> None:
    caption = f"Calibration: how often {positive} is true, in bins of its probability, pooled over seeds."
    with drawing(figures, "calibration", caption, size=(4.0, 3.9)) as (axes,):
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8, linestyle=":")
        axes.plot(curve["predicted"], curve["observed"], marker="o", clip_on=False)
        axes.set(xlabel=f"Probability of {short(positive)}", ylabel="Observed share", xlim=(0, 1), ylim=(0, 1))


def _subgroups(figures: list[Figure], record: RunRecord) -> None:
    groups = {
        f"{short(column, 14)}: {short(group, 18)} ({record['subgroup_sizes'][column][group]['units']})": found
        for column, own in record["subgroups"].items()
        for group, found in own.items()
    }
    names, overall = subgroup_metrics(record), record["levels"][record["level"]]
    caption = (
        f"Each subgroup, with its number of {unit_of(record)}s and its 95% interval. "
        "The dotted line is the score of all."
    )
    size = (2.0 + 2.4 * len(names), 1.2 + 0.25 * len(groups))
    with drawing(figures, "subgroups", caption, len(names), size) as panels:
        for name, axes in zip(names, panels):
            for place, found in enumerate(groups.values()):
                low, mean, high = (found[name][part] for part in ("low", "mean", "high"))
                if low is not None and high is not None:
                    axes.hlines(place, low, high, color="C0")
                if mean is not None:
                    axes.plot(mean, place, "o", color="C0")
            if overall[name]["mean"] is not None:
                axes.axvline(overall[name]["mean"], color="grey", linewidth=0.8, linestyle=":")
            axes.set_yticks(range(len(groups)), list(groups) if name == names[0] else [""] * len(groups))
            axes.set(xlabel=metric_title(name), ylim=(len(groups) - 0.5, -0.5))


def _permutations(figures: list[Figure], test: Tree) -> None:
    scores = [score for score in test["scores"] if score is not None]
    caption = f"Scores on {test['permutations']} permutations of the labels, and on the real ones."
    with drawing(figures, "permutations", caption) as (axes,):
        axes.hist(scores, min(MOST_BARS, max(1, len(set(scores)))), color="silver", label="permuted")
        if test["score"] is not None:
            axes.axvline(test["score"], label=f"real, p = {test['p_value']:.3g}")
        axes.set(xlabel=metric_title(test["metric"]), ylabel="Permutations")
        axes.locator_params(axis="y", integer=True)
        axes.figure.legend(loc="outside lower center", ncols=2)
