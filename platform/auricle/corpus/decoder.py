"""Running decoders in a child process, so that a file which crashes one takes nothing else with it."""

import inspect
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar

from auricle import limits
from auricle.corpus.media import Unreadable
from auricle.storage.files import in_threads

STALL_SECONDS = 300
JOBS_FOR_A_PROCESS = 50  # fewer don't repay its start

T = TypeVar("T")


class Decoder:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        if self._process is not None and self._process.poll() is None:
            return
        self.close()
        ours, theirs = socket.socketpair()
        with theirs:
            program = f"import sys; sys.path = sys.argv[1:]; from {__name__} import serve; serve({theirs.fileno()})"
            self._process = subprocess.Popen(
                [sys.executable, "-c", program, *sys.path], pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
            )
        self._pipe = Connection(ours.detach())

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._pipe.close()
            self._process = None

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        (result,) = self._retrying(function, arguments)
        return result

    def stream(self, function: Callable[..., Iterator[T]], *arguments: object) -> Iterator[T]:
        return self._retrying(function, arguments)

    def _retrying(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> Iterator[Any]:
        """A process can die for reasons of its own, so only a second death is blamed on the file."""
        delivered = 0
        for last_try in (False, True):
            self.start()
            assert self._process
            try:
                for number, item in enumerate(self._request(function, arguments)):
                    if number == delivered:
                        delivered += 1
                        yield item
                return
            except (EOFError, ConnectionError):
                code = self._process.wait()
                if last_try:
                    cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
                    raise Unreadable(f"it crashed the decoder ({cause})") from None
            except GeneratorExit:
                self.close()  # the rest of the answer is still in the pipe
                raise

    def _request(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> Iterator[Any]:
        self._pipe.send((function, arguments))
        while True:
            if not self._pipe.poll(STALL_SECONDS):
                self.close()
                raise Unreadable(f"it stalled the decoder for {STALL_SECONDS} s")
            kind, item = self._pipe.recv()
            if kind == "end":
                return
            if kind == "error":
                raise Unreadable(item)
            yield item


def in_decoders(
    function: Callable[..., Any], jobs: Sequence[tuple[object, ...]], processes: int | None = None
) -> Iterator[Any]:
    """Each job's result, or its `Unreadable`, with so many decoder `processes`, or else one for each core."""
    own = threading.local()
    with ExitStack() as stack:

        def run(job: tuple[object, ...]) -> Any:
            if not hasattr(own, "decoder"):
                own.decoder = stack.enter_context(Decoder())
            try:
                return own.decoder.call(function, *job)
            except Unreadable as error:
                return error

        yield from in_threads(run, jobs, min(processes or limits.cores(), 1 + len(jobs) // JOBS_FOR_A_PROCESS))


def serve(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pipe = Connection(descriptor)
    try:
        while True:
            _answer(pipe, *pipe.recv())
    except (EOFError, ConnectionError):
        return


def _answer(pipe: Connection, function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
    try:
        result = function(*arguments)
        for item in result if inspect.isgenerator(result) else [result]:
            pipe.send(("item", item))
    except Exception as error:
        pipe.send(("error", str(error) if isinstance(error, Unreadable) else f"decoding failed ({error!r})"))
    else:
        pipe.send(("end", None))
