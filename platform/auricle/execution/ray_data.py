"""Extraction, sharded over Ray Data's actors."""

import logging
import pickle
import warnings
from collections.abc import Iterator

import numpy as np

from auricle import processor
from auricle.errors import RunFailed, StorageError, UserError
from auricle.execution.capacity import Request
from auricle.execution.cluster import Cluster
from auricle.execution.connection import plain_errors, put
from auricle.execution.executor import RETRIES
from auricle.execution.ray_cards import on_assigned_card
from auricle.execution.worker import pause_after_storage_errors
from auricle.features.extraction import Extracted, ExtractionPlan, Extractor
from auricle.storage.workspace import Workspace

RECORDINGS_PER_ACTOR = 12  # fewer don't repay an actor's start


class _Actor(Extractor):
    def __call__(self, rows: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
        processor.keep_freed_memory()
        try:
            with pause_after_storage_errors(), on_assigned_card():
                done: object = [self.extract(pickle.loads(batch)) for batch in rows["batch"]]
        except StorageError:
            raise  # for Ray Data to retry
        except (UserError, RunFailed) as error:
            done = error
        return {"done": [pickle.dumps(done)]}


def extract(plan: ExtractionPlan, workspace: Workspace, cluster: Cluster) -> Iterator[Extracted]:
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    put(plan.specs, [spec.code for spec in plan.specs.values()])  # refuses code that can't travel, and says why
    # Decoding needs processors, so several actors share a GPU.
    uses_gpu = any(plan.specs[folder].encoder.uses_gpu for folder in _lacking(plan))
    request = cluster.request(share_gpu=True) if uses_gpu else Request(cluster.compute.cpus)
    worthwhile = -(-len(plan.missing) // RECORDINGS_PER_ACTOR)
    actors = min(cluster.slots(request), worthwhile)
    batches = plan.batches(actors)
    rows = ray.data.from_items([{"batch": pickle.dumps(batch)} for batch in batches], override_num_blocks=len(batches))
    rows.context.actor_task_retry_on_errors = [StorageError]
    # Without max_task_retries, a batch that kills its actor is retried for ever. Ray has deprecated it all the same.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        rows = rows.map_batches(
            _Actor,
            fn_constructor_args=(plan.specs, workspace, cluster.compute.cpus),
            batch_size=1,
            max_task_retries=RETRIES,
            # The pool grows into nodes that join later.
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=worthwhile, initial_size=actors),
            num_cpus=request.cpus,
            num_gpus=request.gpus,
        )
    try:
        with plain_errors():
            for row in cluster.watched(iter(rows.iter_rows()), request):
                if isinstance(done := pickle.loads(row["done"]), Exception):
                    raise done
                yield from done
    except ray.exceptions.RayActorError:
        raise RunFailed(
            "An encoder's process kept dying, most likely for lack of memory. Finished features are kept. "
            "Lower chunks.seconds, or raise compute.cpus to run fewer at once."
        ) from None


def _lacking(plan: ExtractionPlan) -> set[str]:
    return {clip.folder for clips in plan.missing.values() for clip in clips}
