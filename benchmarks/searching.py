"""What racing saves and what the correction removes, on real corpora.

python benchmarks/searching.py racing DATA      # DATA holds fsdd/, esc10/ and voiced74/
python benchmarks/searching.py shuffles DATA
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import auricle

# 96 configurations, so that the ten searches of a corpus share most of their fits.
SPACE = """
training.learning_rate: [0.0003, 0.001, 0.003, 0.01]
training.label_smoothing: [0.0, 0.1, 0.2]
training.weight_decay: [0.01, 1.0]
model.width: [32, 64]
model.slots: [4, 16]
"""
ALONE = {"training.from_probe": False}  # so that the trials differ as much as they can
CORPORA = {"fsdd": {"label": "digit", "subject": "speaker"}, "esc10": {}}


def racing(data: Path, workspace: str) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as space:
        print(SPACE, file=space, flush=True)
        for name, options in CORPORA.items():
            for seed in range(5):
                scores, fits = [], []
                for races in (False, True):
                    search = {"search": {"racing": races, "sampler_seed": seed, "space": space.name, "trials": 40}}
                    search |= ALONE
                    result = auricle.sweep(
                        data / name, model="memory", encoder="mfcc", set=search, workspace=workspace, **options
                    )
                    scores.append(result["uncorrected"]["balanced_accuracy"]["mean"])
                    fits.append(sum(trial["fits"] for trial in result["search"]["trials"]))
                found = f"full {scores[0]:.4f}, raced {scores[1]:.4f}, {fits[1] / fits[0]:.1%} of the fits"
                print(f"{name}, sampler seed {seed}: {found}", flush=True)


def shuffles(data: Path, workspace: str) -> None:
    found = []
    for seed in range(20):
        options = {"model": "memory", "encoder": "mfcc", "trials": 20, "seeds": 1, "workspace": workspace, "set": ALONE}
        result = auricle.sweep(data / "voiced74", shuffle_labels=seed, **options)
        found.append([result[kind]["balanced_accuracy"]["mean"] for kind in ("metrics", "uncorrected")])
        print(f"shuffle {seed}: headline {found[-1][0]:.3f}, uncorrected {found[-1][1]:.3f}", flush=True)
    (headline, plain), errors = np.mean(found, 0), np.std(found, 0, ddof=1) / np.sqrt(len(found))
    print(f"mean headline {headline:.3f} ± {errors[0]:.3f}, uncorrected {plain:.3f} ± {errors[1]:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["racing", "shuffles"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--workspace", default="auricle-workspace")
    chosen = parser.parse_args()
    {"racing": racing, "shuffles": shuffles}[chosen.part](chosen.data, chosen.workspace)
