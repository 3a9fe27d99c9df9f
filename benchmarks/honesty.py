"""Intervals, tests and the correction on generated predictions, at greater length than the tests run them.

python benchmarks/honesty.py intervals
python benchmarks/honesty.py correction
"""

import argparse

import numpy as np

from auricle.evaluation.metrics import METRICS
from simulation import CHECKED, DESIGNS, SEARCHES, coverage_and_false_positives, optimism_removed


def intervals() -> None:
    print(f"The least coverage, then the most false positives, for each of {', '.join(CHECKED)}")
    for name, designs in DESIGNS.items():
        found = np.array([coverage_and_false_positives(design, 2000, seed=1) for design in designs])
        print(f"{name}: {found[:, 0].min(0).round(3)} {found[:, 1].max(0).round(3)}", flush=True)


def correction() -> None:
    for kind, rows, name in SEARCHES:
        removed, coverage = optimism_removed(kind, rows, METRICS[name], 300, seed=1)
        print(
            f"{kind}, {rows} rows, {name}: {removed:.0%} of the optimism removed, coverage {coverage:.0%}", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["intervals", "correction"])
    {"intervals": intervals, "correction": correction}[parser.parse_args().part]()
