"""Starting or joining Ray, and sending things to its workers."""

import atexit
import logging
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from auricle import errors
from auricle.console import redirected
from auricle.errors import UserError, first_line
from auricle.execution.executor import RETRIES
from auricle.execution.private_ray import keep_to_loopback, private_environment, share_of_machine, without_services
from auricle.storage.code import Code

_QUIET = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_DEDUP_LOGS_SKIP_REGEX": r"Task \S+ failed\. There are \d+ retries",  # each would come with a traceback
    "RAY_DISABLE_IMPORT_WARNING": "1",
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",
    "RAY_SCHEDULER_EVENTS": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


def start(address: str | None) -> None:
    """Use the running Ray, join the one at an address, or start a private one."""
    address = address or os.environ.get("RAY_ADDRESS") or None
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    # By default, a task that Ray's memory monitor kills is retried for ever, and its stack would never be halved.
    os.environ.setdefault("RAY_task_oom_retries", str(RETRIES))
    private = address in (None, "local")
    if private or str(address).startswith(("127.", "localhost")):
        keep_to_loopback()
    import ray

    if ray.util.client.ray.is_connected():
        _refuse_from_outside("This program is connected through Ray Client")
    if ray.is_initialized():
        return
    if "://" in str(address):
        kind = "Ray Client" if str(address).startswith("ray://") else "a dashboard"
        _refuse_from_outside(f"{address}, from --address or RAY_ADDRESS, is the address of {kind}")
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    # Ray would leave its own debugger set, which fails in any process that has no Ray.
    debugger = {"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT", "")}
    if private:
        with _environment(private_environment() | debugger), _muted(), without_services():
            ray.init(address="local", include_dashboard=False, **share_of_machine(), **quiet)
        atexit.register(ray.shutdown)  # before Ray's own hook, which first sleeps for log messages
        return
    try:
        with _environment(debugger), _muted():
            ray.init(address=address, **quiet)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"The Ray cluster at {address} can't be joined: {error} Check --address.") from None


def _refuse_from_outside(cause: str) -> None:
    raise UserError(
        f"{cause}, but Auricle must run on one of the cluster's nodes. Send it there with `ray job submit --address "
        "http://HEAD:8265 -- auricle ...`. On a node, give --address auto; to use this machine alone, --address local."
    )


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _muted() -> Iterator[None]:
    """Ray's native code announces itself on both streams, whatever its log level."""
    with open(os.devnull, "wb") as nowhere, redirected(1, nowhere.fileno()), redirected(2, nowhere.fileno()):
        yield


def put(value: object, codes: Iterable[Code]) -> Any:
    """Put `value` in Ray's object store, together with the user's code in it, as that code is now."""
    import ray

    for name in {name for code in codes for name in code.modules} & sys.modules.keys():
        ray.cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        return ray.put(value)
    except (TypeError, pickle.PicklingError) as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(
            f"Your code can't be sent to Ray's workers: {cause}. Make such objects inside the function that uses "
            "them, or run with --local."
        ) from None


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a worker's own message in place of the traceback that Ray wraps it in."""
    try:
        yield
    except Exception as error:
        pending: list[object] = [error]
        while pending:
            cause = pending.pop()
            if isinstance(cause, Exception) and type(cause).__module__ == errors.__name__:
                raise cause from None
            if cause is not None:
                pending += [getattr(cause, "cause", None), getattr(cause, "__cause__", None)]
                pending += getattr(cause, "worker_failures", {}).values()
        raise
