"""Writing features to Parquet."""

from collections.abc import Mapping, Sequence
from typing import Any

from auricle.api import stages
from auricle.api.request import Input, Location, Request, command
from auricle.api.results import Extraction
from auricle.execution.choice import choose_executor


@command
def extract(
    source: Input,
    *,
    label: str | list[str] | None = None,
    subject: str | None = None,
    rating: str | None = None,
    data: Input | None = None,
    pattern: str | None = None,
    join: Input | Sequence[Input] | None = None,
    test: Input | None = None,
    where: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    model: object = None,
    protocol: str | None = None,
    seeds: int | None = None,
    encoder: str | None = None,
    weights: Location | None = None,
    preset: str | None = None,
    set: Mapping[str, Any] | None = None,
    skip_bad: bool = False,
    skip_unlabelled: bool = False,
    skip_duplicates: bool = False,
    name: str | None = None,
    plugin: Location | Sequence[Location] = (),
    workspace: Location | None = None,
    local: bool = False,
    address: str | None = None,
    tracking: str | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Extraction:
    """Write the features that the model needs to Parquet. Only new or changed recordings are computed."""
    request = Request.read(locals())
    experiment = request.resolve_single("extract")
    corpus = stages.load(request, experiment)
    experiment = stages.settle_inputs(experiment, corpus)
    dataset = stages.extract(corpus, experiment, choose_executor(experiment.compute, request.workspace))
    return Extraction(
        features={name: request.workspace.path(spec.folder) for name, spec in dataset.table.inputs.items()},
        recordings=len(dataset.corpus),
        computed=dataset.computed,
        chunks=len(dataset.table.recording),
        notes=stages.notes(experiment, dataset, request.workspace),
        left_out=[{"file": file, "cause": cause} for file, cause in dataset.corpus.left_out],
    )
