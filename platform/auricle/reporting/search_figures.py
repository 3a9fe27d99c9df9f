"""Figures of a search: its history, which settings mattered, and the graph's reach."""

import numpy as np
import pandas as pd

from auricle.evaluation.record import SearchRecord
from auricle.reporting.canvas import Figure, drawing, heat_map
from auricle.reporting.tables import metric_title, short_key

FEWEST_FOR_IMPORTANCE = 4


def draw_search(figures: list[Figure], search: SearchRecord) -> None:
    trials = pd.DataFrame([trial for trial in search["trials"] if trial["state"] != "failed"])
    if trials.empty:
        return
    trials["value"] = trials["score"].astype(float).fillna(trials["estimate"].astype(float))
    settings, title = pd.DataFrame(list(trials["parameters"])), metric_title(search["metric"])
    _history(figures, trials, title, not search["greater_is_better"])
    if len(trials) >= FEWEST_FOR_IMPORTANCE:
        # Searches on different folds differ in their level, which no setting explains.
        level = trials.groupby("outer_fold", dropna=False)["value"].transform("mean")
        _importance(figures, settings, trials["value"] - level)
    edges = [
        one for one in ("audio", "video", "cross") if {f"model.{one}_span", f"model.{one}_dilation"} <= set(settings)
    ]
    if edges and "model" not in settings:  # only some models have them
        caption = f"{title} by span and dilation: the mean over the trials there, whose other settings differ too."
        with drawing(figures, "span_by_dilation", caption, len(edges), (max(4.6, 3.07 * len(edges)), 3.2)) as panels:
            for axes, one in zip(panels, edges):
                grid = (
                    trials["value"]
                    .groupby([settings[f"model.{one}_span"], settings[f"model.{one}_dilation"]])
                    .mean()
                    .unstack()
                )
                limits = {
                    "vmin": trials["value"].min(),
                    "vmax": trials["value"].max(),
                    "origin": "lower",
                    "aspect": "auto",
                }
                heat_map(axes, grid, list(map(str, grid.columns)), list(map(str, grid.index)), **limits)
                axes.set(title=one, xlabel="Dilation", ylabel="Span")


def _history(figures: list[Figure], trials: pd.DataFrame, title: str, lower_is_better: bool) -> None:
    caption = "Search history, with the best race so far. A stopped trial is estimated from the fits that it had."
    with drawing(figures, "search_history", caption) as (axes,):
        for state, style in {"complete": {"color": "C0"}, "stopped": {"color": "grey", "marker": "x"}}.items():
            if len(own := trials[trials["state"] == state]):
                axes.scatter(own["number"], own["value"], s=20, label=state, **style)
        for _, own in trials.groupby("outer_fold", dropna=False):
            scores = own["race_score"].astype(float)
            axes.step(
                own["number"],
                (scores.cummin() if lower_is_better else scores.cummax()).ffill(),
                "C0",
                where="post",
                linewidth=0.8,
            )
        axes.set(xlabel="Trial", ylabel=f"{title} in the search")
        axes.locator_params(axis="x", integer=True)
        axes.legend()


def _importance(figures: list[Figure], settings: pd.DataFrame, values: pd.Series) -> None:
    from sklearn.ensemble import RandomForestRegressor

    coded = np.stack(
        [
            c.fillna(c.min() - 1) if pd.api.types.is_any_real_numeric_dtype(c) else c.map(str).factorize()[0]
            for _, c in settings.items()
        ],
        1,
    )
    forest = RandomForestRegressor(64, random_state=0).fit(coded, values)
    shares = pd.Series(forest.feature_importances_, settings.columns).sort_values()
    caption = f"Parameter importance: shares of the variance that a random forest explains in {len(values)} trials."
    with drawing(figures, "importance", caption) as (axes,):
        axes.barh(range(len(shares)), shares, tick_label=list(map(short_key, shares.index)))
        axes.set(xlabel="Importance")
