"""Which recordings share some of their sound."""

import numpy as np
import pandas as pd

from auricle.corpus.corpus import Corpus
from auricle.corpus.media import Recording
from auricle.errors import UserError

SPAN_SECONDS = 1e6  # more than any file lasts
TOUCH_SECONDS = 0.002  # rounded times may overlap by this much


class Timeline:
    """Every sound laid end to end, with each recording as an interval. `sounds` is equal for a file's copies."""

    def __init__(self, recordings: list[Recording], sounds: np.ndarray) -> None:
        starts = np.array([one.start for one in recordings], float).clip(max=SPAN_SECONDS - 2)
        ends = np.array([one.end or np.inf for one in recordings], float).clip(max=SPAN_SECONDS - 1)
        margin = np.minimum(TOUCH_SECONDS / 2, (ends - starts) / 4)
        self.starts, self.ends = sounds * SPAN_SECONDS + starts + margin, sounds * SPAN_SECONDS + ends - margin
        self.is_shared = np.bincount(sounds)[sounds] > 1

    def overlapped(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether each of `rows` shares sound with any of `others`."""
        found, others = np.zeros(len(rows), bool), others[self.is_shared[others]]
        if len(others):
            others, shared = others[np.argsort(self.starts[others])], rows[self.is_shared[rows]]
            reach = np.r_[-np.inf, np.maximum.accumulate(self.ends[others])]
            begun = np.searchsorted(self.starts[others], self.ends[shared])
            found[self.is_shared[rows]] = reach[begun] > self.starts[shared]
        return found


def refuse_overlap(corpus: Corpus, sides: np.ndarray, role: str) -> None:
    """Windows that were dealt out after cutting. The very same stretch on two sides is a copy, and is dropped later."""
    recordings = corpus.recordings
    timeline = Timeline(recordings, pd.factorize(np.array([one.path for one in recordings], object))[0])
    shared = np.flatnonzero(timeline.is_shared)
    shared = shared[
        ~pd.DataFrame({"start": timeline.starts[shared], "end": timeline.ends[shared]}).duplicated().to_numpy()
    ]
    shared = shared[np.argsort(timeline.starts[shared], kind="stable")]
    # Sorted by start, any overlap across sides shows between a stretch and the one that reaches furthest before it.
    ends = timeline.ends[shared]
    furthest = shared[np.maximum.accumulate(np.where(ends == np.maximum.accumulate(ends), np.arange(len(ends)), 0))]
    earlier, later = furthest[:-1], shared[1:]
    crossing = np.flatnonzero((timeline.ends[earlier] > timeline.starts[later]) & (sides[earlier] != sides[later]))
    if len(crossing):
        one, other = earlier[crossing[0]], later[crossing[0]]
        raise UserError(
            f"The stretches {recordings[one]} ({role} {sides[one]}) and {recordings[other]} ({role} {sides[other]}) "
            "overlap, so the test would hear its training data. Keep overlapping stretches on one side, or let Auricle "
            f"make folds that do, with --set data.{role}=none."
        )
