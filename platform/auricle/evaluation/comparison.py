"""The difference between two runs, either of which may be a search's winner."""

from dataclasses import replace

import numpy as np

from auricle.evaluation.intervals import ALPHA
from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.record import RunRecord
from auricle.evaluation.statistics import number, paired_difference
from auricle.settings import Tree


def luck_of(record: RunRecord, level: str, metric: str) -> tuple[float, int]:
    """What the run's score was corrected by, and the number of trials that it won."""
    if "corrected_levels" not in record:
        return 0.0, 1
    plain, honest = (record[part][level][metric]["mean"] for part in ("levels", "corrected_levels"))  # type: ignore[literal-required]
    return 0.0 if plain is None or honest is None else plain - honest, len(record["search"]["trials"])


def difference(
    first: Predictions,
    second: Predictions,
    metric: Metric,
    lucks: tuple[tuple[float, int], tuple[float, int]] = ((0, 1), (0, 1)),
) -> Tree:
    """A winner's predictions hold its luck. The other run may share it, as one with the same settings does.

    So the interval reaches from none of that luck to all of it, and the test takes the end that is nearer to 0.
    """
    gap = paired_difference(first, second, metric)
    # What the two don't share is part of their difference's noise, and the best of n draws gains at most this.
    ours, theirs = (
        float(np.sign(luck)) * min(abs(luck), np.sqrt(2 * np.log(trials)) * gap.by_subjects) if luck else 0.0
        for luck, trials in lucks
    )
    least, most = sorted((gap.mean - ours, gap.mean + theirs))
    return {
        "difference": number(gap.mean - ours + theirs),
        "low": number(replace(gap, mean=least).bound(ALPHA / 2)),
        "high": number(replace(gap, mean=most).bound(1 - ALPHA / 2)),
        "p_value": replace(gap, mean=float(np.clip(0, least, most))).p_value,
    }
