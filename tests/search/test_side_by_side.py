"""Many trials at once change how long a search takes, and nothing else."""

import json

import pytest

import auricle
from auricle.execution.local import LocalExecutor
from support import scores, trained

OPTIONS = {"model": "linear", "space": {"model.c": {"low": 1e-4, "high": 100, "log": True}}}


@pytest.fixture
def asked(monkeypatch):
    """For each call of the executor, the number of fits of each configuration."""
    calls, fit = [], LocalExecutor.fit

    def noting(self, requests, alone=True):
        calls.append([len(request.fits) for request in requests])
        return fit(self, requests, alone)

    monkeypatch.setattr(LocalExecutor, "fit", noting)
    return calls


@pytest.mark.cluster
@pytest.mark.parametrize(("protocol", "trials"), [("loso", 20), ("nested", 6)])
def test_batches_on_tune_give_the_trials_of_one_after_another(vectors, small, tmp_path, protocol, trials):
    settings = {"search.concurrency": 12} | ({"protocol.folds": 3} if protocol == "nested" else {})
    options = small | OPTIONS | {"protocol": protocol, "trials": trials, "seeds": 3, "set": settings}
    here = auricle.sweep(vectors, **options)
    on_ray = auricle.sweep(vectors, **options | {"local": False, "workspace": tmp_path / "other"})
    assert {"stopped", "complete"} == {trial["state"] for trial in here["search"]["trials"]}
    assert on_ray["search"] == here["search"] and on_ray["fits"] == here["fits"]
    assert scores(on_ray).equals(scores(here))


def test_many_workers_get_more_fits_of_each_trial_and_a_search_keeps_that(vectors, small, monkeypatch):
    options = small | OPTIONS | {"trials": 6, "seeds": 3}
    with monkeypatch.context() as patch:
        patch.setattr("auricle.limits.cores", lambda: 64)
        wide = auricle.sweep(vectors, **options)
    assert {trial["fits"] for trial in wide["search"]["trials"]} == {9}
    again = auricle.sweep(vectors, **options)
    assert trained(again) == 0 and again["run"] == wide["run"]


def test_the_finals_and_winners_of_all_outer_folds_train_together(vectors, small, asked):
    options = small | OPTIONS | {"protocol": "nested", "trials": 2, "seeds": 4}
    auricle.sweep(vectors, **options)
    finals, winners = asked[-2:]
    assert len(finals) == 3 * 2 and winners == [4] * 3


def test_variants_share_the_workers_and_count_their_own_fits(vectors, small, tmp_path, asked, monkeypatch):
    variants = [{"name": name, "set": {"model.c": c}} for name, c in [("weak", 0.01), ("strong", 1), ("same", 1)]]
    (tmp_path / "table.yaml").write_text(json.dumps({"data": {"path": str(vectors)}, "variants": variants}))
    options = small | {"model": "linear", "set": {"protocol.folds": 3}}
    in_turn = auricle.evaluate(tmp_path / "table.yaml", **options)
    monkeypatch.setattr(LocalExecutor, "uses_ray", True)
    together = auricle.evaluate(tmp_path / "table.yaml", **options | {"workspace": tmp_path / "other"})
    assert asked == [[3], [3], [3, 3]] and together["fits"] == in_turn["fits"]
    assert [row["cells"] for row in together["rows"]] == [row["cells"] for row in in_turn["rows"]]
