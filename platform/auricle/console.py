"""Notes and progress, on standard error."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_EVERY_SECONDS, PAINT_EVERY_SECONDS = 15, 0.1

_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, force_jupyter=False)
_showing = ContextVar("showing", default=False)


def say(message: str) -> None:
    _stderr.print(message, soft_wrap=True)


@contextmanager
def redirected(descriptor: int, target: int) -> Iterator[None]:
    """Send a file descriptor elsewhere, for native code and child processes too."""
    sys.stdout.flush()
    kept = os.dup(descriptor)
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, descriptor)
        os.close(kept)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar. A notebook or a job's log gets a line now and then instead.

    One inside another is silent.
    """
    if _showing.get():
        yield lambda count: None
        return
    token = _showing.set(True)
    try:
        with _bar(title, total) if sys.stderr.isatty() else _lines(title, total) as advance:
            yield advance
    finally:
        _showing.reset(token)


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    columns = TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    # Nothing repaints or redirects in the background, so that a debugger's prompt can share the terminal.
    bar = Progress(
        *columns,
        console=_stderr,
        speed_estimate_period=600,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task, painted = bar.add_task(title, total=total), 0.0

    def advance(count: int) -> None:
        nonlocal painted
        bar.advance(task, count)
        if count > 1 or time.monotonic() - painted > PAINT_EVERY_SECONDS:
            bar.refresh()
            painted = time.monotonic()

    with bar:
        yield advance


@contextmanager
def _lines(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    done = 0
    started = logged = time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        now = time.monotonic()
        if done and now - logged > LOG_EVERY_SECONDS:
            logged = now
            left = f"/{total}, about {duration((now - started) * (total - done) / done)} left" if total else ""
            say(f"{title}: {done}{left}")

    yield advance
    say(f"{title}: {done} in {duration(time.monotonic() - started)}")
