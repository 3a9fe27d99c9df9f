"""The hetero paper's size on generated clips: python benchmarks/paper_size.py [CLIPS] [--protocol kfold]

It prints the seconds of each stage and the driver's peak resident memory, and fails if that reaches 3 GB.
The network is tiny and trains for one epoch, so what is measured is all the work around it.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from measuring import measure

CLIPS, CLASSES, SEEDS, SUBJECTS = 168_000, 33, 10, 1000
FRAMES, WIDTH = 4, 16
SIDES = {"train": 0.7, "validation": 0.1, "test": 0.2}
MOST_BYTES = 3e9
TINY = ("model.width=8", "model.layers=1", "training.epochs=1", "training.batch_size=2048")


def write_clips(folder: Path, count: int) -> Path:
    """As in AudioSet, a clip has about two labels, and the commonest class is 33 times as common as the rarest."""
    rng = np.random.default_rng(0)
    labels = rng.random((count, CLASSES)) < 0.45 / np.arange(1, CLASSES + 1)
    labels[~labels.any(1), 0] = True
    sounds = rng.normal(size=(CLASSES, WIDTH))
    files = [f"{row // 1000}/{row}.npy" for row in range(count)]
    for file, own in zip(files, labels):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / file, (own @ sounds + rng.normal(size=(FRAMES, WIDTH))).astype(np.float32))
    table = {
        "file": files,
        "label": [";".join(f"class {number}" for number in np.flatnonzero(own)) for own in labels],
        "split": rng.choice(list(SIDES), count, p=list(SIDES.values())),
        "uploader": [f"u{number}" for number in rng.integers(SUBJECTS, size=count)],
    }
    pd.DataFrame(table).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def as_driver(notes: str, *words: str) -> None:
    """Run `auricle WORDS` in this process, and note each stage's seconds and the peak memory at its end."""
    from auricle.api import stages, storing
    from auricle.cli import main

    ended = {}

    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def timed(name: str, stage: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(stage)
        def call(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = stage(*arguments, **options)
            ended[name] = time.perf_counter() - started, peak()
            return result

        return call

    for name in ("load", "settle", "dataset_for_fits", "split", "fit", "publish"):
        setattr(stages, name, timed(name.replace("dataset_for_fits", "extract"), getattr(stages, name)))
    storing.score = timed("score", storing.score)
    try:
        main(list(words))
    finally:
        Path(notes).write_text(json.dumps({"stages": ended, "peak": peak(), "processor": time.process_time()}))


def run(title: str, folder: Path, *words: object) -> tuple[Any, int]:
    """The command's result, and its driver's peak memory."""
    notes, program = folder / "notes.json", "import sys, paper_size; paper_size.as_driver(*sys.argv[1:])"
    options = "--workspace", folder / "workspace", "--json"
    done = measure("-c", program, notes, *words, *options, env={"XDG_CACHE_HOME": str(folder / "cache")})
    noted = json.loads(notes.read_text())
    print(f"{title:24}{done.seconds:7.1f} s {noted['peak'] / 1e9:5.2f} GB ({noted['processor']:.1f} s of CPU)")
    for stage, (seconds, peak) in noted["stages"].items():
        print(f"  {stage:22}{seconds:7.1f} s {peak / 1e9:5.2f} GB", flush=True)
    return done.result, noted["peak"]


def benchmark(folder: Path, table: Path, protocol: str, model: str) -> int:
    """The highest of the drivers' peaks."""
    words = ["evaluate", table, "--model", model, "--encoder", "precomputed", "--seeds", SEEDS, "--protocol", protocol]
    words += ["--subject", "uploader" if protocol == "loso" else "none"]
    words += [word for setting in TINY if model == "hetero" for word in ("--set", setting)]
    print(f"Generated clips, {CLASSES} classes, {SEEDS} seeds, {model}, {protocol}; the driver's peak memory")
    first, first_peak = run("evaluate", folder, *words)
    again, again_peak = run("again, with all stored", folder, *words)
    if again["run"] != first["run"] or again["fits"]["reused"] != first["fits"]["total"]:
        raise RuntimeError(f"The second command did not reuse the first: {again['run']}, {again['fits']}")
    _, report_peak = run("report", folder, "report", first["run"])
    print(f"{first['data']['tested']:,} clips scored from {first['fits']['total']:,} fits")
    for kind in ("features/*/*.parquet", "fits/*/*.parquet", "runs/*/predictions-*", "runs/*/folds-*"):
        sizes = [file.stat().st_size for file in (folder / "workspace").glob(kind)]
        print(f"{kind:24}{len(sizes):7} files {sum(sizes) / 1e6:7.1f} MB")
    return max(first_peak, again_peak, report_peak)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="?", type=int, default=CLIPS)
    parser.add_argument("--protocol", choices=("split", "kfold", "loso"), default="split")
    parser.add_argument("--model", default="hetero", help=f"majority trains nothing, for LOSO's {SUBJECTS} folds")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        labels = write_clips(Path(scratch, "clips"), given.clips)
        highest = benchmark(Path(scratch), labels, given.protocol, given.model)
    if highest >= MOST_BYTES:
        sys.exit(f"The driver took {highest / 1e9:.2f} GB, and must stay under {MOST_BYTES / 1e9:g}.")
