"""Finding the features that the store lacks, and computing them in one process. An executor says where."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from auricle.corpus.decoder import Decoder
from auricle.corpus.media import Recording, Unreadable
from auricle.errors import UserError
from auricle.features.spec import FeatureSpec
from auricle.features.store import Encoded, FeatureStore, clip_keys
from auricle.storage.files import is_remote
from auricle.storage.provenance import provenance
from auricle.storage.workspace import Workspace

if TYPE_CHECKING:
    from auricle.features.pipeline import Pipeline

RECORDINGS_PER_BATCH = 48
BATCHES_PER_WORKER = 4  # at least, so that they end together
SHARD_BYTES = 32 << 20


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

    def batches(self, workers: int) -> list[list[list[Clip]]]:
        size = min(RECORDINGS_PER_BATCH, -(-len(self.missing) // (BATCHES_PER_WORKER * workers)))
        work = [self.missing[row] for row in sorted(self.missing)]
        return [work[at : at + size] for at in range(0, len(work), size)]


def plan_extraction(recordings: list[Recording], specs: Iterable[FeatureSpec], workspace: Workspace) -> ExtractionPlan:
    plan = ExtractionPlan({spec.folder: spec for spec in specs}, {}, {})
    by_sources: dict[tuple[Recording, ...], list[str]] = {}
    for folder, spec in plan.specs.items():
        sources = tuple(map(spec.encoder.source, recordings))
        if sources not in by_sources:
            by_sources[sources] = clip_keys(list(sources))
        plan.keys[folder] = by_sources[sources]
        seen = set(FeatureStore(workspace, folder).index()["clip"])
        for row, (key, source) in enumerate(zip(plan.keys[folder], sources)):
            if key not in seen:
                seen.add(key)
                plan.missing.setdefault(row, []).append(Clip(folder, key, source))
    return plan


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
        for _, _, source in clips:
            if not is_remote(source.path) and not os.path.exists(source.path):
                raise UserError(f"A worker can't see {source.path}. On a cluster, put recordings in shared storage.")
        unreadable: dict[str, str] = {}
        for folder, spec in self.specs.items():
            if own := [clip for clip in clips if clip.folder == folder]:
                with spec.code.running(), hardware.computing(self.threads):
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
        unreadable, size = {}, 0
        for clip, result in zip(clips, pipeline.run(clip.source for clip in clips)):
            if isinstance(result, Unreadable):
                unreadable[clip.key] = str(result)
                continue
            shard.append((clip.key, str(clip.source), result))
            size += sum(chunk.values.nbytes for chunk in result)
            if size > SHARD_BYTES:
                store.write(shard, made)
                shard, size = [], 0
        if shard:
            store.write(shard, made)
        return unreadable
