"""A study on Ray Tune. A trial hands its fits to the warm workers and reports each rung; the scheduler stops it."""

import logging
import pickle
import tempfile
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from auricle.errors import RunFailed, UserError
from auricle.execution.cluster import put
from auricle.execution.executor import RETRIES
from auricle.execution.fitter import FitLog
from auricle.search.race import Race
from auricle.search.study import Proposal, Study
from auricle.storage.code import Code


class RacingTrial(tune.Trainable):
    """Each step is a rung. The fit records are its only state, so a restarted trial is soon where it was."""

    def setup(self, config: dict[str, Any], race: Race) -> None:
        self.race = race
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.race = replace(self.race, fitter=replace(self.race.fitter, log=FitLog()))
        self.parameters, self.callers, self.rungs = config["parameters"], config["callers"], iter(config["rungs"])
        return True

    def step(self) -> dict[str, Any]:
        try:
            (rung,) = self.race.run([self.parameters], next(self.rungs), self.callers)
        except (UserError, RunFailed) as error:  # no fault of this trial's, so the sweep stops
            return {"failure": pickle.dumps(error)}
        return {"fits": rung.fits, "score": rung.score, "rung": pickle.dumps((rung, self.race.fitter.log))}


@dataclass
class _Driver:
    """What the searcher and the scheduler share."""

    study: Study
    first: Proposal | None
    running: dict[str, Proposal] = field(default_factory=dict)  # by Tune's trial id
    failure: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Tune pickles its searcher and scheduler, for a restore that the records make needless


class StudySearcher(Searcher):
    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self.driver = driver

    def suggest(self, trial_id: str) -> Any:
        driver, study = self.driver, self.driver.study
        if driver.failure:
            return self.FINISHED
        proposal, driver.first = driver.first or study.next_to_train(), None
        if proposal is None:
            return self.FINISHED if study.closed else None
        driver.running[trial_id] = proposal
        callers = study.budget.concurrency if proposal.number else 1
        return {"parameters": proposal.parameters, "rungs": list(proposal.rungs), "callers": callers}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if error and not self.driver.failure:
            self.driver.failure = RunFailed("A trial kept failing. Finished fits are kept; run the same command again.")

    def save(self, checkpoint_path: str) -> None:
        """The fit records are the search's whole state."""


class RacingScheduler(FIFOScheduler):
    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self.driver = driver

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        driver = self.driver
        if "failure" in result:
            driver.failure = driver.failure or pickle.loads(result["failure"])
        if driver.failure:
            return self.STOP
        rung, log = pickle.loads(result["rung"])
        driver.study.race.fitter.log.add(log)
        try:
            return self.CONTINUE if driver.study.goes_on(driver.running[trial.trial_id], rung) else self.STOP
        except (UserError, RunFailed) as error:
            driver.failure = error
            return self.STOP


def run_on_tune(study: Study, first: Proposal) -> None:
    race, driver = study.race, _Driver(study, first)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    codes = [*race.spec(first.parameters).codes, Code.of(race.experiment.metrics)]
    trainable = tune.with_resources(tune.with_parameters(RacingTrial, race=put(race, codes)), _beside_driver())
    with tempfile.TemporaryDirectory(prefix="auricle-tune-", ignore_cleanup_errors=True) as scratch:
        trials = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=StudySearcher(driver),
                scheduler=RacingScheduler(driver),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
        causes = trials.errors if driver.failure else []
    if driver.failure:
        raise RunFailed(f"{driver.failure}\n{causes[0]}") if causes else driver.failure


def _beside_driver() -> Any:
    """Trials stay on the driver's node and hold no CPU, so they can't starve their own fits."""
    node = ray.get_runtime_context().get_node_id()
    bundle = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    return tune.PlacementGroupFactory([bundle], bundle_label_selector=[{"ray.io/node-id": node}])
