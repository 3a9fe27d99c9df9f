"""Auricle beside the stock stack: python benchmarks/run.py [--json] [PART ...]"""

import argparse
import json
import sys
import tempfile
from pathlib import Path


def main() -> None:
    import commands
    import steps

    parts = {
        **{model: lambda _, model=model: steps.rows(model) for model in steps.CASES},
        "extraction": commands.extraction,
        "loso": commands.loso,
        "permutations": commands.permutations,
        "sweep": commands.hetero_sweep,
        "search": commands.loso_search,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--json", action="store_true")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts or parts:
            for row in parts[part](Path(scratch)):
                rows.append(row)
                remarks = [row.get("baseline"), None if row["same_score"] else "THE SCORES DIFFER"]
                line = f"{row['ratio']:6.1f}x of {row['target']:4g}x  {row['name']}" + "".join(
                    f"; {r}" for r in remarks if r
                )
                print(line, file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps(rows, indent=1))
    sys.exit(0 if all(row["same_score"] for row in rows) else 1)


if __name__ == "__main__":
    main()
