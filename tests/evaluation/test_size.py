"""What is computed or stored a part at a time equals the whole."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import auricle
from auricle.evaluation import frames, ranking
from auricle.evaluation.resampling import Resampling
from auricle.evaluation.runs import Run
from auricle.evaluation.splits import Splitter
from auricle.reporting.figures import MOST_POINTS, _thinned
from auricle.storage.workspace import Workspace


def by_scikit_learn(truth, scores):
    area = metrics.roc_auc_score(truth, scores) if 0 < truth.sum() < len(truth) else np.nan
    return area, metrics.average_precision_score(truth, scores) if truth.any() else np.nan


@given(st.integers(0, 1000), st.integers(1, 6), st.sampled_from([0, 0.05, 0.5, 0.95, 1]), st.sampled_from([0, 1, 6]))
def test_leaving_each_unit_out_equals_scikit_learn_on_the_rest(seed, count, share, digits):
    rng = np.random.default_rng(seed)
    truth, units = rng.random(40) < share, rng.permutation(np.r_[:count, rng.integers(count, size=40 - count)])
    scores = (rng.random(40) + 0.3 * truth).round(digits).astype("f4")  # with ties
    expected = np.array([by_scikit_learn(truth[units != out], scores[units != out]) for out in range(-1, count)]).T
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(ranking, "CACHED_VALUES", 50)
        patch.setattr(ranking, "WEIGHTED_VALUES", 50)
        np.testing.assert_allclose(ranking.leaving_each_out(truth, scores, units, count), expected, atol=1e-12)
        weights = Resampling.jackknife(count).weights.T
        np.testing.assert_allclose(ranking.weighted(truth, scores, units, weights), expected, atol=1e-12)


def test_the_folds_table_is_whole_and_its_folds_are_made_once(vectors, small, monkeypatch):
    made, real = [], Splitter.folds
    monkeypatch.setattr(Splitter, "folds", lambda self: made.append((self.corpus, real(self))) or made[-1][1])
    monkeypatch.setattr(frames, "FOLD_ROWS", 60)
    run = auricle.evaluate(vectors, **small | {"model": "majority", "protocol": "loso", "set": {}})
    ((corpus, folds),) = made
    expected = {
        (fold.name, side, corpus.recordings[row].name, corpus.subjects[row], row in fold.spare)
        for fold in folds
        for side in ("train", "validation", "test")
        for row in getattr(fold, side)
    }
    table = pd.read_parquet(run["folds"])
    assert len(table) == 12 * 24 and set(table.itertuples(index=False, name=None)) == expected
    assert list(table["file"].unique()) == list(pd.read_csv(vectors)["file"])


def test_later_parts_may_hold_what_the_first_lacks(tmp_path):
    run = Run(Workspace.open(tmp_path), "run", {"level": "recording", "content": "0" * 24})
    parts = [
        pd.DataFrame({"prediction": [[]], "file": pd.Categorical(["one"])}),
        pd.DataFrame({"prediction": [["a", "b"]] * 300, "file": pd.Categorical(map(str, range(300)))}),
    ]
    run.write_table("chunks", iter(parts))
    found = run.read_table("chunks")
    assert list(map(list, found["prediction"])) == [[], *[["a", "b"]] * 300]
    assert list(found["file"]) == ["one", *map(str, range(300))]


def test_a_thinned_curve_keeps_its_ends_and_its_area():
    rng = np.random.default_rng(0)
    truth = rng.random(100_000) < 0.02
    precision, recall, _ = metrics.precision_recall_curve(truth, rng.normal(2.0 * truth))
    high, along = _thinned(precision, recall)
    assert len(high) <= MOST_POINTS + 1 and (along[0], along[-1]) == (1, 0)
    assert metrics.auc(along, high) == pytest.approx(metrics.auc(recall, precision), abs=1e-3)


def test_a_table_that_is_interrupted_between_parts_leaves_no_file(tmp_path):
    def parts():
        yield pd.DataFrame({"fold": ["1"]})
        raise KeyboardInterrupt

    run = Run(Workspace.open(tmp_path), "run", {"level": "recording", "content": "0" * 24})
    with pytest.raises(KeyboardInterrupt):
        run.write_table("folds", parts())
    assert not run.workspace.files("runs")
