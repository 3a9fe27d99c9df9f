"""Studies on Ray Tune. A trial hands its fits to the warm workers and reports each rung; the scheduler stops it.

Each of Tune's trials is a process. Where a cluster needs more trials at once than are worth a process each, one of
Tune's stands for a batch of ours, and stops as soon as any of them leaves the race. The others join a later batch.
"""

import logging
import pickle
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, cast

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from auricle.errors import RunFailed, UserError
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.metrics import Metric
from auricle.execution.connection import put
from auricle.execution.executor import RETRIES
from auricle.execution.fitter import FitLog
from auricle.execution.ray_tasks import RayTaskExecutor
from auricle.search.race import Race, Step, run_rungs
from auricle.search.trials import Entry, OpenTrials
from auricle.storage.code import Code
from auricle.training.spec import FitSpec

MOST_PROCESSES = 8


class _Sent(NamedTuple):
    """What one of Tune's processes needs of a trial."""

    race: int
    dataset: Any  # in Ray's object store
    spec: FitSpec
    rungs: tuple[int, ...]
    is_awaited: bool  # by the others, which are raced against it


class RacingTrial(tune.Trainable):
    """Each step is a rung. The fit records are its only state, so a restarted trial is soon where it was."""

    def setup(self, config: dict[str, Any], races: list[Race]) -> None:
        self.races, self.datasets = races, dict[Any, Dataset]()
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.batch: list[_Sent] = ray.get(pickle.loads(config["batch"]))
        wanted = {one.dataset for one in self.batch}
        self.datasets = {shared: self.datasets.get(shared) or ray.get(shared) for shared in wanted}
        self.reached = 0
        return True

    def step(self) -> dict[str, Any]:
        fitter = replace(self.races[0].fitter, log=FitLog())
        steps = [
            Step(replace(self.races[race], fitter=fitter), self.datasets[dataset], spec, rungs[self.reached])
            for race, dataset, spec, rungs, _ in self.batch
        ]
        try:
            # One that others wait for is spread over all workers.
            rungs = run_rungs(steps, alone=any(one.is_awaited for one in self.batch))
        except (UserError, RunFailed) as error:  # no fault of this trial's, so the sweep stops
            return {"failure": pickle.dumps(error)}
        self.reached += 1
        variables = tuple(ray.get_runtime_context().runtime_env.env_vars().items())
        report = pickle.dumps((rungs, fitter.log, variables))
        return {"reached": self.reached, "fits": rungs[0].fits, "score": rungs[0].score, "report": report}


@dataclass
class _Driver:
    """What the searcher and the scheduler share."""

    trials: OpenTrials
    processes: int
    running: dict[str, list[Entry]] = field(default_factory=dict)  # by Tune's trial id
    reached: dict[str, int] = field(default_factory=dict)
    suggested: str | None = None  # a trial that has yet to be given a process
    failure: Exception | None = None
    datasets: dict[str, Any] = field(default_factory=dict)  # in Ray's object store, by their keys

    def send(self, batch: list[Entry]) -> bytes:
        sent = []
        for at, proposal in batch:
            _, dataset, spec = proposal.candidate
            if dataset.key not in self.datasets:
                self.datasets[dataset.key] = put(dataset, spec.codes)
            is_anchor = proposal.number == self.trials.studies[at].anchor
            sent.append(_Sent(at, self.datasets[dataset.key], spec, proposal.rungs, is_anchor))
        return ray.cloudpickle.dumps(put(sent, [code for one in sent for code in one.spec.codes]))

    @property
    def has_ended(self) -> bool:
        return bool(self.failure) or self.trials.is_over

    @property
    def batch_size(self) -> int:
        """An equal share, for each free process, of the trials that could still run."""
        free = self.processes - len(self.running)
        if self.failure or self.suggested or not free:
            return 0
        return -(-(self.trials.at_once - sum(map(len, self.running.values()))) // free)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Tune pickles its searcher and scheduler, for a restore that the records make needless


class StudySearcher(Searcher):
    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self.driver = driver

    def suggest(self, trial_id: str) -> Any:
        driver = self.driver
        try:
            batch = driver.trials.take(driver.batch_size)
            config = {"batch": driver.send(batch)} if batch else None
        except (UserError, RunFailed) as error:  # in extracting a trial's features, or in sending its code
            batch, driver.failure = [], error
        if not batch:
            return self.FINISHED if driver.has_ended else None
        driver.running[trial_id], driver.reached[trial_id], driver.suggested = batch, 0, trial_id
        return config

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if error and not self.driver.failure:
            self.driver.failure = RunFailed("A trial kept failing. Finished fits are kept; run the same command again.")

    def save(self, checkpoint_path: str) -> None:
        """The fit records are the search's whole state."""


class RacingScheduler(FIFOScheduler):
    """Tune ends a stopped trial's process unless another trial is waiting, and a new one takes seconds to start.

    So a trial that has left the race rests, and is stopped only when there is another to take its process.
    """

    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self.driver = driver

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        driver, live = self.driver, {trial.trial_id: trial for trial in tune_controller.get_live_trials()}
        resting = [trial for name, trial in live.items() if name not in driver.running]
        new, driver.suggested = live.get(driver.suggested), None
        for trial in resting if driver.has_ended else resting[: bool(new)]:
            tune_controller.stop_trial(trial)
        return new

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        driver = self.driver
        if "failure" in result:
            driver.failure = driver.failure or pickle.loads(result["failure"])
        if driver.failure:
            return self.STOP
        rungs, log, variables = pickle.loads(result["report"])
        fitter = driver.trials.studies[0].race.fitter
        fitter.log.add(log)
        cast(RayTaskExecutor, fitter.executor).variables = variables  # so that the finals find the workers warm
        if trial.trial_id not in driver.running:  # it was restarted while it rested
            return self.NOOP
        if result["reached"] <= driver.reached[trial.trial_id]:  # a restarted trial is catching up
            return self.CONTINUE
        try:
            survivors = driver.trials.report(batch := driver.running.pop(trial.trial_id), rungs)
        except (UserError, RunFailed) as error:
            driver.failure = error
            return self.STOP
        if len(survivors) < len(batch):
            driver.trials.put_back(survivors)
            return self.NOOP
        driver.running[trial.trial_id], driver.reached[trial.trial_id] = survivors, result["reached"]
        return self.CONTINUE


class _Watcher(tune.Callback):
    def __init__(self, watch: Callable[[], None]) -> None:
        self.watch = watch

    def on_trial_result(self, result: dict[str, Any], **info: Any) -> None:
        result.pop("report", None)  # or Tune would keep it, and write it to disk

    def on_step_end(self, **info: Any) -> None:
        """Trials wait for nodes in processes of their own, whose words reach nobody."""
        with suppress(RunFailed):  # the trials give up too, and bring the reason
            self.watch()


def run_on_tune(trials: OpenTrials, spec: FitSpec, metrics: Sequence[Metric]) -> None:
    """`spec` is any trial's, and `metrics` are the user's."""
    races, processes = [study.race for study in trials.studies], min(trials.at_once, MOST_PROCESSES)
    driver = _Driver(trials, processes)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    shared = put(
        races, [*spec.codes, Code.of(metrics), *(one.code for one in races[0].fitter.dataset.table.inputs.values())]
    )
    trainable = tune.with_resources(tune.with_parameters(RacingTrial, races=shared), _beside_driver())
    with tempfile.TemporaryDirectory(prefix="auricle-tune-", ignore_cleanup_errors=True) as scratch:
        results = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=StudySearcher(driver),
                scheduler=RacingScheduler(driver),
                num_samples=-1,
                max_concurrent_trials=processes + 1,  # which lets several processes start at once
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Watcher(partial(races[0].fitter.executor.watch, spec))],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
        causes = results.errors if driver.failure else []
    if driver.failure:
        raise RunFailed(f"{driver.failure}\n{causes[0]}") if causes else driver.failure


def _beside_driver() -> Any:
    """Trials stay on the driver's node and hold no CPU, so they can't starve their own fits."""
    node = ray.get_runtime_context().get_node_id()
    bundle = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    return tune.PlacementGroupFactory([bundle], bundle_label_selector=[{"ray.io/node-id": node}])
