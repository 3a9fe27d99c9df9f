"""The command line, and the entry point of the jobs."""

import atexit
import gc
import io
import sys
from typing import Any

from auricle.errors import RunFailed, UserError


def main(arguments: list[str] | None = None, job: dict[str, Any] | None = None) -> None:
    from auricle import console
    from auricle.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="auricle", obj=job)
    except (UserError, RunFailed) as error:
        console.say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UserError) else 1)
    finally:
        atexit.register(gc.freeze)  # or Python spends a second collecting objects that are about to go anyway


def job(command: str, **defaults: Any) -> None:
    """Run a command with a job's own defaults. With no input, it runs on generated demo data."""
    main([command, *sys.argv[1:]], defaults)
