"""Whole commands beside the stock stack, on generated data, each from a cold start on every core."""

import json
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml

from auricle.api import stages
from auricle.api.request import Request
from auricle.corpus.demo import wav_bytes, write_corpus
from auricle.execution.local import LocalExecutor
from auricle.features.catalog import Vgg16
from auricle.hardware import has_bfloat16
from auricle.storage.workspace import Workspace
from measuring import Measured, auricle, measure

CORES = os.cpu_count() or 1
SAME_SCORE = 0.05
Row = dict[str, Any]


@dataclass(frozen=True)
class Embedded:
    """A corpus of stored embeddings, which both sides start from."""

    folder: Path
    features: dict[str, np.ndarray]  # [recordings, nodes, width]
    steps: dict[str, float]
    labels: np.ndarray

    @property
    def experiment(self) -> Path:
        return self.folder / "experiment.yaml"

    def write(self, columns: dict[str, Any], settings: dict[str, Any]) -> "Embedded":
        self.folder.mkdir()
        for name, values in self.features.items():
            for row, own in enumerate(values):
                np.save(self.folder / f"{row}.{name}.npy", own)
        for row in range(len(self.labels)):
            (self.folder / f"{row}.wav").write_text(str(row))  # the name that the embeddings stand in for
        files = [f"{row}.wav" for row in range(len(self.labels))]
        pd.DataFrame({"file": files, "label": self.labels, **columns}).to_csv(self.folder / "labels.csv", index=False)
        inputs = {
            name: {"encoder": "precomputed", "suffix": f".{name}.npy", "step": step, "hop": step}
            for name, step in self.steps.items()
        }
        alone = {"baseline": False, "training.from_probe": False}  # the stock stack trains the network alone too
        self.experiment.write_text(yaml.safe_dump({"data": "labels.csv", "inputs": inputs, **settings, **alone}))
        return self

    def ours(self, workspace: str, *arguments: object) -> Measured:
        place = "--workspace", self.folder / workspace
        auricle("extract", self.experiment, *place)
        return auricle(arguments[0], self.experiment, *arguments[1:], *place)

    def stock(self, fits: list[tuple[dict[str, Any], int, int]], total: int) -> Row:
        """Run (trial parameters, fold, seed) for a sample of the fits, and scale its time to `total`."""
        request = Request.read({"source": self.experiment, "workspace": self.folder / "ours"})
        experiment = request.resolve()
        corpus = stages.load(request, experiment)
        experiment = stages.settle(experiment, corpus)
        dataset = stages.dataset_for_fits(corpus, experiment, LocalExecutor(experiment.compute, request.workspace))
        folds, jobs = stages.split(dataset, experiment).folds, []
        for parameters, fold, seed in fits:
            tried, sides = experiment.tried(parameters), (folds[fold].train, folds[fold].validation, folds[fold].test)
            jobs.append((tried.model, tried.training, seed, tuple(corpus.positions[side] for side in sides)))
        job, result = self.folder / "job.pickle", self.folder / "result.json"
        job.write_bytes(
            pickle.dumps({"fits": jobs, "features": self.features, "steps": self.steps, "labels": self.labels})
        )
        run = measure("-m", "stock.tune_fits", job, result)
        done = pd.DataFrame(json.loads(result.read_text()))
        # Start-up counts once. Each actor's span covers its fits and Tune's work between them, but no idle end.
        spans = done.groupby("pid")["ended"].max() - done.groupby("pid")["started"].min()
        start_up = run.seconds - (done["ended"].max() - done["started"].min())
        return {
            "baseline_seconds": start_up + spans.sum() / CORES * total / len(fits),
            "baseline": f"scaled up from {len(fits)} of its {total} fits",
            "baseline_peak_bytes": run.peak_bytes,
            "baseline_score": float(np.concatenate(list(map(json.loads, done["right"]))).mean()),
        }


def _row(name: str, target: float, ours: Measured, stock: Row, score: float, **more: Any) -> Row:
    own = {"seconds": ours.seconds, "peak_bytes": ours.peak_bytes, "score": score}
    same = {"same_score": abs(score - stock["baseline_score"]) <= SAME_SCORE}
    return (
        {"name": name, "ratio": stock["baseline_seconds"] / ours.seconds, "target": target} | own | stock | same | more
    )


def patients(folder: Path, seeds: int = 10, protocol: str = "loso") -> Embedded:
    """74 subjects with one recording each, and two embeddings as wide as the paper's."""
    rng, labels = np.random.default_rng(0), np.arange(74) % 2
    features = {
        name: (rng.normal(size=(74, 1, 512)) + 0.075 * np.outer(2 * labels - 1, rng.normal(size=512))[:, None]).astype(
            "f4"
        )
        for name in ("first", "second")
    }
    settings = {"model": "memory", "protocol": protocol, "seeds": seeds}
    return Embedded(folder, features, dict.fromkeys(features, 0.1), labels).write({"subject": range(74)}, settings)


def loso(folder: Path) -> Iterator[Row]:
    corpus = patients(folder / "loso")
    ours = corpus.ours("ours", "evaluate")
    stock = corpus.stock([({}, fold, seed) for seed in range(2) for fold in range(74)], 740)
    yield _row(
        "memory fusion, LOSO over 74 folds and 10 seeds, whole command",
        10,
        ours,
        stock,
        ours.result["metrics"]["accuracy"]["mean"],
    )


def permutations(folder: Path) -> Iterator[Row]:
    corpus, count = patients(folder / "permutations", seeds=1, protocol="kfold"), 200
    ours = corpus.ours("ours", "evaluate", "--permutations", count)
    stock = corpus.stock([({}, fold, seed) for seed in range(20) for fold in range(5)], 5 * (count + 1))
    score = corpus.ours("ours", "evaluate", "--seeds", 20).result["metrics"]["accuracy"]["mean"]  # as the sample has
    yield _row("memory fusion, 200 permutations of 5 folds, whole command", 10, ours, stock, score)

    ours = corpus.ours("ours", "evaluate", "--model", "linear", "--permutations", 5 * count)
    np.savez(corpus.folder / "arrays.npz", labels=corpus.labels, features=np.hstack([*corpus.features.values()]))
    run = measure("-m", "stock.permute", corpus.folder / "arrays.npz", 5 * count)
    stock = {"baseline_seconds": run.seconds, "baseline_peak_bytes": run.peak_bytes, "baseline_score": run.result}
    score = ours.result["metrics"]["accuracy"]["mean"]
    yield _row("logistic regression, 1,000 permutations of 5 folds, whole command", 10, ours, stock, score)


def hetero_sweep(folder: Path) -> Iterator[Row]:
    rng, labels = np.random.default_rng(0), np.arange(320) % 4
    features = {
        name: rng.standard_normal((320, nodes, width), "f4") + 0.15 * rng.standard_normal((4, 1, width), "f4")[labels]
        for name, (nodes, width) in {"audio": (100, 128), "video": (40, 1024)}.items()
    }
    paper = {"width": 512, "layers": 4, "residual": False, "video_gain": 1, "video_dropout": 0}
    training = {"epochs": 8, "focal_gamma": 2, "learning_rate": 0.001}
    count = 12 if has_bfloat16(torch.device("cpu")) else 6  # so that all the rows take under half an hour
    search = {"space": "space.yaml", "racing": False, "trials": count, "seeds": 2}
    split = np.array(["train", "train", "train", "validation", "test"])[np.arange(320) // 4 % 5]
    corpus = Embedded(folder / "hetero", features, {"audio": 0.1, "video": 0.25}, labels)
    corpus.write({"split": split}, {"model": paper, "training": training, "search": search, "seeds": 4})
    space = yaml.safe_load((Path(__file__).parents[1] / "search_spaces" / "hetero.yaml").read_text())
    (corpus.folder / "space.yaml").write_text(
        yaml.safe_dump({k: v for k, v in space.items() if k.endswith(("span", "dilation"))})
    )
    ours = corpus.ours("ours", "sweep")
    trials = [trial["parameters"] for trial in ours.result["search"]["trials"]]
    # An edge list's cost grows with its edges, so the sample is taken at even steps through that order.
    trials.sort(key=lambda t: 100 * (t["model.audio_span"] + t["model.cross_span"]) + 40 * t["model.video_span"])
    stock = corpus.stock([(trial, 0, 0) for trial in trials[1::3]], ours.result["fits"]["total"])
    yield _row(
        "a hetero sweep at paper size, the same trials and fits, whole command",
        10,
        ours,
        stock,
        ours.result["metrics"]["accuracy"]["mean"],
    )


def loso_search(folder: Path) -> Iterator[Row]:
    """The full search's winner is found with Auricle's fits, untimed; the stock stack would take hours over them."""
    corpus = patients(folder / "search")
    raced = corpus.ours("ours", "sweep", "--trials", 40)
    full = auricle(
        "sweep",
        corpus.experiment,
        "--trials",
        40,
        "--set",
        "search.racing=false",
        "--workspace",
        corpus.folder / "ours",
    ).result
    trials = full["search"]["trials"]
    sample = [(trial["parameters"], (4 * at + n) % 74, 0) for at, trial in enumerate(trials) for n in range(4)]
    stock = corpus.stock(sample, full["fits"]["total"])
    found, best = (result["uncorrected"]["balanced_accuracy"]["mean"] for result in (raced.result, full))
    # The sample mixes all trials, so it is checked against their mean, and the winners against each other.
    agrees = abs(stock["baseline_score"] - np.mean([t["score"] for t in trials if t["score"]])) <= SAME_SCORE
    more = {
        "fits": raced.result["fits"]["total"],
        "full_search_winner": best,
        "same_score": bool(agrees and found >= best - 0.01),
    }
    yield _row("a 40-trial LOSO search, to a winner within one point", 50, raced, stock, found, **more)


def noises(count: int, seconds: float = 5, rate: int = 22_050) -> Iterator[tuple[bytes, dict[str, object]]]:
    rng, time = np.random.default_rng(0), np.arange(int(seconds * rate)) / rate
    for number in range(count):
        sound = 0.3 * np.sin(2 * np.pi * rng.uniform(100, 2000) * time * (1 + time / 20)) + rng.normal(
            0, 0.02, len(time)
        )
        yield wav_bytes(sound, rate), {"file": f"{number:05}.wav", "label": number % 2}


def extraction(folder: Path) -> Iterator[Row]:
    table = write_corpus(noises(2000), Workspace(str(folder)), "noises")
    Vgg16().pinned()  # neither side is charged for the download, nor librosa for filling its compile cache
    warm = write_corpus(noises(CORES), Workspace(str(folder)), "warm")
    measure("-m", "stock.extract", Path(warm).parent, folder / "stock.npy")
    single = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") | {"HF_HUB_OFFLINE": "1"}
    stock = measure("-m", "stock.extract", Path(table).parent, folder / "stock.npy", env=single)
    ours = auricle("extract", table, "--model", "memory", "--encoder", "vgg16", "--workspace", folder / "extracted")
    stored = pd.read_parquet(ours.result["features"]["first"]).sort_values("file")
    found, expected = np.stack([values[0] for values in stored["values"]]), np.load(folder / "stock.npy")
    likeness = ((found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)).min()
    yield {
        "name": "extraction of MFCC images through VGG-16, 2,000 files",
        "ratio": stock.seconds / ours.seconds,
        "target": 2.5,
        "seconds": ours.seconds,
        "baseline_seconds": stock.seconds,
        "peak_bytes": ours.peak_bytes,
        "baseline_peak_bytes": stock.peak_bytes,
        "lowest_cosine": float(likeness),
        "same_score": bool(likeness > 0.999),
    }
