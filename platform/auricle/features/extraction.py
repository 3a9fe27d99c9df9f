"""Computing the features that the store lacks, sharded over Ray Data's actors."""

import logging
import os
import pickle
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from auricle import console
from auricle.cluster.runtime import Compute, connect, plain_errors, require_shared
from auricle.cluster.storage import Workspace, is_remote
from auricle.corpus.decoder import Decoder
from auricle.corpus.media import Recording, Unreadable
from auricle.errors import RunFailed, UserError
from auricle.features.store import Encoded, FeatureStore, clip_keys
from auricle.features.view import View

RECORDINGS_PER_TASK = 48
RECORDINGS_PER_ACTOR = 12  # fewer don't repay an actor's start
ATTEMPTS = 4  # Ray Data would retry for ever a batch that kills its actor
SHARD_BYTES = 32 << 20

Job = tuple[str, str, Recording]  # the view's folder, the clip's key, the recording


@dataclass(frozen=True)
class Extracted:
    keys: dict[str, list[str]]  # each view's folder to each recording's key
    unreadable: dict[int, str]
    computed: int  # recordings for which something was missing


class Extractor:
    """An actor. It stores its own shards, so that whatever stops the run, finished ones are kept."""

    def __init__(self, views: dict[str, View], workspace: Workspace, threads: int) -> None:
        self.views, self.workspace, self.threads = views, workspace, threads
        self.decoder = Decoder()
        self.decoder.start()
        self.pipelines: dict[str, Any] = {}

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
        try:
            outcome: object = [self._extract(*pickle.loads(task)) for task in batch["task"]]
        except (UserError, RunFailed) as error:
            outcome = error
        return {"outcome": [pickle.dumps(outcome)]}

    def _extract(self, count: int, jobs: list[Job]) -> tuple[int, dict[str, str]]:
        from auricle.features.pipeline import Pipeline
        from auricle.precision import prepare_worker

        prepare_worker(self.threads)
        require_shared(self.workspace)
        for _, _, recording in jobs:
            if not is_remote(recording.path) and not os.path.exists(recording.path):
                raise UserError(f"A node of the cluster can't see {recording.path}. Put recordings in shared storage.")
        unreadable = {}
        for folder, view in self.views.items():
            mine = [(key, recording) for place, key, recording in jobs if place == folder]
            if mine and folder not in self.pipelines:
                self.pipelines[folder] = Pipeline(view, self.decoder)
            store, size = FeatureStore(self.workspace, folder), 0
            clips: list[tuple[str, str, list[Encoded]]] = []
            results = self.pipelines[folder].run(recording for _, recording in mine) if mine else []
            for (key, recording), result in zip(mine, results):
                if isinstance(result, Unreadable):
                    unreadable[key] = str(result)
                    continue
                clips.append((key, str(recording), result))
                if (size := size + sum(chunk.values.nbytes for chunk in result)) > SHARD_BYTES:
                    store.write(clips)
                    clips, size = [], 0
            if clips:
                store.write(clips)
        return count, unreadable


def missing_jobs(
    recordings: list[Recording], views: Iterable[View], workspace: Workspace
) -> tuple[dict[str, list[str]], dict[int, list[Job]]]:
    """Each view's keys, and the work that each recording still needs."""
    keys: dict[str, list[str]] = {}
    by_sources: dict[tuple[Recording, ...], list[str]] = {}
    jobs: dict[int, list[Job]] = {}
    for folder, view in {view.folder: view for view in views}.items():
        sources = tuple(map(view.encoder.source, recordings))
        if sources not in by_sources:
            by_sources[sources] = clip_keys(list(sources))
        keys[folder] = by_sources[sources]
        seen = set(FeatureStore(workspace, folder).index()["clip"])
        for row, (key, source) in enumerate(zip(keys[folder], sources)):
            if key not in seen:
                seen.add(key)
                jobs.setdefault(row, []).append((folder, key, source))
    return keys, jobs


def extract_missing(
    recordings: list[Recording], views: list[View], workspace: Workspace, compute: Compute
) -> Extracted:
    keys, jobs = missing_jobs(recordings, views, workspace)
    causes = _run([jobs[row] for row in sorted(jobs)], {v.folder: v for v in views}, workspace, compute) if jobs else {}
    unreadable = {row: causes[key] for column in keys.values() for row, key in enumerate(column) if key in causes}
    return Extracted(keys, unreadable, len(jobs))


def _rows(outcomes: Any) -> Iterator[dict[str, bytes]]:
    import ray

    try:
        yield from outcomes.iter_rows()
    except ray.exceptions.RayActorError:
        raise RunFailed(
            "An encoder's process kept dying, most likely for lack of memory. Finished features are kept. "
            "Lower chunks.seconds, or raise compute.cpus to run fewer at once."
        ) from None


def _run(work: list[list[Job]], views: dict[str, View], workspace: Workspace, compute: Compute) -> dict[str, str]:
    cluster = connect(compute, workspace)
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    for folder, view in views.items():
        FeatureStore(workspace, folder).describe(view)
    # Decoding needs processors, so several actors share a GPU.
    actors = min(cluster.slots(share_gpu=True), -(-len(work) // RECORDINGS_PER_ACTOR))
    size = min(RECORDINGS_PER_TASK, -(-len(work) // (4 * actors)))
    tasks = [
        (len(part := work[at : at + size]), [job for jobs in part for job in jobs]) for at in range(0, len(work), size)
    ]
    outcomes = ray.data.from_items([{"task": pickle.dumps(task)} for task in tasks], override_num_blocks=len(tasks))
    # Ray has deprecated max_task_retries with nothing in its place.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        outcomes = outcomes.map_batches(
            Extractor,
            fn_constructor_args=(views, workspace, compute.cpus),
            batch_size=1,
            max_task_retries=ATTEMPTS,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=actors, initial_size=actors),
            **cluster.request(share_gpu=True),
        )
    unreadable: dict[str, str] = {}
    with console.progress("Features", len(work)) as advance, plain_errors():
        for row in _rows(outcomes):
            if isinstance(outcome := pickle.loads(row["outcome"]), Exception):
                raise outcome
            for count, causes in outcome:
                unreadable |= causes
                advance(count)
    return unreadable
