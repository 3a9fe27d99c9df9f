"""Auricle as a library: DataFrames in, typed results out, and the user's own models, metrics and losses."""

import inspect
import json
import pickle
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, Linear, MessagePassing, SAGEConv, global_mean_pool

import auricle
from auricle import UserError, models
from auricle.testing import check_model
from support import ROOT, flags, run_json, scores, tracked, trained


@pytest.fixture
def frame(vectors):
    table = pd.read_csv(vectors)
    return table.assign(file=[vectors.parent / name for name in table["file"]])


def test_a_result_is_typed_and_is_what_json_prints(vectors, small):
    auricle.evaluate(vectors, **small)
    run = auricle.evaluate(vectors, **small)
    assert json.loads(json.dumps(run)) == run_json("evaluate", vectors, *flags(small))
    assert run.metrics["roc_auc"].low == run["metrics"]["roc_auc"]["low"] and np.isnan(run.metrics["f1"].seed_std)
    assert run.metrics["accuracy"].mean == (run.predictions["label"] == run.predictions["prediction"]).mean()
    assert (run.name, run.fits.reused, run.classes, len(run.folds)) == (run["run"], 3, ["a", "b"], 3 * 24)
    assert (
        pickle.loads(pickle.dumps(run)).metrics["f1"].mean
        == auricle.open_run("memory", workspace=small["workspace"]).metrics["f1"].mean
    )
    (axes,) = run.plot("roc").axes
    expected = metrics.roc_curve(run.predictions["label"] == "b", run.predictions["score_b"])[:2]
    np.testing.assert_array_equal(axes.lines[1].get_data(), expected)
    with pytest.raises(UserError, match="Did you mean 'confusion'"):
        run.plot("confusions")


def test_every_result_shows_as_a_table_in_which_text_stays_text(frame, small):
    frame["label"] = frame["label"].replace({"a": "<script>"})
    run, model = auricle.evaluate(frame, **small), auricle.train(frame, **small)
    predicted = auricle.predict(model, frame)
    results = [run, model, predicted, auricle.extract(frame, **small), auricle.check(frame, **small)]
    results += [auricle.sweep(frame, trials=2, **small), auricle.report(run), auricle.compare([run, "memory-sweep"])]
    results += [auricle.workspace.show(small["workspace"]), auricle.workspace.free([run])]
    for result in results:
        assert len(result.table) and "<table" in result._repr_html_() and "<script" not in result._repr_html_()
        assert result.title in repr(result) and json.dumps(result)
    assert "&lt;script&gt;" in predicted._repr_html_() and not Path(run["predictions"]).exists()


def test_results_from_different_workspaces_compare(vectors, small, tmp_path):
    first, second = (
        auricle.evaluate(vectors, **small),
        auricle.evaluate(vectors, **small | {"model": "linear", "workspace": tmp_path / "b"}),
    )
    (pair,) = auricle.compare([first, second]).comparisons.itertuples()
    lead = "balanced_accuracy"
    assert (pair.first, pair.difference) == (
        first.name,
        pytest.approx(first.metrics[lead].mean - second.metrics[lead].mean),
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.astype({"label": "category", "subject": "string", "file": str}),
        lambda frame: frame.set_index("subject"),
        lambda frame: frame.sample(frac=1, random_state=0).assign(age=pd.array([None, 3] * 12, "Int64"), seen=pd.NaT),
        lambda frame: frame.rename(columns=str.title),
    ],
)
def test_a_dataframe_gives_what_its_file_gives(vectors, frame, small, change):
    expected, given = auricle.evaluate(vectors, **small), change(frame)
    untouched, found = given.copy(), auricle.evaluate(given, **small)
    assert trained(found) == 0 and found["metrics"] == expected["metrics"] and given.equals(untouched)


def test_a_dataframes_lists_are_labels_and_its_gaps_are_named(frame, small):
    several = frame.assign(label=[np.array(["a", "c"]), ("b",), ["a"], {"b", "c"}] * 6)
    assert auricle.evaluate(several, **small).classes == ["a", "b", "c"]
    frame.loc[5, "subject"] = None
    with pytest.raises(UserError, match="DataFrame, line 5: subject is ''"):
        auricle.evaluate(frame, **small)


def test_mistakes_are_named(vectors, small):
    assert {"label", "subject", "model", "local"} <= set(inspect.signature(auricle.evaluate).parameters)
    for options, message in [
        ({"lable": "label"}, "Did you mean 'label'"),
        ({"model": 3}, "no kind that Auricle can train"),
        ({"model": LinearRegression()}, "predicts a number. Name its column with --rating"),
        ({"model": torch.nn.Linear}, "needs 'in_features'"),
        ({"model": "linear", "loss": functional.mse_loss}, "takes no loss"),
        ({"loss": lambda outputs, targets: 0.5}, "returned float"),
        ({"metric": lambda truth: 1}, "metric lambda failed with TypeError"),
        ({"metric": [lambda a, b: 1, lambda a, b: 2]}, "Two metrics are named 'lambda'"),
        ({"metric": auricle.Metric(metrics.max_error, takes="rating")}, "takes rating"),
    ]:
        with pytest.raises(UserError, match=message):
            auricle.evaluate(vectors, **small | options)


@pytest.mark.parametrize(
    ("estimator", "weighted"),
    [
        (LogisticRegression(C=0.1), "sample_weight"),
        (LogisticRegression(class_weight={0: 5, 1: 1}), None),
        (make_pipeline(PCA(3), LogisticRegression()), "logisticregression__sample_weight"),
        (KNeighborsClassifier(3), None),
    ],
)
def test_an_estimator_equals_scikit_learn_fold_by_fold(frame, small, estimator, weighted):
    from sklearn.base import clone
    from sklearn.utils.class_weight import compute_sample_weight

    frame = frame.iloc[4:-2].assign(file=frame["file"].astype(str))
    run = auricle.evaluate(frame, **small | {"model": estimator})
    features = pd.DataFrame([np.tile(np.load(file), 2) for file in frame["file"]], frame["file"])
    labels, found = frame.set_index("file")["label"] == "b", run.predictions.set_index("file")["score_b"]
    for _, fold in run.folds.groupby("fold"):
        known, asked = (list(fold["file"][(fold["side"] == "test") == tested]) for tested in (False, True))
        scaler, weights = StandardScaler().fit(features.loc[known]), compute_sample_weight("balanced", labels[known])
        fitted = clone(estimator).fit(
            scaler.transform(features.loc[known]), labels[known], **({weighted: weights} if weighted else {})
        )
        np.testing.assert_allclose(
            found[asked], fitted.predict_proba(scaler.transform(features.loc[asked]))[:, 1], atol=1e-3
        )
    assert any("not balanced" in note for note in run.notes) == isinstance(estimator, KNeighborsClassifier)
    assert not hasattr(estimator, "classes_")


def test_an_estimator_is_keyed_by_all_of_its_parameters_and_seeded(vectors, small):
    def evaluate(estimator):
        return auricle.evaluate(vectors, **small | {"model": estimator, "seeds": 2})

    forest = evaluate(RandomForestClassifier(5))
    assert forest.predictions.groupby("seed")["score_b"].sum().nunique() == 2
    others = [
        RandomForestClassifier(5),
        RandomForestClassifier(6),
        RandomForestClassifier(5, class_weight={0: 2, 1: 1}),
    ]
    assert [trained(evaluate(other)) for other in others] == [0, 6, 6]


@pytest.mark.parametrize("local", [True, False])
def test_a_pipeline_is_searched_for_the_users_metric(vectors, small, local):
    errors = auricle.Metric(lambda truth, said: (truth != said).mean(), "errors", greater_is_better=False)
    space = {"model.pca__n_components": {"low": 1, "high": 6}, "model.logisticregression__C": {"low": 1, "high": 9}}
    options = small | {"model": make_pipeline(PCA(2), LogisticRegression()), "local": local, "space": space}
    sweep = auricle.sweep(vectors, trials=5, metric=[errors, metrics.cohen_kappa_score], **options)
    assert sweep.uncorrected["errors"].mean == pytest.approx(sweep.trials["score"].min())
    assert sweep.metrics["errors"].mean == pytest.approx(1 - sweep.metrics["accuracy"].mean)
    assert sweep.metrics["cohen_kappa_score"].mean <= sweep.uncorrected["cohen_kappa_score"].mean
    assert set(map(type, sweep.best_parameters.values())) == {int, float}
    winner = auricle.evaluate(
        vectors, **small | {"model": options["model"], "set": small["set"] | sweep.best_parameters}
    )
    assert trained(winner) == 0 and auricle.compare([sweep, winner], metric=errors).metric == "errors"
    assert "errors" in Path(auricle.report(sweep).html).read_text()


def test_a_users_metric_agrees_with_its_built_in_twin(vectors, small):
    own = [metrics.accuracy_score, auricle.Metric(metrics.roc_auc_score, takes="scores")]
    run = auricle.evaluate(vectors, metric=own, **small)
    for name in ("accuracy", "roc_auc"):  # only a built-in is known to be a proportion, and widened near 0 and 1
        ours, theirs = run.metrics[name], run.metrics[f"{name}_score"]
        assert theirs.mean == pytest.approx(ours.mean) and ours.low <= theirs.low < ours.low + 0.1
    assert tracked(small["workspace"], run=run.name)[0].data.metrics["accuracy_score"] == run.metrics["accuracy"].mean
    first, second = (auricle.evaluate(vectors, metric=auricle.Metric(lambda *_, n=n: n, "n"), **small) for n in (1, 2))
    assert (first.metrics["n"].mean, second.metrics["n"].mean, trained(second)) == (1, 2, 0)


def test_a_users_loss_is_what_trains(vectors, small):
    def evaluate(loss, **settings):
        settings = {"training": {"precision": "float32", "label_smoothing": 0, "monitor": "loss"}} | settings
        return auricle.evaluate(vectors, loss=loss, **small | {"set": small["set"] | settings})

    def each(outputs, targets):
        return functional.cross_entropy(outputs, targets, reduction="none")

    np.testing.assert_allclose(scores(evaluate(each)), scores(evaluate(None)), atol=1e-5)
    unweighted = {"training.class_weight": "none"}
    np.testing.assert_allclose(
        scores(evaluate(torch.nn.CrossEntropyLoss(), **unweighted)), scores(evaluate(None, **unweighted)), atol=1e-5
    )
    squared = evaluate(functional.mse_loss)
    assert trained(squared) == 3 and "loss was mse_loss" in squared.methods
    assert not np.allclose(scores(squared), scores(evaluate(None)), atol=1e-3)


def test_a_plugin_brings_a_metric_and_a_loss_to_the_command_line(vectors, small):
    options = flags(small | {"plugin": ROOT / "docs" / "plugin.py", "metric": "worst_recall", "loss": "brier"})
    result = run_json("sweep", vectors, "--trials", 2, *options)
    assert (result["search"]["metric"], result["experiment"]["loss"]) == ("worst_recall", "brier")
    recalls = [found["recall"]["mean"] for found in result["by_class"]["recording"].values()]
    assert result["uncorrected"]["worst_recall"]["mean"] == pytest.approx(min(recalls))


class Neighbours(MessagePassing):
    """PyG generates code for a layer like this, and attaches it to the class."""

    def __init__(self):
        super().__init__("mean")

    def forward(self, x, edge_index):
        return x + self.propagate(edge_index, x=x)

    def message(self, x_j):
        return x_j


class Sage(torch.nn.Module):
    def __init__(self, metadata, outputs, width=16):
        super().__init__()
        self.smooth, self.head = Neighbours(), Linear(-1, outputs)
        self.convolve = HeteroConv({edges: SAGEConv((-1, -1), width) for edges in metadata[1]})

    def forward(self, batch):
        assert isinstance(batch, HeteroData)
        nodes = self.convolve(batch.x_dict, batch.edge_index_dict)["audio"].relu()
        nodes = self.smooth(nodes, batch["audio", "near", "audio"].edge_index)
        return self.head(global_mean_pool(nodes, batch["audio"].batch, batch.num_graphs))


def test_a_geometric_module_conforms():
    check_model(Sage)


def test_a_geometric_module_learns_across_modalities_and_is_saved(clips, quick):
    options = quick | {"model": Sage, "set": {"training": {"epochs": 8, "learning_rate": 0.01}, "model.width": 32}}
    model = auricle.train(clips, **options)
    assert model.metrics["accuracy"].mean > 0.9 and trained(auricle.train(clips, **options)) == 0
    tested = model.predictions.head(3)
    found = auricle.predict(model, [Path(clips).with_name(name) for name in tested["file"]]).predictions
    np.testing.assert_allclose(found["score_matched"], tested["score_matched"], atol=1e-4)


def test_a_geometric_module_gets_the_searched_spans_and_dilations(voices, quick, tmp_path):
    log = str(tmp_path / "reach")

    class Watching(Sage):
        def forward(self, batch):
            source, target = batch["audio", "near", "audio"].edge_index
            if self.training:
                with open(log, "a") as file:
                    print(*(source - target).abs().unique().tolist(), file=file)
            return super().forward(batch)

    space = {"model.audio_span": [1, 3], "model.audio_dilation": [2, 4]}
    options = quick | {"model": Watching, "protocol": "kfold", "seeds": 1, "set": {"training.epochs": 1}}
    assert len(auricle.sweep(voices, space=space, trials=4, **options).trials) == 4
    assert set(Path(log).read_text().splitlines()) == {"2", "4", "2 4 6", "4 8 12"}


@pytest.mark.parametrize("local", [True, False])
def test_a_built_module_starts_afresh_in_each_fit(vectors, small, local):
    def evaluate(width=16):
        module = Sage((["audio"], [("audio", "near", "audio")]), 2, width)
        return auricle.evaluate(vectors, **small | {"model": module, "seeds": 2, "local": local})

    assert evaluate().predictions.groupby("seed")["score_b"].sum().nunique() == 2
    assert [trained(evaluate(width)) for width in (16, 8)] == [0, 6]


def test_a_config_brings_its_settings(vectors, small):
    named = auricle.evaluate(vectors, **small | {"set": small["set"] | {"model.slots": 3}})
    assert auricle.evaluate(vectors, **small | {"model": models.Memory(slots=3)}).name == named.name


@pytest.mark.cluster
def test_the_example_notebook_runs_in_a_jupyter_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "example.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output["data"] for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert "\x1b[2K" not in "".join(
        output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ())
    )
    assert sum("<table" in one.get("text/html", "") for one in shown) >= 4 and any("image/png" in one for one in shown)


SCRIPT = """
import pandas as pd
from sklearn.linear_model import LogisticRegression

import auricle

frame = pd.read_csv("a.csv")
run = auricle.evaluate(frame, label="diagnosis", subject="patient", model=LogisticRegression(), local=True)
sweep = auricle.sweep("labels.csv", trials=3, space={"model.width": [8, 16]})
reveal_type(run.metrics["roc_auc"].low)
reveal_type(sweep.uncorrected["roc_auc"])
reveal_type(auricle.compare([run, sweep, "other"]).runs)
reveal_type(auricle.predict(auricle.train("labels.csv"), ["a.wav"]))
run["metrics"]["roc_auc"]["low"], run.predictions, run.plot("roc"), auricle.workspace.show().runs
run.metrics["roc_auc"].lwo
run.trials
auricle.evaluate("labels.csv", seeds="many")
auricle.evaluate("labels.csv", lable="a")
auricle.evalute
"""


def test_mypy_checks_a_users_script(tmp_path):
    (tmp_path / "study.py").write_text(SCRIPT)
    typed = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml", tmp_path / "study.py"]
    lines = subprocess.run(typed, capture_output=True, text=True, cwd=ROOT).stdout.splitlines()
    revealed = [line.partition("Revealed type is ")[2].strip('"') for line in lines if "Revealed" in line]
    estimate = "auricle.api.results.Estimate"
    assert revealed == ["float", estimate, f"dict[str, {estimate}]", "auricle.api.results.Predicted"], lines
    assert [line.rpartition("[")[2][:-1] for line in lines if ": error:" in line] == [
        *("attr-defined", "attr-defined", "arg-type", "call-arg", "attr-defined")
    ]
