"""Finding out what a cluster may add. Ray has no call for it, but its autoscaler's command line names the file."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from auricle.execution.capacity import Autoscaler


def find_autoscaler(port: str) -> Autoscaler | None:
    """On any node: the autoscaler that runs here for the cluster whose head listens on `port`."""
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
        if "--autoscaling-config" in options and options.get("--gcs-address", "").endswith(f":{port}"):
            with suppress(psutil.Error, OSError):
                return Autoscaler.configured(
                    yaml.safe_load(_path(process, options["--autoscaling-config"]).read_text())
                )
            return Autoscaler()
    # KubeRay's runs in a container of its own, and leaves this variable in Ray's.
    return Autoscaler() if "KUBERAY_GEN_RAY_START_CMD" in os.environ else None


def _path(process: psutil.Process, given: str) -> Path:
    if given.startswith("~/"):
        return Path(process.environ()["HOME"], given[2:])
    return Path(process.cwd(), given)
