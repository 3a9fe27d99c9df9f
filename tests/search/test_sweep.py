from pathlib import Path
from unittest.mock import Mock

import pytest

import auricle
from auricle import UserError
from auricle.experiment.layers import expand, resolve
from auricle.search.space import load_space
from support import tracked, trained

SPACE = """
training.learning_rate: {choices: [0.003, 1e-9, 1e30], first: 0.003}
model:
  slots: {low: 2, high: 16, log: true}
  width: [16, 32]
"""


@pytest.fixture
def options(quick, tmp_path):
    (tmp_path / "space.yaml").write_text(SPACE)
    alone = {"training.from_probe": False}  # or a network that learns nothing would still score well
    return quick | {"model": "memory", "space": tmp_path / "space.yaml", "seeds": 2, "defaults": alone}


def test_a_sweep_races_corrects_extends_and_is_tracked(voices, options, workspace):
    short = auricle.sweep(voices, trials=5, **options)
    result = auricle.sweep(voices, trials=10, **options)
    trials, search = result["search"]["trials"], result["search"]
    assert trials[:5] == short["search"]["trials"] and result["fits"]["reused"] == short["fits"]["total"]
    assert {trial["state"] for trial in trials} == {"complete", "stopped", "failed"}
    for trial in trials:
        assert (trial["state"] == "failed") == (trial["parameters"]["training.learning_rate"] == 1e30)
        assert (trial["score"] is not None) == (trial["state"] == "complete")
    assert sum(trial["fits"] for trial in trials) < 10 * 24
    assert trials[search["winner"]]["score"] == max(trial["score"] or 0 for trial in trials)
    assert trials[search["winner"]]["score"] == pytest.approx(result["uncorrected"]["balanced_accuracy"]["mean"])
    assert result["metrics"]["balanced_accuracy"]["mean"] < result["uncorrected"]["balanced_accuracy"]["mean"]

    again = auricle.sweep(voices, trials=10, **options)
    assert again["fits"]["reused"] == again["fits"]["total"] and again["metrics"] == result["metrics"]
    (parent,), children = tracked(workspace, run=result["run"]), tracked(workspace, sweep=result["run"])
    assert len(children) == 10 and {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
    assert "RUNNING" not in {run.info.status for run in [parent, *children]}
    (first,) = (child for child in children if child.info.run_name == "trial 0")
    assert {"search_balanced_accuracy", "search_balanced_accuracy_seed_std", "validation_loss"} <= set(
        first.data.metrics
    )


def test_a_finished_sweep_never_changes(vectors, small):
    options = small | {"name": "study"}
    larger = auricle.sweep(vectors, trials=6, **options)
    stored = {path: path.read_bytes() for path in Path(larger["predictions"]).parent.iterdir()}
    smaller = auricle.sweep(vectors, trials=2, **options)
    assert {path: path.read_bytes() for path in Path(larger["predictions"]).parent.iterdir()} == stored
    assert [len(tracked(small["workspace"], sweep=one["run"])) for one in (larger, smaller)] == [6, 2]
    assert trained(smaller) == 0 and auricle.sweep(vectors, trials=6, **options)["run"] == larger["run"]
    assert len(tracked(small["workspace"])) == 2 + 6 + 2
    assert larger["run"] in auricle.report("study", workspace=small["workspace"])["html"]  # the one that went furthest

    auricle.workspace.free(["fits"], small["workspace"])  # the same trials train again, and give the same run
    assert auricle.sweep(vectors, trials=6, **options)["run"] == larger["run"]
    assert len(tracked(small["workspace"])) == 2 + 6 + 2


def test_an_interrupted_sweep_is_continued_in_mlflow_too(vectors, small, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("auricle.search.selection.run_finals", Mock(side_effect=KeyboardInterrupt))
        auricle.sweep(vectors, trials=3, **small)
    (stopped,) = (run for run in tracked(small["workspace"]) if "trial" not in run.info.run_name)
    assert (stopped.info.status, stopped.info.run_name) == ("KILLED", "memory-sweep (unfinished)")
    result = auricle.sweep(vectors, trials=3, **small)
    (parent,) = tracked(small["workspace"], run=result.name)
    assert (parent.info.run_id, parent.info.status, parent.info.run_name) == (
        stopped.info.run_id,
        "FINISHED",
        result.name,
    )
    assert len(tracked(small["workspace"])) == 4


def test_only_finalists_get_every_seed(voices, options):
    options["space"].write_text("model.slots: {low: 2, high: 64}")
    result = auricle.sweep(
        voices, trials=4, protocol="kfold", set={"search.confidence": 0.99999}, **options | {"seeds": 5}
    )
    trials = sorted(result["search"]["trials"], key=lambda trial: -trial["fits"])
    assert [(trial["state"], trial["fits"]) for trial in trials[:2]] == [("complete", 25)] * 2
    assert all(trial["state"] == "stopped" and trial["fits"] <= 10 for trial in trials[2:])


def test_the_search_never_sees_the_test_split(clips, quick, tmp_path):
    (tmp_path / "space.yaml").write_text("model.cross_span: {low: 0, high: 3}")
    rows = Path(clips).read_text().splitlines()
    flipped = [
        row.replace("matched", "crossed") if "matched" in row else row.replace("crossed", "matched") for row in rows
    ]
    (tmp_path / "flipped.csv").write_text("\n".join(f if f.endswith("test") else r for r, f in zip(rows, flipped)))
    settings = {"model.width": 32, "training.epochs": 8, "data.root": str(Path(clips).parent)}
    plain, wrong = (
        auricle.sweep(table, trials=2, seeds=1, space=tmp_path / "space.yaml", set=settings, **quick)
        for table in (clips, tmp_path / "flipped.csv")
    )
    assert plain["search"]["trials"] == wrong["search"]["trials"]
    assert plain["metrics"]["accuracy"]["mean"] == pytest.approx(1 - wrong["metrics"]["accuracy"]["mean"])


def test_nested_searches_inside_each_fold_within_a_time_budget(voices, options):
    settings = {"protocol": {"folds": 2, "inner_folds": 2, "validation": 0.3}}
    result = auricle.sweep(voices, protocol="nested", time="0.001s", set=settings, **options)
    assert [(t["outer_fold"], t["number"]) for t in result["search"]["trials"]] == [("1", 0), ("2", 0)]
    assert (result["data"]["tested"], "uncorrected" in result) == (36, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model.slot: {low: 1, high: 4}", "'model.slot' is not a setting.*Did you mean 'model.slots'"),
        ("model.slots: {low: 9, high: 4}", "low, 9, is above high"),
        ("model.slots: {low: 0, high: 4}", r"model.slots = 0.*greater than or equal to 1"),
        ("model.slots: {low: 1, hihg: 4}", "Did you mean 'high'"),
        ("model.slots: 4", "Give it `choices`"),
        ("training.weight_decay: {low: 0, high: 1, log: true}", "log range starts above 0"),
        ("training.class_weight: [balanced, equal]", "'equal' is not valid"),
        ("model.slots: {low: 1", "not valid YAML"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_computed(voices, tmp_path, content, message):
    (tmp_path / "space.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        auricle.sweep(voices, model="memory", space=tmp_path / "space.yaml", workspace=tmp_path / "workspace")
    assert not (tmp_path / "workspace" / "features").exists()


@pytest.mark.parametrize("model", ["hetero", "hgrl", "memory", "lstm"])
def test_shipped_spaces_give_a_whole_first_trial(model):
    experiment = resolve([expand({"model": model})])
    space = load_space(experiment)
    assert space.first.keys() == space.ranges.keys()
    if model == "hetero":
        paper, first = resolve([expand({"preset": "paper"})]), experiment.tried(space.first)
        assert first.model == paper.model
        assert (first.training.learning_rate, first.training.focal_gamma, first.training.warmup_steps) == (
            0.005,
            2,
            1000,
        )
