"""What else a user waits on, as whole commands on the generated demo corpora: python benchmarks/waits.py"""

import tempfile
from pathlib import Path
from typing import Any

from auricle.corpus import demo
from auricle.storage.workspace import Workspace
from measuring import auricle, measure
from scaling import show


def main(folder: Path) -> None:
    def timed(name: str, *arguments: object) -> Any:
        show(name, run := auricle(*arguments, *([] if arguments[0] == "predict" else ["--workspace", folder / "work"])))
        return run.result

    voices, clips, scenes = (
        demo.write_corpus(rows(), Workspace(str(folder)), rows.__name__)
        for rows in (demo.voices, demo.clips, demo.soundscapes)
    )
    show("--help", measure("-m", "auricle", "--help"))
    memory = voices, "--model", "memory", "--encoder", "mfcc"
    timed("check 72 recordings", "check", *memory)
    first = timed("evaluate them from nothing, 72 fits", "evaluate", *memory)
    timed("the same again, all stored", "evaluate", *memory)
    second = auricle("evaluate", *memory, "--set", "model.slots=4", "--workspace", folder / "work").result
    timed("compare two runs", "compare", first["run"], second["run"])
    timed("report on both", "report", first["run"], second["run"])
    timed("extract 240 video clips, mfcc and pixels", "extract", clips, "--encoder", "mfcc")
    timed("extract 200 clips, mfcc windows of 0.1 s", "extract", scenes, "--encoder", "mfcc")
    timed(
        "the same, windows of 1 s every 0.1 s", "extract", scenes, "--encoder", "mfcc", "--set", "inputs.audio.window=1"
    )
    for workers in (1, 2):
        trained = timed(
            f"train hetero with --workers {workers}", "train", clips, "--encoder", "mfcc", "--workers", workers
        )
    timed("predict 1 clip", "predict", trained["model"], Path(clips).with_name("0.mp4"))
    timed("predict 240 clips", "predict", trained["model"], Path(clips).parent)
    paper = "--model", "hgrl", "--preset", "paper", "--weights", "random", "--seeds", 1, "--set", "training.epochs=2"
    timed("HGRL end to end with CNN14, 2 epochs of 120 clips", "evaluate", scenes, *paper)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
