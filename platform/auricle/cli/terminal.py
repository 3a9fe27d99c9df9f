"""Results as a person reads them in a terminal."""

import io
import re
import sys
from collections.abc import Iterable
from functools import singledispatch

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from auricle.api.results import (
    Audit,
    Comparison,
    Contents,
    CorpusTable,
    Extraction,
    Freed,
    Predicted,
    ReportFiles,
    Result,
)
from auricle.api.run_results import RunResult, VariantsResult
from auricle.console import duration, say
from auricle.corpus.tabulate import write_csv
from auricle.errors import listing
from auricle.evaluation.record import NO_SUBJECTS
from auricle.evaluation.runs import Run
from auricle.reporting.sections import sections
from auricle.reporting.tables import HEADLINES, best_trials, metric_title, show, spread
from auricle.settings import Tree

MOST_ROWS = 20


def _text(value: object) -> Text:
    """Neither rich's markup nor a terminal's control codes in a label take effect."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value)))


def _line(text: str) -> None:
    Console().print(_text(text), soft_wrap=True)


def _table(title: str | None, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        table.add_column(_text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    if title:
        _line(title)
    Console(width=None if Console().is_terminal else 200).print(table)


def _notes(result: Tree, shown: str | None = None) -> None:
    for note in result["notes"]:
        for line in f"Note: {note}".splitlines() if note != shown else ():
            _line(line)


def _fits(result: Tree) -> str:
    return "{total} fits, {reused} reused, {failed} failed".format(**result["fits"])


@singledispatch
def print_result(result: Result) -> None:
    raise NotImplementedError(type(result))


@print_result.register
def _scores(result: RunResult) -> None:
    title, search = None, result.get("search")
    if search:
        trials, goal = best_trials(search), f"{metric_title(search['metric'])} of {result.level}s"
        if trials and "ensemble" not in search:
            best = f"Best of {len(search['trials'])} trials, by {goal} in the search"
            _table(best, trials[0], (trial.values() for trial in trials))
        title = HEADLINES[search["headline"]]
    if NO_SUBJECTS in result["notes"]:
        title = f"{title}. {NO_SUBJECTS}" if title else NO_SUBJECTS
    record, plain = result.stored.record, result.get("uncorrected")
    _headline(title, result.stored)
    for section in sections(record):
        if section.name != "classes" or (not plain and len(section.rows) <= MOST_ROWS):
            _table(section.title, section.header, section.rows)
            if section.remark:
                _line(section.remark)
                _line("")
    if not plain and result["experiment"]["protocol"]["name"] == "loso" and result["parameters"]:
        lead = next(iter(result["metrics"]))
        first, last = (show(result["checkpoints"][name][result.level][lead]) for name in ("first", "last"))
        measure = f"{metric_title(lead)} by {result.level}"
        _line(f"{measure} at the first best epoch (LOSO-1) {first}, at the last (LOSO-2) {last}")
    _notes(result, shown=NO_SUBJECTS)
    _line(f"Run {result['run']}: {_fits(result)}")
    _line(f"Predictions: {result['predictions']}")
    if "model" in result:
        _line(f"Model: {result['model']}")


def _headline(title: str | None, run: Run) -> None:
    """The other levels stand beside the run's own, unless they are the same rows."""
    same = [level for level, found in run.honest_levels.items() if found == run.metrics and level != "chunk"]
    others = {f"by {level}": found for level, found in reversed(run.honest_levels.items()) if found != run.metrics}
    if "uncorrected" in run.record:
        others["uncorrected"] = run.record["uncorrected"]
    _table(
        title,
        ["", f"by {' and '.join(dict.fromkeys([run.level, *same]))} [95% interval]", "seed spread", *others],
        (
            [
                metric_title(name),
                show(found),
                spread(found),
                *(show(own.get(name), interval=column == "by subject") for column, own in others.items()),
            ]
            for name, found in run.metrics.items()
        ),
    )


@print_result.register
def _variants(result: VariantsResult) -> None:
    def cell(found: Tree | None) -> str:
        return show(found, False) + ("" if spread(found) == "n/a" else f" ± {spread(found)}")

    rows = ([row["name"], *map(cell, row["cells"].values()), " ".join(row["runs"])] for row in result["rows"])
    _table(result["title"], ["", *result["columns"], "runs"], rows)
    if best := result["best"]:
        honest, plain = (best[part][best["metric"]] for part in ("metrics", "uncorrected"))
        _line(
            f"Best of {best['among']}: {best['name']}. {metric_title(best['metric'])}, corrected for its selection: "
            f"{show(honest)}, from {show(plain, interval=False)}"
        )
    _notes(result)
    _line(f"Means ± the deviation between seeds, by {' or '.join(result['levels'])}. {_fits(result)}")


@print_result.register
def _corpus(result: CorpusTable) -> None:
    """Only the table goes to standard output, so that it can be saved."""
    for line in (line for note in result.notes for line in f"Note: {note}".splitlines()):
        say(_text(line).plain)
    if sys.stdout.isatty():
        write_csv(result.table.map(lambda cell: _text(cell).plain), sys.stdout)
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a file's names must survive any locale
    write_csv(result.table, sys.stdout)


@print_result.register
def _features(result: Extraction) -> None:
    _notes(result)
    _line(result.title)
    _paths(result["features"])


@print_result.register(ReportFiles)
def _paths(result: Tree) -> None:
    for name, path in result.items():
        _line(f"{name}: {path}")


@print_result.register
def _predictions(result: Predicted) -> None:
    def row(found: Tree) -> list[str]:
        names = found["prediction"] if isinstance(found["prediction"], list) else filter(None, [found["prediction"]])
        said = ", ".join(f"{name} ({found[f'score_{name}']:.3f})" for name in names)
        return [found["file"], said or "none", *([f"{found['predicted_rating']:.2f}"] if rated else [])]

    rated = "predicted_rating" in result["predictions"][0]
    _table(None, ["file", "prediction", *["rating"] * rated], map(row, result["predictions"]))


@print_result.register
def _comparison(result: Comparison) -> None:
    _table(
        None,
        ["run", f"{metric_title(result['metric'])} by {result['level']}"],
        ([name, show(found)] for name, found in result["runs"].items()),
    )
    _table(
        f"First less second, paired over {result['units']} {result['paired_by']}s",
        ["first", "second", "difference [95% interval]", "p (Holm)"],
        (
            [p["first"], p["second"], show(p | {"mean": p["difference"]}), f"{p['p_value']:.3g}"]
            for p in result["comparisons"]
        ),
    )
    _notes(result)


@print_result.register
def _audit(result: Audit) -> None:
    _line(f"{result.title}, {duration(result['seconds'])} in all")
    _line(f"Unreadable: {len(result['unreadable']) or 'none'}")
    for found in result["unreadable"]:
        _line(f"  {found['file']}: {found['cause']}")
    _line(f"In no row: {listing(result['unlisted'], MOST_ROWS) or 'none'}")
    for kind in ("silent", "clipped"):
        _line(f"{kind.capitalize()}: {listing(result[kind], MOST_ROWS) or 'none'}")
    _line(f"Duplicates: {len(result['duplicates']) or 'none'}")
    for group in result["duplicates"]:
        _line(
            f"  {listing(group['files'], separator=' = ')}"
            + (f" (across {listing(group['across'])})" if group["across"] else "")
        )
    _line("Classes: " + listing((f"{name} {count}" for name, count in result["classes"].items()), 50))
    if folds := result["folds"]:
        rows = [
            [
                f["fold"],
                f["train"],
                f["validation"],
                f["test"],
                listing((f"{n} {c}" for n, c in f["test_classes"].items() if c), 6),
            ]
            for f in folds
        ]
        _table(
            f"Folds of {result['protocol']}: {len(folds)}",
            ["fold", "train", "validation", "test", "test classes"],
            rows[:10],
        )
        for fold in folds:
            if fold["untrained_classes"]:
                _line(f"Fold {fold['fold']} has no training recording of {listing(fold['untrained_classes'])}.")
    if result["confounds"]:
        _table(
            "How well one thing alone predicts the label",
            ["", metric_title(result["confounds"][0]["metric"]), "chance", ""],
            (
                [c["column"], show({"mean": c["score"]}), f"{c['chance']:.3f}", "suspect" * c["suspect"]]
                for c in result["confounds"]
            ),
        )
    _notes(result)
    if cost := result["estimate"]:
        _line(
            f"`auricle evaluate` needs {cost['fits']} fits ({cost['stored_fits']} stored): "
            f"about {duration(cost['seconds'])} on {cost['cores']} cores, "
            f"{decimal(cost['memory_bytes'])} of memory and {decimal(cost['disk_bytes'])} of disk"
        )


@print_result.register
def _contents(result: Contents) -> None:
    headlines = {
        f"runs/{name}": f"{metric_title(metric)} {show(found)}"
        for name, one in result["runs"].items()
        for metric, found in one.items()
    }
    rows = ([name, decimal(size), headlines.get(name, "")] for name, size in result["bytes"].items())
    _table(f"{result['workspace']}: {decimal(sum(result['bytes'].values()))}", ["entry", "size", ""], rows)
    _notes(result)


@print_result.register
def _freed(result: Freed) -> None:
    _line(f"Freed {decimal(sum(result['freed'].values()))}")
