"""What a screening study reports, against scikit-learn on the stored predictions."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import calibration, metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import auricle
from auricle import UserError
from auricle.cli.terminal import print_result
from cohorts import cohort
from support import flags, run_json, tracked

SCREENING = {"positive": "ill", "by": "sex,age", "seeds": 2}


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    return cohort(tmp_path_factory.mktemp("patients"), ill=36, healthy=12, age_gap=35)


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("clinical")
    return {"model": "linear", "encoder": "precomputed", "seeds": 1, "local": True, "workspace": workspace}


def by_scikit_learn(rows):
    truth, called = rows["label"] == "ill", rows["prediction"] == "ill"
    return {
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, called),
        "roc_auc": metrics.roc_auc_score(truth, rows["score_ill"]),
        "sensitivity": metrics.recall_score(truth, called),
        "specificity": metrics.recall_score(truth, called, pos_label=0),
        "ppv": metrics.precision_score(truth, called),
        "npv": metrics.precision_score(truth, called, pos_label=0),
        "brier": metrics.brier_score_loss(truth, rows["calibrated_probability"]),
    }


def over_seeds(frame):
    passes = frame.groupby([name for name in ("repeat", "seed") if name in frame])
    return pd.DataFrame([by_scikit_learn(rows) for _, rows in passes]).mean().to_dict()


def means(estimates, like):
    return {name: estimates[name].mean for name in like}


@pytest.mark.parametrize(
    "options",
    [
        {"model": "forest", "protocol": "kfold", "set": {"model.trees": 5}},
        {"level": "subject", "operating_point": "sensitivity=0.9"},
        {"level": "subject", "operating_point": "80% specificity", "repeats": 2},
    ],
)
def test_every_figure_equals_scikit_learns_on_the_stored_predictions(patients, linear, options):
    run = auricle.evaluate(patients, **linear | SCREENING | options)
    rows, expected = run.predictions, over_seeds(run.predictions)
    assert means(run.metrics, expected) == pytest.approx(expected, abs=1e-6)
    for level, frame in (("recording", run.recordings), ("subject", run.subjects), ("chunk", run.chunks)):
        assert means(run.levels[level], expected) == pytest.approx(over_seeds(frame), abs=1e-6)
    assert run.by_class["ill"]["roc_auc"].mean == pytest.approx(expected["roc_auc"])
    assert run.by_class["healthy"]["specificity"] == run.metrics["sensitivity"]
    for sex, found in run.subgroups["sex"].items():
        assert means(found, expected) == pytest.approx(over_seeds(rows[rows["sex"] == sex]), abs=1e-6)
    truth, passes = rows["label"] == "ill", 2 * options.get("repeats", 1)
    (rejections, alarms), (misses, hits) = metrics.confusion_matrix(truth, rows["prediction"] == "ill") / passes
    assert list(run["confusion"].values()) == pytest.approx([hits, alarms, misses, rejections])
    curve = calibration.calibration_curve(truth, rows["calibrated_probability"], n_bins=3, strategy="quantile")
    np.testing.assert_allclose([run["calibration"][side] for side in ("observed", "predicted")], curve, atol=1e-6)
    assert len(rows) == passes * (48 if run.level == "subject" else 144)
    if "threshold" in rows:
        assert ((rows["score_ill"] >= rows["threshold"]) == (rows["prediction"] == "ill")).all()


def test_calibration_undoes_balanced_weights_and_the_operating_point_holds(tmp_path, linear):
    table = cohort(tmp_path, ill=243, healthy=57, takes=1, signal=0.5)
    plain = auricle.evaluate(table, **linear, protocol="kfold")
    screened = auricle.evaluate(table, **linear, protocol="kfold", positive="ILL")
    assert screened.metrics["roc_auc"] == plain.metrics["roc_auc"] and screened.fits.reused == 5
    rows = screened.predictions
    assert rows["score_ill"].mean() < 0.7 and rows["calibrated_probability"].mean() == pytest.approx(0.81, abs=0.02)
    assert screened.metrics["brier"].mean < metrics.brier_score_loss(rows["label"] == "ill", rows["score_ill"]) - 0.03
    for measure in ("sensitivity", "specificity"):
        run = auricle.evaluate(table, **linear, protocol="kfold", positive="ill", operating_point=f"{measure}=90%")
        assert run.metrics[measure].mean == pytest.approx(0.9, abs=0.05) and run.fits.reused == run.fits.total


@pytest.mark.parametrize(
    ("model", "protocol", "ill"), [("linear", "loso", 16), ("memory", "loso", 5), ("svm", "folds", 16)]
)
def test_a_test_subjects_label_changes_neither_its_threshold_nor_its_calibration(
    tmp_path, linear, model, protocol, ill
):
    table = pd.read_csv(cohort(tmp_path, ill=ill, healthy=ill - 1))
    table = table.assign(file=f"{tmp_path}/" + table["file"], fold=table.index // 3 % 4)
    options = linear | {"model": model, "protocol": protocol, "set": {"training.epochs": 2}}
    options |= {"positive": "ill", "operating_point": "sensitivity=0.8", "level": "subject"}
    changed = table.assign(label=table["label"].mask(table["subject"] == "p2", "healthy"))
    before, after = (auricle.evaluate(one, **options).predictions.set_index("subject") for one in (table, changed))
    columns = ["score_ill", "threshold", "calibrated_probability"]
    assert before["label"]["p2"] != after["label"]["p2"]
    np.testing.assert_allclose(before[columns].loc["p2"], after[columns].loc["p2"], atol=1e-5)
    assert not np.allclose(before[columns].loc["p3"], after[columns].loc["p3"], atol=1e-5)


def test_a_subject_is_the_mean_of_its_recordings_and_keeps_its_columns(patients, linear):
    run, table = auricle.evaluate(patients, **linear, level="subject"), pd.read_csv(patients)
    expected = run.recordings.groupby("subject", sort=False)["score_ill"].mean()
    assert list(run.predictions["subject"]) == list(table["subject"].unique())
    np.testing.assert_allclose(run.predictions["score_ill"], expected, atol=1e-6)
    assert run.metrics["accuracy"].mean == run.levels["subject"]["accuracy"].mean
    assert run.predictions["take"].isna().all() and list(run.predictions["age"]) == list(table["age"][::3])
    pd.testing.assert_frame_equal(
        run.recordings[["age", "sex", "take"]], table[["age", "sex", "take"]], check_dtype=False
    )
    other = auricle.evaluate(patients, **linear | {"model": "svm"})
    by_subject, by_recording = (auricle.compare([run, other], level=level) for level in (None, "recording"))
    for found, level in ((by_subject, "subject"), (by_recording, "recording")):
        gap = run.levels[level]["balanced_accuracy"].mean - other.levels[level]["balanced_accuracy"].mean
        assert found["level"] == level and found["comparisons"][0]["difference"] == pytest.approx(gap)


def test_columns_as_people_type_them(patients, linear):
    clean = pd.read_csv(patients).assign(file=lambda table: f"{patients.parent}/" + table["file"])
    clean = clean.assign(bmi=(20 + clean["age"] / 8).mask(clean["subject"] == "p1"), prediction="theirs", code="007")
    typed = clean.assign(sex=clean["sex"].where(clean["take"] > 0, clean["sex"].str.lower()))
    typed.to_csv(patients.parent / "typed.csv", sep=";", decimal=",", na_rep="n/a", index=False)
    options = linear | {"by": ["Sex", "BMI", "age:40:60"], "covariates": "sex, bmi"}
    run, same = auricle.evaluate(clean, **options), auricle.evaluate(patients.parent / "typed.csv", **options)
    assert run["subgroups"] == same["subgroups"] and run["metrics"] == same["metrics"]
    assert list(run["subgroups"]["age"]) == ["under 40", "40 to under 60", "60 and over"]
    sizes = {group: size["units"] for group, size in run["subgroup_sizes"]["bmi"].items()}
    assert sizes.pop("(missing)") == 1 and len(sizes) == 3 and np.ptp(list(sizes.values())) <= 4
    for group, count in sizes.items():
        assert clean["bmi"][::3].between(*map(float, group.split(" to "))).sum() == count
    assert set(same.predictions["prediction (column)"]) == {"theirs"} and set(same.predictions["code"]) == {"007"}
    assert auricle.evaluate(clean.assign(code="008"), **options).name != run.name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "il"}, "Did you mean 'ill'"),
        ({"operating_point": "sensitivity=0.9"}, "--positive"),
        ({"positive": "ill", "operating_point": "ppv=0.9"}, "sensitivity or a specificity"),
        ({"positive": "ill", "operating_point": "sensitivity=100%"}, "between 0 and 1"),
        ({"level": "patient"}, "'chunk', 'recording' or 'subject'"),
        ({"level": "subject", "subject": "none"}, "needs subjects"),
        ({"level": "subject", "label": "take"}, "one label a subject"),
        ({"by": "agee"}, "Did you mean 'age'"),
        ({"by": "sex:3"}, "holds no numbers"),
        ({"by": "note"}, "the limit is 50"),
        ({"by": "years"}, "holds numbers, but also '>89'"),
        ({"covariates": "label"}, "not among the table's columns"),
        ({"covariates": "note"}, "the limit is 100"),
        ({"model": "columns"}, "--covariates"),
        ({"repeats": 3, "protocol": "loso"}, "Use --protocol kfold"),
        ({"permutations": 99_999}, "past the limit"),
        ({"rating": "age", "positive": "ill"}, "predicts no classes"),
        ({"rating": "age", "model": "naive_bayes"}, "predicts classes"),
        ({"rating": "age", "covariates": "age"}, "not among the table's columns"),
    ],
)
def test_a_mistake_is_named_before_any_work(patients, linear, tmp_path, options, message):
    table = pd.read_csv(patients)
    table = table.assign(file=f"{patients.parent}/" + table["file"], note=[f"note {n}" for n in table.index])
    table["years"] = table["age"].astype(str).mask(table.index == 5, ">89")
    with pytest.raises(UserError, match=message):
        auricle.evaluate(table, **linear | {"workspace": tmp_path} | options)
    assert not (tmp_path / "features").exists()


def test_check_takes_a_studys_options_and_counts_its_fits(patients, linear):
    options = linear | {"positive": "ill", "permutations": 2, "repeats": 2, "by": "sex"}
    audit = auricle.check(patients, **options)
    assert audit["estimate"]["fits"] == auricle.evaluate(patients, **options).fits.total == 10 * 3 + 40
    assert list(audit.confounds.query("suspect")["column"]) == ["age"]
    assert "Did you mean 'age'" in auricle.check(patients, **linear, by="agee").notes[0]


def test_too_few_subjects_are_said_to_be(tmp_path, linear):
    table = pd.read_csv(cohort(tmp_path, ill=2, healthy=1, takes=8))
    table = table.assign(file=f"{tmp_path}/" + table["file"], label=np.tile(["ill", "healthy"], 12))
    three = auricle.evaluate(table, **linear, positive="ill")
    assert np.ptp([three.metrics["accuracy"].low, three.metrics["accuracy"].high]) > 0.6
    assert "Too few subjects are left to calibrate on" in " ".join(three.notes)
    with pytest.raises(UserError, match="needs 3 of them"):
        auricle.evaluate(table, **linear, positive="ill", operating_point="sensitivity=0.9")
    table["split"] = np.where(table["subject"] == "p0", "test", "train")
    runs = [auricle.evaluate(table, **linear | {"model": model}) for model in ("linear", "tree")]
    assert runs[0]["metrics"]["accuracy"]["low"] is None and "No honest interval" in runs[0].notes[-1]
    found = auricle.compare(runs)
    assert found["comparisons"][0]["p_value"] == 1 and "No honest interval or test" in found.notes[-1]


def test_a_confound_follows_the_run_everywhere(patients, linear, capsys):
    run = auricle.evaluate(
        patients, **linear | SCREENING, level="subject", permutations=3, covariates="age", name="all"
    )
    suspects = run.confounds.query("suspect")
    assert list(suspects["column"]) == ["age"] and suspects["score"].item() > 0.8
    print_result(run)
    files = auricle.report(run)
    page, printed = Path(files.html).read_text(), capsys.readouterr().out
    for text in (printed, page, Path(files.csv).read_text(), Path(files.latex).read_text()):
        assert "age alone" in text and f"{suspects['score'].item():.3f}"[:-1] in text and "subject" in text
    assert all(word in run.methods for word in ("confound", "Platt", "3 permutations", "by subject"))
    captions = re.findall(r"<figcaption>(.*?)</figcaption>", page)
    assert len(captions) == 6 and all(re.search(r"By (subject|recording)\.$", caption) for caption in captions)
    assert run.plot("calibration").get_suptitle() == "By subject"
    (logged,) = tracked(linear["workspace"], run=run.name)
    assert {"confound/age", "permutation_p_value", "subgroup/sex/F", "sensitivity"} <= set(logged.data.metrics)


def test_the_terminal_shows_subjects_with_their_interval(patients, linear, capsys):
    print_result(run := auricle.evaluate(patients, **linear))
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.strip().startswith("Accuracy"))
    assert str(run.metrics["accuracy"]) in line and str(run.levels["subject"]["accuracy"]) in line


def test_the_recorders_sample_rate_is_a_suspect_too(voices, quick, tmp_path):
    import soundfile

    table = pd.read_csv(voices)
    for row in table.itertuples():
        samples, rate = soundfile.read(Path(voices).parent / row.file)
        step = 1 + (row.label == table["label"][0])
        soundfile.write(tmp_path / row.file, samples[::step], rate // step)
    table.to_csv(tmp_path / "labels.csv", index=False)
    run = auricle.evaluate(tmp_path / "labels.csv", **quick, model="linear", seeds=1)
    assert run.confounds.set_index("column").loc["sample rate", ["score", "suspect"]].tolist() == [1, True]


@pytest.mark.parametrize("model", ["linear", "memory"])
def test_what_the_sound_adds_to_age_is_one_paired_comparison(tmp_path, linear, model):
    options = linear | {"covariates": "age,sex", "protocol": "kfold"}
    echo = cohort(tmp_path / "echo", ill=40, healthy=40, signal=0, age_gap=25, age_in_sound=3)
    real = cohort(tmp_path / "real", ill=40, healthy=40, signal=2.5, age_gap=8)
    assert auricle.evaluate(echo, **linear, protocol="kfold").metrics["balanced_accuracy"].low > 0.6
    for table, adds in ((echo, False), (real, True)):
        both, alone = (auricle.evaluate(table, **options | {"model": one}) for one in (model, "columns"))
        (pair,) = auricle.compare([both, alone])["comparisons"]
        assert (pair["low"] > 0) == adds and both.metrics["balanced_accuracy"].mean > 0.8
        assert both["covariates"]["gain"] == pytest.approx({part: pair[part] for part in both["covariates"]["gain"]})
    rows = alone.predictions
    known = np.c_[rows["age"], pd.get_dummies(rows["sex"])].astype(float)
    for _, own in rows.groupby("fold"):
        train = rows.index.difference(own.index)
        scaled = StandardScaler().fit(known[train]).transform(known)
        fitted = LogisticRegression(class_weight="balanced").fit(scaled[train], rows["label"][train])
        np.testing.assert_allclose(own["score_ill"], fitted.predict_proba(scaled[own.index])[:, 1], atol=1e-3)


def test_covariates_and_permutations_work_on_streamed_features(patients, linear):
    options = linear | {"model": "memory", "covariates": "age", "permutations": 2, "protocol": "kfold"}
    run = auricle.evaluate(patients, **options, set={"compute.stream": True, "training.epochs": 1, "protocol.folds": 2})
    assert run.metrics["balanced_accuracy"].mean > 0.85 > max(run.permutation.scores)


def test_matched_groups_do_not_make_the_sound_look_useful(tmp_path, linear):
    table = pd.read_csv(cohort(tmp_path, ill=20, healthy=20, takes=1, signal=0))
    table.assign(age=np.tile(table["age"][:20], 2), sex=np.tile(table["sex"][:20], 2)).to_csv(
        tmp_path / "labels.csv", index=False
    )
    options = linear | {"covariates": "age,sex", "positive": "ill"}
    both, alone = (
        auricle.evaluate(tmp_path / "labels.csv", **options | {"model": one}) for one in ("linear", "columns")
    )
    assert alone.metrics["balanced_accuracy"].mean == both["covariates"]["alone"]["mean"] == 0.5
    assert (
        both["covariates"]["gain"]["p_value"] > 0.05
        and not auricle.compare([both, alone])["comparisons"][0]["significant"]
    )
    assert all("constant guess" in " ".join(run.notes) for run in (both, alone))


@pytest.mark.parametrize(
    "options", [{"model": "hgrl"}, {"model": "hgrl", "set": {"model.targets": "rating"}}, {"model": "memory"}]
)
def test_covariates_go_with_a_rating(patients, linear, options):
    settings = {"training.epochs": 1, "protocol.folds": 2, **options.get("set", {})}
    run = auricle.evaluate(
        patients, **linear | options | {"set": settings}, rating="take", covariates="age", protocol="kfold"
    )
    assert run["covariates"]["metric"] == next(iter(run.metrics)) and run["covariates"]["gain"]["low"] is not None


@pytest.mark.parametrize("model", ["memory", "hetero", "hgrl", "linear", "svm", "voting", Ridge(5)])
def test_every_kind_of_model_predicts_a_number(tmp_path, linear, model):
    table = cohort(tmp_path, ill=30, healthy=30, age_gap=20, age_in_sound=2)
    settings = {"training.epochs": 10, "training.learning_rate": 0.005, "training.batch_size": 16, "protocol.folds": 3}
    options = (
        linear | {"model": model, "protocol": "kfold", "set": settings} | ({"label": "none"} if model == "hgrl" else {})
    )
    run = auricle.evaluate(table, **options, rating="age", by="sex")
    rows = run.predictions
    assert list(run.metrics)[:3] == ["r2", "mse", "mae"] and run.metrics["r2"].mean > 0.4
    assert run.metrics["r2"].mean == pytest.approx(metrics.r2_score(rows["age"], rows["predicted_rating"]), abs=1e-5)
    assert set(run.subgroups["sex"]) == {"F", "M"}


def test_one_class_among_several_labels_is_screened_for(soundscapes, quick):
    options = quick | {"model": "linear", "seeds": 1, "set": {"protocol.folds": 2, "protocol.inner_folds": 2}}
    positive = auricle.evaluate(soundscapes, **options).classes[1]
    run = auricle.evaluate(soundscapes, **options, positive=positive, operating_point="sensitivity=0.8", permutations=2)
    truth, called = (run.predictions[name].map(lambda names: positive in names) for name in ("label", "prediction"))
    assert run.metrics["ppv"].mean == pytest.approx(metrics.precision_score(truth, called))
    assert run.permutation.metric == "map" and max(run.permutation.scores) < run.metrics["map"].low


def test_train_scores_its_fold_by_subject_and_refuses_what_a_model_cannot_keep(patients, linear):
    options = linear | {"model": "memory", "set": {"training.epochs": 2}, "positive": "ill", "level": "subject"}
    trained = auricle.train(patients, **options, by="sex")
    expected = by_scikit_learn(trained.predictions)
    assert means(trained.metrics, expected) == pytest.approx(expected, abs=1e-6) and len(trained.predictions) == 10
    with pytest.raises(UserError, match="a saved model has none"):
        auricle.train(patients, **options | {"set": {"covariates": ["age"]}})


def test_a_saved_model_predicts_its_number(patients, linear):
    trained = auricle.train(patients, **linear | {"model": "memory"}, rating="age", set={"training.epochs": 2})
    found = auricle.predict(trained, [patients.parent / file for file in trained.predictions["file"]]).predictions
    np.testing.assert_allclose(found["predicted_rating"], trained.predictions["predicted_rating"], rtol=1e-4)


@pytest.mark.cluster
def test_the_command_line_on_ray_gives_what_python_gives_here(patients, linear, tmp_path):
    options = linear | SCREENING | {"level": "subject", "permutations": 5, "repeats": 2, "covariates": "sex"}
    options |= {"model": "memory", "set": {"training.epochs": 2}, "operating-point": "sensitivity=0.9"}
    on_ray = run_json("evaluate", patients, *flags(options | {"local": False, "workspace": tmp_path}))
    here = auricle.evaluate(patients, **{name.replace("-", "_"): value for name, value in options.items()})
    assert on_ray["permutation"]["scores"] == pytest.approx(here["permutation"]["scores"], abs=0.02)
    assert on_ray["subgroups"]["sex"]["F"]["brier"] == pytest.approx(here["subgroups"]["sex"]["F"]["brier"], abs=1e-3)
