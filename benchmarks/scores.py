"""Scores on real corpora: of the probe and auto, on shuffled labels, and with augmentation, fine-tuning and noise.

python benchmarks/scores.py PART DATA      # DATA holds fsdd/, esc10/, emodb/, voiced74/ and grid/
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import auricle

CORPORA: dict[str, dict[str, Any]] = {
    "fsdd": {"label": "digit", "subject": "speaker"},
    "esc10": {},
    "emodb": {"pattern": "{subject:2}{text:3}{label:1}{take}"},
    "voiced74": {},
}
NETWORKS = {"fsdd": "memory", "esc10": "hgrl", "emodb": "memory", "voiced74": "memory"}


def shown(title: str, command: Any, source: Path, **options: Any) -> auricle.RunResult:
    started = time.perf_counter()
    result = command(source, **options)
    found, seconds = result.metrics["balanced_accuracy"], time.perf_counter() - started
    print(
        f"{source.name}, {title}: {found.mean:.4f} [{found.low:.3f}, {found.high:.3f}] in {seconds:.0f} s", flush=True
    )
    return result


def compared(first: auricle.RunResult, second: auricle.RunResult) -> None:
    (pair,) = auricle.compare([first, second])["comparisons"]
    print("  difference {difference:+.4f} [{low:.3f}, {high:.3f}], p = {p_value:.2g}".format(**pair), flush=True)


def auto(data: Path, workspace: str) -> None:
    """Each from raw files, in a workspace of its own."""
    for name, options in CORPORA.items():
        own = f"{workspace}/{name}"
        shown("auto", auricle.sweep, data / name, model="auto", workspace=own, **options)
        for model in ("probe", NETWORKS[name]):
            shown(model, auricle.evaluate, data / name, model=model, workspace=own, **options)


def shuffles(data: Path, workspace: str) -> None:
    options = {"model": "auto", "trials": 3, "workspace": f"{workspace}/voiced74"}
    results = [shown(f"shuffle {n}", auricle.sweep, data / "voiced74", shuffle_labels=n, **options) for n in range(20)]
    found = [result.metrics["balanced_accuracy"].mean for result in results]
    print(f"mean headline {np.mean(found):.3f} ± {np.std(found, ddof=1) / np.sqrt(len(found)):.3f}")


def augmentation(data: Path, workspace: str) -> None:
    for name, given in CORPORA.items():
        options = given | {"model": "probe", "seeds": 1, "workspace": f"{workspace}/{name}"}
        plain = shown("plain", auricle.evaluate, data / name, **options)
        compared(shown("two copies", auricle.evaluate, data / name, set={"augment.copies": 2}, **options), plain)


def finetuning(data: Path, workspace: str) -> None:
    """One linear layer on the mean of Whisper's last, as the top two layers train with it or stay as they are."""
    for name in ("fsdd", "emodb"):
        options = CORPORA[name] | {"model": "panns", "encoder": "whisper-base", "seeds": 1}
        options["workspace"] = f"{workspace}/{name}"
        tuned = {"layers": 1, "inputs.audio.finetune": True, "training.epochs": 5}
        frozen = shown("frozen", auricle.evaluate, data / name, set={"layers": 1}, **options)
        print(f"  the probe on that layer: {frozen['probe']['alone']['mean']:.4f}")
        compared(shown("fine-tuned", auricle.evaluate, data / name, set=tuned, **options), frozen)


def video(data: Path, workspace: str) -> None:
    """With white noise as loud as the speech, in training and in test."""
    options = {"label": "colour", "model": "hetero", "seeds": 5, "workspace": f"{workspace}/grid"}
    for from_probe in (True, False):
        runs = {}
        for modalities in ("audio", "both"):
            settings = {"sound.noise": 0, "model.modalities": modalities, "training.from_probe": from_probe}
            title = f"{modalities}, from the probe: {from_probe}"
            runs[modalities] = shown(title, auricle.evaluate, data / "grid", set=settings, **options)
        compared(runs["both"], runs["audio"])
    shown("video alone", auricle.evaluate, data / "grid", set={"model.modalities": "video"}, **options)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (auto, shuffles, augmentation, finetuning, video)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workspace", help="Default: a temporary folder.")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[chosen.part](chosen.data, chosen.workspace or scratch)
