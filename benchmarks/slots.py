"""How busy a sweep keeps 64 worker slots, with fits that only sleep: python benchmarks/slots.py [CASE ...]

The slots are declared, so this needs about 15 GB and few cores. Each fit notes when it began and ended. The first
case is cold: its workers start and import their libraries on those few cores. Later cases find them warm.
"""

import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import ray

import auricle
from auricle import models
from auricle.execution.private_ray import free_port, start_head, stop_head
from auricle.models.baselines.classical import Classical

SLOTS, SUBJECTS = 64, 74
SPACE = {"model.skill": {"low": 0.0, "high": 1.0}, "model.idle": {"low": 0.0, "high": 1.0}}
# The protocol, the trials and a fit's mean seconds. Two sizes show whether the driver's cost grows.
CASES = {
    "cold": ("split", 64, 8.0),
    "loso-20": ("loso", 20, 2.0),
    "split-20": ("split", 20, 8.0),
    "split-200": ("split", 200, 8.0),
    "split-600": ("split", 600, 8.0),
}


@models.register
class Sleeper(Classical):
    """Its scores are the first feature, which knows the class, under noise that falls with `skill`."""

    name = "sleeper"

    skill: float = 0.5
    idle: float = 0.5
    seconds: float = 1.0
    log: str = ""

    def scores(self, known, labels, weights, asked, seed):
        rng = np.random.default_rng([seed, zlib.crc32(asked.tobytes() + repr(self.skill).encode())])
        began = time.time()
        time.sleep(self.seconds * rng.uniform(0.8, 1.2))
        with open(self.log, "a") as log:
            print(began, time.time(), file=log)
        share = 1 / (1 + np.exp(-asked[:, 0] - rng.normal(0, 2 - 1.5 * self.skill, len(asked))))
        return np.stack([1 - share, share], 1)


def generate(folder: Path) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), []
    for subject in range(SUBJECTS):
        side = ("train", "train", "validation", "test")[subject // 2 % 4]
        for take in range(3):
            np.save(file := folder / f"{subject}-{take}.npy", rng.normal(subject % 2 * 2, 1, 4))
            rows.append({"file": str(file), "subject": f"s{subject}", "label": "ab"[subject % 2], "split": side})
    return pd.DataFrame(rows)


def measure(name: str, table: pd.DataFrame, folder: Path, address: str) -> None:
    protocol, trials, seconds = CASES[name]
    log, settings = folder / f"{name}.log", {"encoder": "precomputed", "workspace": folder / name, "model": "sleeper"}
    table = table if protocol == "split" else table.drop(columns="split")
    auricle.extract(table, local=True, **settings)
    started = time.process_time()
    sleeping = {"model.seconds": seconds, "model.log": str(log)}
    auricle.sweep(table, protocol=protocol, trials=trials, space=SPACE, set=sleeping, address=address, **settings)
    driver_seconds = time.process_time() - started
    began, ended = np.loadtxt(log).T
    span = ended.max() - began.min()
    busy, each = (ended - began).sum() / span / SLOTS, 1000 * driver_seconds / len(began)
    print(f"{name:10} {len(began):6} fits in {span:4.0f} s, {busy:4.0%} busy, driver {each:5.1f} ms a fit", flush=True)
    moments = np.linspace(began.min(), ended.max(), 41)[1:-1]
    print("           running:", *(((began <= moment) & (moment < ended)).sum() for moment in moments), flush=True)


if __name__ == "__main__":
    port = free_port()
    start_head(port, free_port(), (f"--num-cpus={SLOTS}",))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            corpus = generate(Path(scratch))
            for case in ["cold", *sys.argv[1:]] if sys.argv[1:] else CASES:
                measure(case, corpus, Path(scratch), f"127.0.0.1:{port}")
    finally:
        ray.shutdown()
        stop_head(port)
