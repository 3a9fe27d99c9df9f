"""Ray Tune runs the trials. Each is one configuration, which hands its fits to the warm workers."""

import logging
import pickle
import tempfile
from typing import Any

from auricle.errors import RunFailed, UserError
from auricle.evaluation.runner import Runner
from auricle.search.racing import Course
from auricle.search.study import Entry, Study

TRIAL_RESTARTS = 3
_HEAD = "node:__internal_head__"


def _trial(config: dict[str, Any], course: Course, runner: Runner) -> None:
    from ray import tune

    own = runner.counted_apart()
    own.sharers = config["sharers"]
    try:
        result: object = course.race(own, *pickle.loads(config["entry"])), own.tally
    except (UserError, RunFailed) as error:
        result = error
    tune.report({"result": pickle.dumps(result)})


def run_study(study: Study) -> None:
    if (entry := study.next_to_train()) is not None:
        _tune(study, entry)


def _own_node() -> dict[str, float]:
    """Trials stay beside the driver and hold no CPU, so they can't starve their own fits."""
    import ray

    (node,) = (node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    return {_HEAD if _HEAD in node["Resources"] else f"node:{node['NodeManagerAddress']}": 0.001}


def _tune(study: Study, first: Entry) -> None:
    _ = study.runner.features  # shared once, here, so that it outlives each trial
    from ray import tune

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    waiting, errors = [first], list[Exception]()

    class FromStudy(tune.search.Searcher):
        def suggest(self, trial_id: str) -> Any:
            entry = None if errors else waiting.pop() if waiting else study.next_to_train()
            if entry is None:
                return self.FINISHED if study.closed or errors else None
            return {"entry": pickle.dumps(entry), "sharers": study.concurrency if entry[1] else 1}

        def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
            lost = RunFailed("A trial's process kept dying. Finished fits are kept; run the same command again.")
            outcome = lost if error else pickle.loads(result["result"])
            if isinstance(outcome, Exception):
                errors.append(outcome)
            else:
                study.runner.tally.add(outcome[1])
                study.finish(outcome[0])

        def save(self, checkpoint_path: str) -> None:
            """The fit records are the search's whole state."""

        def __reduce__(self) -> tuple[Any, ...]:
            return tune.search.Searcher, ()  # Tune pickles its searcher, for a restore that is never used

    trainable = tune.with_parameters(_trial, course=study.course, runner=study.runner)
    with tempfile.TemporaryDirectory(prefix="auricle-tune-", ignore_cleanup_errors=True) as scratch:
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([_own_node()])),
            tune_config=tune.TuneConfig(
                search_alg=FromStudy(), num_samples=-1, reuse_actors=True, trial_dirname_creator=lambda t: t.trial_id
            ),
            run_config=tune.RunConfig(
                storage_path=scratch, verbose=0, failure_config=tune.FailureConfig(max_failures=TRIAL_RESTARTS)
            ),
        ).fit()
    if errors:
        raise errors[0]
