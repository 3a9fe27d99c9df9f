"""Time and peak memory at a usual size and at ten times that: python benchmarks/scaling.py [PART ...]"""

import sys
import tempfile
import wave
from pathlib import Path

import numpy as np

from auricle.corpus.demo import write_corpus
from auricle.storage.workspace import Workspace
from commands import noises, patients
from measuring import Measured, auricle, measure


def show(name: str, run: Measured) -> None:
    print(f"{name:58} {run.seconds:7.1f} s {run.peak_bytes / 1e9:5.1f} GB", flush=True)


def fits(folder: Path) -> None:
    corpus = patients(folder / "patients")
    for seeds in (10, 100):
        show(f"{74 * seeds} memory fusion fits", corpus.ours(f"memory {seeds}", "evaluate", "--seeds", seeds))
    # A majority guess trains nothing, so this is the cost of scheduling and storing.
    show("7400 majority fits", corpus.ours("majority", "evaluate", "--model", "majority", "--seeds", 100))


def clips(folder: Path) -> None:
    for count in (2000, 20_000):
        table = write_corpus(noises(count, seconds=1), Workspace(str(folder)), f"clips {count}")
        options = table, "--model", "memory", "--encoder", "mfcc", "--workspace", folder / f"work {count}"
        show(f"extract {count} one-second clips, mfcc", auricle("extract", *options))
        show(
            "evaluate them, 5 folds of 2 epochs",
            auricle("evaluate", *options, "--seeds", 1, "--set", "training.epochs=2"),
        )


def hours(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for minutes in (18, 180):
        with wave.open(str(folder / "long.wav"), "wb") as file:
            file.setparams((2, 2, 44_100, 0, "NONE", ""))
            for _ in range(minutes):
                file.writeframes(rng.integers(-3000, 3000, 2 * 44_100 * 60, "<i2").tobytes())
        (folder / "long.csv").write_text("file,label\nlong.wav,a;b\n")
        show(
            f"extract {minutes} minutes of stereo, whisper nodes",
            auricle("extract", folder / "long.csv", "--workspace", folder / "long"),
        )


def tables(folder: Path) -> None:
    """Empty files do, since reading a table opens none."""
    for count in (100_000, 1_000_000):
        with (folder / "labels.csv").open("w") as table:
            table.write("file,label,speaker,age\n")
            for row in range(count):
                subject = row // 100
                (folder / str(subject)).mkdir(exist_ok=True)
                (folder / f"{subject}/{row}.wav").touch()
                table.write(f"{subject}/{row}.wav,c{row % 10},s{subject},{20 + subject % 50}\n")
        show(f"table of {count} rows", measure("-m", "auricle", "table", folder / "labels.csv"))


if __name__ == "__main__":
    parts = {"fits": fits, "clips": clips, "hours": hours, "tables": tables}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
