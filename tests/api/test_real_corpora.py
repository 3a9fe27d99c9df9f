"""Default settings against the best simple baselines on the real corpora. These download pretrained encoders."""

import numpy as np
import pandas as pd
import pytest

import auricle
from auricle.corpus.audio import audio_chunks
from auricle.corpus.chunks import Chunking
from auricle.corpus.demo import wav_bytes, write_corpus
from support import recording, shared

pytestmark = pytest.mark.slow


def score(result):
    return result["metrics"]["balanced_accuracy"]["mean"]


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_memory_fusion_on_spoken_digits(workspace, precision):
    settings = dict.fromkeys(("training.precision", "inputs.first.precision", "inputs.second.precision"), precision)
    options = {"label": "digit", "subject": "speaker", "model": "memory", "protocol": "loso", "set": settings}
    assert score(auricle.evaluate(shared("fsdd"), workspace=workspace.root, **options)) > 0.91


@pytest.mark.parametrize("coarse", ["coarse", "none"])
def test_hgrl_on_environmental_sounds(workspace, coarse):
    result = auricle.evaluate(shared("esc10"), model="hgrl", set={"data.coarse": coarse}, workspace=workspace.root)
    assert score(result) > 0.90


EMODB = {"pattern": "{subject:2}{text:3}{label:1}{take}"}
FSDD = {"label": "digit", "subject": "speaker"}


@pytest.mark.parametrize(
    ("name", "options", "network", "least"),
    [("fsdd", FSDD, "memory", 0.95), ("esc10", {}, "hgrl", 0.945), ("emodb", EMODB, "memory", 0.90)],
)
def test_the_probe_and_a_papers_model_beside_it(workspace, name, options, network, least):
    probe, ours = (
        score(auricle.evaluate(shared(name), model=model, workspace=workspace.root, **options))
        for model in ("probe", network)
    )
    assert probe >= least and ours >= probe - 0.005


@pytest.mark.parametrize(
    ("name", "options", "least"),
    [("fsdd", FSDD, 0.97), ("esc10", {}, 0.955), ("emodb", EMODB, 0.93), ("voiced74", {}, 0.58)],
)
def test_auto(workspace, name, options, least):
    assert score(auricle.sweep(shared(name), model="auto", workspace=workspace.root, **options)) >= least


def test_74_folds_and_10_seeds(workspace):
    options = {"subject": "subject", "model": "memory", "protocol": "loso", "workspace": workspace.root}
    results = [auricle.evaluate(shared("voiced74"), seeds=seeds, **options) for seeds in (10, 10, 12)]
    assert [r["fits"]["total"] - r["fits"]["reused"] for r in results] == [740, 0, 148]
    assert score(results[0]) < 0.75  # much more would point to a leak


def test_a_hetero_sweep_on_video(workspace):
    assert (
        score(auricle.sweep(shared("grid"), label="colour", protocol="split", trials=12, workspace=workspace.root))
        >= 0.95
    )


def mixtures(table, folder, count=1000):
    """Sums of up to three clips from one side of the split, with a generated rating."""
    rng = np.random.default_rng(0)
    nuisance = dict(zip(sorted(set(table["label"])), rng.uniform(-1.5, 2.5, 10)))
    for number in range(count):
        split, folds = ([("train", [1, 2, 3])] * 3 + [("validation", [4]), ("test", [5])])[number % 5]
        chosen = table[table["fold"].isin(folds)].sample(rng.integers(1, 4), random_state=rng)
        sounds = [next(audio_chunks(recording(folder / f), 16_000, Chunking())).values for f in chosen["file"]]
        mixed = sum(0.3 * np.resize(sound, 79_000) / np.abs(sound).max() for sound in sounds)
        labels = sorted(set(chosen["label"]))
        rating = 4 + sum(map(nuisance.get, labels)) + rng.normal(0, 0.3)
        yield wav_bytes(mixed), {"file": f"{number}.wav", "label": ";".join(labels), "rating": rating, "split": split}


def test_every_hgrl_variant_learns_events_and_rating_on_mixtures(workspace, corpora):
    table = pd.read_csv(shared("esc10") / "labels.csv")
    hierarchy = {coarse: sorted(set(rows["label"])) for coarse, rows in table.groupby("coarse")}
    mixed = write_corpus(mixtures(table, shared("esc10")), corpora, "mixtures")
    for variant in ("fAR", "fcAR-UL", "fcAR-SL"):
        settings = {"model.variant": variant, "data.hierarchy": hierarchy, "data.rating": "rating"}
        settings["training.from_probe"] = False  # or the probe would stand in for them all
        found = auricle.evaluate(mixed, model="hgrl", seeds=2, set=settings, workspace=workspace.root)["metrics"]
        print(variant, {name: round(value["mean"], 3) for name, value in found.items()})
        assert found["accuracy"]["low"] > found["all_absent_accuracy"]["high"]
        assert found["r2"]["low"] > 0
