"""Where torch computes, and in which precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch

from auricle import cards, processor
from auricle.errors import UserError, first_line

PROCESSOR = torch.device("cpu")
CONTEXT_BYTES = 768 << 20  # what CUDA takes on a card for each process, before any tensor
_WITHOUT_GPU = "or use the processor alone with --set compute.gpus=0."

# What stays on the card from one piece of work to the next. It is dropped when the process moves.
kept: dict[object, Any] = {}
_last = PROCESSOR


def device() -> torch.device:
    """The device of the work in hand. The process moves there, and frees what it held on another."""
    global _last
    place = _given_device()
    if place != _last and _last.type == "cuda":
        kept.clear()
        torch.cuda.empty_cache()
    if place.type == "cuda":
        torch.cuda.set_device(place)
    _last = place
    return place


def _given_device() -> torch.device:
    card = cards.current()
    # Ray may declare GPUs on a machine that has none.
    if card is None or cards.hidden() or not (torch.cuda.is_available() or cards.present()):
        return PROCESSOR
    try:
        torch.cuda.init()
        number = torch.cuda.current_device() if card == "any" else card
        if number >= (count := torch.cuda.device_count()):
            raise UserError(
                f"Ray gave this worker GPU {number}, but its machine has {count}, numbered from 0. "
                f"Start Ray there with --num-gpus={count}, {_WITHOUT_GPU}"
            )
        return _tried(number)
    except (RuntimeError, AssertionError) as error:  # a build for processors raises the latter
        raise UserError(
            f"This machine has an NVIDIA GPU that torch {torch.__version__} can't use: {first_line(error)}. "
            f"Install a driver and a build of torch that suit the card, {_WITHOUT_GPU}"
        ) from None


@cache
def _tried(number: int) -> torch.device:
    """A card that is too old for this torch counts as available, and fails at its first kernel."""
    place = torch.device("cuda", number)
    torch.ones(1, device=place).item()
    return place


def device_name(place: torch.device) -> str:
    return f"GPU ({torch.cuda.get_device_name(place)})" if place.type == "cuda" else processor.name()


@cache
def has_bfloat16(place: torch.device) -> bool:
    if place.type == "cuda":
        return torch.cuda.get_device_capability(place) >= (8, 0)
    return processor.has_bfloat16()


def resolved(precision: str, place: torch.device) -> str:
    """bfloat16 or float32, also for `auto`."""
    if precision != "auto":
        return precision
    return "bfloat16" if has_bfloat16(place) else "float32"


def autocast(precision: str, place: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(place.type, torch.bfloat16, enabled=resolved(precision, place) == "bfloat16")


def seed(number: int, place: torch.device) -> None:
    """torch.manual_seed would seed every card, this work's or not."""
    torch.default_generator.manual_seed(number)
    if place.type == "cuda":
        torch.cuda.default_generators[place.index].manual_seed(number)


def budget(place: torch.device, share: float) -> int:
    """The bytes of tensors that a process with this share of a card may hold."""
    return max(0, int(torch.cuda.get_device_properties(place).total_memory * share) - CONTEXT_BYTES)


@contextmanager
def limited_to(place: torch.device, share: float) -> Iterator[None]:
    """Run out of memory at the end of the share, before the card's other workers do."""
    if place.type != "cuda":
        yield
        return
    before = torch.cuda.get_per_process_memory_fraction(place)
    own = budget(place, share) / torch.cuda.get_device_properties(place).total_memory
    torch.cuda.set_per_process_memory_fraction(min(before, own), place)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, place)


def trim(place: torch.device, share: float) -> None:
    """torch keeps what it has freed. Hand that back if it is more than the share."""
    if place.type == "cuda" and torch.cuda.memory_reserved(place) > budget(place, share):
        torch.cuda.empty_cache()


@contextmanager
def computing(threads: int | None = None) -> Iterator[None]:
    """Set torch up for many similar steps, and leave it as it was, since the process may be the user's."""
    place, before = device(), torch.get_num_threads()
    torch.set_num_threads(threads or before)
    # Adam's moments decay into subnormal numbers, which processors handle slowly.
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng([place] if place.type == "cuda" else []), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
