"""The failures that Auricle reports without a traceback."""

import difflib
import sys
from collections.abc import Iterable

# The processor's allocator, CUDA itself and cuBLAS say so only in the text of a RuntimeError.
_NO_MEMORY = ("DefaultCPUAllocator", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


class UserError(Exception):
    """A mistake in the input. The message gives the value, the rule and the remedy."""


class RunFailed(Exception):
    """Valid input whose training could not finish."""


class Damaged(UserError):
    """A stored file is missing or can't be parsed. Whoever can make it again treats it as absent."""


class StorageError(RunFailed):
    """Storage refused a read or a write. That may pass, so it is tried again, and never blamed on a model."""


class ModelFailed(Exception):
    """A model's own code raised an error. That fails its fits, which the next command tries again."""


class OutOfTime(Exception):
    """Features that a search can do without would not be ready within its time. Those that are finished stay."""


class Vanished(RunFailed):
    """Something that a command had stored went away while it ran. Starting the command again makes it anew."""


def out_of_memory(error: BaseException) -> bool:
    torch = sys.modules.get("torch")
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _NO_MEMORY)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to be the cause in a message."""
    return str(error).strip().partition("\n")[0][:300].rstrip(". ") or type(error).__name__


def listing(items: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    names = [str(item) for item in items]
    rest = f"{separator}and {len(names) - most} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest


def bullets(items: Iterable[object], most: int = 20) -> str:
    return "\n  " + listing(items, most, "\n  ") + "\n"


def choose_from(name: str, options: Iterable[str]) -> str:
    """The remedy for an unknown name."""
    known = list(options)
    folded = {option.casefold(): option for option in known}
    close = [folded[found] for found in difflib.get_close_matches(name.casefold(), folded, n=1)]
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {listing(known, 30)}."
