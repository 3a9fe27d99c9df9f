"""Running a whole command, and noting its time and the peak memory of all its processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

SAMPLE_SECONDS = 1.5  # reading a process's memory map takes time from the command


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int  # shared pages count once
    output: str

    @property
    def result(self) -> Any:
        return json.loads(self.output)


def _memory(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(*arguments: object, env: dict[str, str] | None = None) -> Measured:
    """Run `python ARGUMENTS`."""
    importable = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(importable)} | (env or {})
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=output, stderr=errors, env=environment
        )
        while process.returncode is None:
            try:
                process.wait(SAMPLE_SECONDS)
            except subprocess.TimeoutExpired:
                peak = max(peak, _memory(psutil.Process(process.pid)))
        seconds = time.perf_counter() - started
        output.seek(0), errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{arguments} failed:\n{errors.read()[-3000:]}")
        return Measured(seconds, peak, output.read())


def auricle(*arguments: object) -> Measured:
    return measure("-m", "auricle", *arguments, "--json")
