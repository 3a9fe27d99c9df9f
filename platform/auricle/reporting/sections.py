"""The tables under a run's headline, as text that the terminal and the report share."""

from collections.abc import Iterator
from typing import NamedTuple

from auricle.evaluation.record import RunRecord, unit_of
from auricle.reporting.tables import metric_title, settings_text, show
from auricle.settings import Tree

MOST_SUSPECTS, MOST_MEMBERS = 8, 12
_VIEWS = {
    "first": "the mean",
    "second": "the deviation",
    "both": "the mean and the deviation",
    "video": "the pictures",
    "all": "the sound and the pictures",
}
_OF_A_CLASS = ("recall", "specificity", "roc_auc")


class Section(NamedTuple):
    name: str
    title: str
    header: list[str]
    rows: list[list[str]]
    remark: str = ""


def sections(record: RunRecord) -> list[Section]:
    return [*_ensemble(record), *_yardsticks(record), *_classes(record), *_screening(record), *_subgroups(record)]


def _level(record: RunRecord) -> str:
    return f"by {record['level']}" + (", uncorrected" if "uncorrected" in record else "")


def _p(value: float) -> str:
    return f"p = {value:.3g}"


def _ensemble(record: RunRecord) -> Iterator[Section]:
    if "search" not in record or "ensemble" not in (search := record["search"]):
        return
    members, folds = search["ensemble"]["members"], record["data"]["folds"]
    rows = [
        [_member(member["parameters"]), f"{member['weight']:.3f}", f"{len(member['folds'])} of {folds}"]
        for member in members[:MOST_MEMBERS]
    ]
    if rest := members[MOST_MEMBERS:]:
        rows.append([f"{len(rest)} more", f"{sum(member['weight'] for member in rest):.3f}", ""])
    views = [f"{count} views"] if (count := search["ensemble"]["views"]) else []
    tried = " and ".join([*views, f"{len(search['trials'])} trials"])
    yield Section("ensemble", f"The ensemble, from {tried}", ["member", "mean weight", "folds"], rows)


def _member(parameters: Tree) -> str:
    if parameters.get("model") != "probe" or "model.use" not in parameters:
        return settings_text(parameters)
    rest = {key: value for key, value in parameters.items() if key not in ("model", "model.use")}
    return f"probe of {_VIEWS[parameters['model.use']]}: {settings_text(rest)}"


def _yardsticks(record: RunRecord) -> Iterator[Section]:
    """What the headline has to beat."""
    rows = []

    def add(name: str, metric: str, score: Tree, remark: str) -> None:
        rows.append([name, metric_title(metric), show(score), remark])

    for found in [found for found in record["confounds"] if found["suspect"]][:MOST_SUSPECTS]:
        ours = show(record["metrics"][found["metric"]], interval=False)
        add(f"{found['column']} alone", found["metric"], found | {"mean": found["score"]}, f"the model has {ours}")
    if found := record.get("probe", {}):
        gain = found["gain"] | {"mean": found["gain"]["difference"]}
        add("the probe on the same features", found["metric"], found["alone"], "")
        add("what the network adds", found["metric"], gain, _p(gain["p_value"]))
    if found := record.get("covariates", {}):
        gain = found["gain"] | {"mean": found["gain"]["difference"]}
        names = ", ".join(found["columns"])
        add(f"{names} without the sound", found["metric"], found["alone"], "")
        add("what the sound adds", found["metric"], gain, _p(gain["p_value"]))
    if found := record.get("permutation", {}):
        remark = f"{_p(found['p_value'])} for {show({'mean': found['score']})}"
        add(f"{found['permutations']} permutations", found["metric"], found["chance"], remark)
    title, remark = f"Beside the headline, by {record['level']}", ""
    if record["level"] == "chunk":
        title += "; single columns by recording"
    if "permutation" in record:
        remark = "The permutations' interval holds 95% of their scores."
        if "operating_point" in record:
            remark += " They and the score that they test use no operating point."
    if rows:
        yield Section("yardsticks", title, ["", "metric", "score", ""], rows, remark)


def _classes(record: RunRecord) -> Iterator[Section]:
    if classes := record["by_class"][record["level"]]:
        names = [name for name in _OF_A_CLASS if name in next(iter(classes.values()))]
        rows = [[one, *(show(found[name]) for name in names)] for one, found in classes.items()]
        yield Section("classes", f"Each class, {_level(record)}", ["class", *map(metric_title, names)], rows)


def _screening(record: RunRecord) -> Iterator[Section]:
    if "confusion" not in record:
        return
    positive, curve = record["task"]["positive"], record["calibration"]
    hits, alarms, misses, rejections = (f"{round(count, 1):,g}" for count in record["confusion"].values())
    title = f"Counts {_level(record)}, the mean over seeds"
    if point := record["experiment"]["operating_point"]:
        title += f", at a threshold set for {point}"
    remark = "The mean probability is {mean_probability:.3f}, and the prevalence {prevalence:.3f}.".format(**curve)
    rows = [[positive, hits, misses], [f"not {positive}", alarms, rejections]]
    yield Section("confusion", title, ["true", f"called {positive}", "called otherwise"], rows, remark)


def subgroup_metrics(record: RunRecord) -> list[str]:
    lead = next(iter(record["metrics"]))
    others = ("sensitivity", "specificity") if "confusion" in record else ("roc_auc", "mae")
    return [lead, *(name for name in others if name in record["metrics"])]


def _subgroups(record: RunRecord) -> Iterator[Section]:
    names, unit = subgroup_metrics(record), f"{unit_of(record)}s"
    for column, groups in record.get("subgroups", {}).items():
        sizes = record["subgroup_sizes"][column]
        rows = [[group, _size(sizes[group]), *(show(found[name]) for name in names)] for group, found in groups.items()]
        title = f"Subgroups of {column}, {_level(record)}"
        yield Section("subgroups", title, [column, unit, *map(metric_title, names)], rows)


def _size(size: Tree) -> str:
    """A balanced score on one class is only its recall."""
    present = [name for name, count in size["classes"].items() if count]
    return str(size["units"]) + (f", all {present[0]}" if len(present) == 1 < len(size["classes"]) else "")
