"""What `--model auto` tries: the encoders that it can load, their views, and the papers' models on them."""

import math
from dataclasses import dataclass, field
from typing import cast

from auricle import console
from auricle.api import stages
from auricle.corpus.corpus import Corpus
from auricle.errors import OutOfTime, UserError, first_line
from auricle.experiment.config import Experiment
from auricle.experiment.layers import varied
from auricle.features import ENCODERS
from auricle.features.catalog import Precomputed
from auricle.features.encoder import EncoderConfig, Pretrained, name_encoder
from auricle.models import Auto
from auricle.search.ensemble import View
from auricle.search.race import Candidates
from auricle.settings import Tree

DEFAULT_SECONDS, DEFAULT_TRIALS = 480.0, 6
EXTRACTING_SHARE = 0.8  # of the time; the rest is for probing what was extracted
MOST_SOLVED = 4096  # rows or columns of a joint view, whichever are fewer; its cost grows with their cube


@dataclass
class Survey:
    """The encoders, the default first, and what was found of them."""

    encoders: list[str]
    video_encoders: list[str]
    views: list[View] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, encoder: str, cause: str) -> None:
        self.notes.append(f"The encoder {encoder} was not tried: {cause}")
        console.say(self.notes[-1])


def with_default_encoders(experiment: Experiment, corpus: Corpus) -> tuple[Experiment, Survey]:
    """The first encoder of sound that loads becomes the experiment's. Video encoders that don't load are dropped."""
    if any("encoder" in own for layer in experiment.given for own in layer.get("inputs", {}).values()):
        raise UserError("auto chooses each input's encoder. Name yours with --encoder, or list some in model.encoders.")
    model, changes = cast(Auto, experiment.model), Tree()
    survey = Survey(_listed(experiment, "audio", model.encoders), _listed(experiment, "video", model.video_encoders))
    if not (experiment.search.time or experiment.search.trials):
        changes["search"] = {"time": DEFAULT_SECONDS, "trials": DEFAULT_TRIALS}
    while len(survey.encoders) > 1 and not _loads(experiment, {"encoder": survey.encoders[0]}, survey):
        del survey.encoders[0]
    if survey.video_encoders and not stages.has_pictures(corpus):
        survey.video_encoders = []
    survey.video_encoders = [name for name in survey.video_encoders if _loads(experiment, _of_video(name), survey)]
    # With the same chunks, all models share one pass of an encoder.
    return varied(experiment, changes | {"encoder": survey.encoders[0], "chunks": experiment.chunks.dump()}), survey


def _listed(experiment: Experiment, modality: str, listed: list[str]) -> list[str]:
    """An encoder that the user names replaces the pretrained ones. If it needs no download, none is made."""
    named, weightless = experiment.named_encoder, [name for name in listed if not _has_weights(name)]
    has_own_weights = any(layer.get("weights") for layer in experiment.given)
    if named is None:
        return list(dict.fromkeys([*listed[:1], *weightless])) if has_own_weights else list(listed)
    if _kind(named) is Precomputed:
        return [named] if modality == "audio" else []
    if _kind(named).modality == modality:
        return list(dict.fromkeys([named, *weightless]))
    return list(listed) if _has_weights(named) or not weightless else weightless


def _kind(encoder: str) -> type[EncoderConfig]:
    return ENCODERS[name_encoder(encoder)["encoder"]]


def _has_weights(encoder: str) -> bool:
    return issubclass(_kind(encoder), Pretrained)


def _of_video(encoder: str) -> Tree:
    return {"model.use": "video", "inputs.video.encoder": encoder}


def _loads(experiment: Experiment, changes: Tree, survey: Survey) -> bool:
    specs = varied(experiment, changes).inputs.values()
    try:
        for spec in specs:
            spec.encoder.pinned()
    except UserError as error:
        survey.leave_out(list(changes.values())[-1], first_line(error))
        return False
    return True


def find_views(survey: Survey, use: str, candidates: Candidates, deadline: float) -> None:
    """Extract what time allows. `use` is that of the default probe, which is the first view."""
    probe: Tree = {"model": "probe", "model.use": use}
    default = probe | (
        _of_video(survey.video_encoders[0])
        if use == "video" and survey.video_encoders
        else {"encoder": survey.encoders[0]}
    )
    survey.views.append(View(default, is_joint=True))
    of_sound = [] if use == "video" else survey.encoders
    for encoder in [*of_sound[:1], *survey.video_encoders, *of_sound[1:]]:
        try:
            if encoder in survey.video_encoders:
                found = _video_views(
                    probe | _of_video(encoder), survey.encoders[0] if of_sound else None, candidates, deadline
                )
            else:
                found = _sound_views(probe | {"encoder": encoder}, candidates, deadline)
            survey.views += [view for view in found if view.parameters != default]
        except OutOfTime:
            survey.leave_out(encoder, "its features would not have been ready in time. Raise --time.")
        except UserError as error:
            survey.leave_out(encoder, first_line(error))


def _sound_views(probe: Tree, candidates: Candidates, deadline: float) -> list[View]:
    """The mean and the deviation of each layer, and of all layers together."""
    means = candidates(probe | {"model.use": "first"}, deadline)
    spec = means.dataset.table.inputs["first"]
    if not spec.encoder.hears_samples:  # stored embeddings
        return []
    if spec.layer_width is None:
        return [View(probe | {"model.use": use}, use == "both") for use in ("first", "second", "both")]
    every = candidates(probe | {"model.use": "first", "layers": "all"}, math.inf).dataset.table
    layers, width = len(every.parts["first"]), every.widths["first"]
    views = [
        View(probe | {"model.use": use, "layer": n + 1}, False) for use in ("first", "second") for n in range(layers)
    ]
    for use, columns in {"first": width, "second": width, "both": 2 * width}.items():
        if min(columns, len(every.row_recordings)) <= MOST_SOLVED:
            views.append(View(probe | {"model.use": use, "layers": "all"}, True))
    return views


def _video_views(probe: Tree, of_sound: str | None, candidates: Candidates, deadline: float) -> list[View]:
    """The pictures alone, and with the sound."""
    candidates(probe, deadline)
    with_sound = [View(probe | {"model.use": "all", "encoder": of_sound}, True)] if of_sound else []
    return [View(probe, False), *with_sound]
