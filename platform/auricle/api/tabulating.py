"""Showing a corpus as Auricle understands it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from auricle.api import stages
from auricle.api.request import Input, Location, Request, command
from auricle.api.results import CorpusTable
from auricle.corpus.tabulate import tabulate


@command
def table(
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
    set: Mapping[str, Any] | None = None,
    skip_bad: bool = False,
    skip_unlabelled: bool = False,
    skip_duplicates: bool = False,
    plugin: Location | Sequence[Location] = (),
    workspace: Location | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> CorpusTable:
    """A row for each recording, in the order given. The result is itself a valid `source`. It starts no Ray."""
    request = Request.read(locals(), needs_workspace=False)
    experiment = request.resolve(*(variant.set for variant in request.source.variants[:1]))
    if not request.states("data", "label"):  # a rating stands in for the labels only when a model is trained
        experiment = replace(experiment, data=experiment.data.model_copy(update={"label": None}))
    corpus = stages.load_as_listed(request, experiment)
    protocol = stages.protocol_of(experiment, corpus)
    question = stages.subject_question(experiment.with_protocol(protocol), corpus)
    return CorpusTable.of(tabulate(corpus), [*corpus.notes, *filter(None, [question])])
