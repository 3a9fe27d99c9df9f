"""Finding the features that the store lacks, and computing them in one process. An executor says where."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from auricle.corpus.decoder import Decoder
from auricle.corpus.media import Recording, Unreadable
from auricle.features.spec import FeatureSpec
from auricle.features.store import Encoded, FeatureStore, clip_keys
from auricle.storage.files import is_remote, require_visible
from auricle.storage.provenance import provenance
from auricle.storage.stamps import stamps
from auricle.storage.workspace import Workspace

if TYPE_CHECKING:
    from auricle.features.pipeline import Pipeline

BATCH_SECONDS = 10
FEWEST_IN_A_BATCH = 48
MOST_BATCHES = 500  # enough for progress to show, however slow the encoder
BATCHES_PER_WORKER = 4  # at least, so that they end together
SHARD_BYTES = 32 << 20
SHARD_SECONDS = 120  # of work, which an interruption may lose
# Rough speeds of one processor. They only size batches.
FILE_SECONDS, OBJECT_SECONDS = 0.002, 0.02  # to open one
BYTES_A_SECOND = {"array": 50e6, "decoding": 2e6, "network": 30e3}


class Clip(NamedTuple):
    """A recording that one folder of features lacks."""

    folder: str
    key: str
    source: Recording


class Extracted(NamedTuple):
    """What came of one batch."""

    recordings: int
    unreadable: dict[str, str]  # a cause for each such clip's key


@dataclass(frozen=True)
class ExtractionPlan:
    specs: dict[str, FeatureSpec]  # by their folders
    keys: dict[str, list[str]]  # for each folder, each recording's key
    missing: dict[int, list[Clip]]  # what each recording still needs
    seconds: float = math.inf  # a guess at how long that takes one worker

    def batches(self, workers: int) -> list[list[list[Clip]]]:
        """Large where the work is quick, since each batch ends a shard."""
        count = len(self.missing)
        wanted = max(FEWEST_IN_A_BATCH, count / MOST_BATCHES, count * BATCH_SECONDS / self.seconds)
        size = math.ceil(min(wanted, count / (BATCHES_PER_WORKER * workers)))
        work = [self.missing[row] for row in sorted(self.missing)]
        return [work[at : at + size] for at in range(0, len(work), size)]


def plan_extraction(
    recordings: list[Recording],
    specs: Iterable[FeatureSpec],
    workspace: Workspace,
    hashed: Mapping[str, str] | None = None,
) -> ExtractionPlan:
    plan = ExtractionPlan({spec.folder: spec for spec in specs}, {}, {})
    for folder, spec in plan.specs.items():
        sources = list(map(spec.encoder.source, recordings))
        plan.keys[folder] = clip_keys(sources, hashed)
        seen = set(FeatureStore(workspace, folder).index()["clip"].tolist())
        for row, (key, source) in enumerate(zip(plan.keys[folder], sources)):
            if key not in seen:
                seen.add(key)
                plan.missing.setdefault(row, []).append(Clip(folder, key, source))
    return plan


def with_guessed_seconds(plan: ExtractionPlan) -> ExtractionPlan:
    """From the sizes of the files. A file's stretches share its bytes."""
    clips = [clip for needed in plan.missing.values() for clip in needed]
    found = stamps(clip.source.path for clip in clips)
    sizes = Counter[str]()
    for folder, path in {(clip.folder, clip.source.path) for clip in clips if clip.source.path in found}:
        sizes[folder] += found[path].size
    reading = sum(size / BYTES_A_SECOND[_kind_of_work(plan.specs[folder])] for folder, size in sizes.items())
    opening = sum(OBJECT_SECONDS if is_remote(clip.source.path) else FILE_SECONDS for clip in clips)
    return replace(plan, seconds=opening + reading)


def _kind_of_work(spec: FeatureSpec) -> str:
    return "array" if spec.encoder.name == "precomputed" else "network" if spec.encoder.uses_gpu else "decoding"


class Extractor:
    """It stores its own shards, so that whatever stops the run, finished ones are kept."""

    def __init__(self, specs: dict[str, FeatureSpec], workspace: Workspace, threads: int | None) -> None:
        self.specs, self.workspace, self.threads = specs, workspace, threads
        self.decoder = Decoder()
        self.decoder.start()
        self.pipelines: dict[str, Pipeline] = {}

    def extract(self, batch: list[list[Clip]]) -> Extracted:
        from auricle import hardware

        self.workspace.require_visible()
        clips = [clip for needed in batch for clip in needed]
        for clip in clips:
            require_visible(clip.source.path)
        unreadable: dict[str, str] = {}
        for folder, spec in self.specs.items():
            if own := [clip for clip in clips if clip.folder == folder]:
                with spec.code.running(), spec.encoder.placed(), hardware.computing(self.threads):
                    unreadable |= self._encode(spec, own)
        return Extracted(len(batch), unreadable)

    def _encode(self, spec: FeatureSpec, clips: list[Clip]) -> dict[str, str]:
        from auricle import hardware
        from auricle.features.pipeline import Pipeline

        if spec.folder not in self.pipelines:
            self.pipelines[spec.folder] = Pipeline(spec, self.decoder)
        pipeline, store = self.pipelines[spec.folder], FeatureStore(self.workspace, spec.folder)
        made = provenance(spec.code, hardware.device_name(pipeline.device), pipeline.precision)
        shard: list[tuple[str, str, list[Encoded]]] = []
        unreadable, size, begun = {}, 0, time.monotonic()
        for clip, result in zip(clips, pipeline.run(clip.source for clip in clips)):
            if isinstance(result, Unreadable):
                unreadable[clip.key] = str(result)
                continue
            shard.append((clip.key, str(clip.source), result))
            size += sum(chunk.values.nbytes for chunk in result)
            if size > SHARD_BYTES or time.monotonic() - begun > SHARD_SECONDS:
                store.write(shard, made)
                shard, size, begun = [], 0, time.monotonic()
        if shard:
            store.write(shard, made)
        return unreadable
