"""Which GPU this process may use, without importing torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

# A card's number among those that the process sees; None for the processor alone; "any" for a card if there is one.
Card = int | Literal["any"] | None

DEVICE_FILES, PCI_DEVICES = Path("/dev"), Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"

_given = ContextVar[Card]("card", default="any")


@contextmanager
def given(card: Card) -> Iterator[None]:
    """An executor says so around each piece of work."""
    token = _given.set(card)
    try:
        yield
    finally:
        _given.reset(token)


def current() -> Card:
    return _given.get()


def hidden() -> bool:
    """Whether CUDA_VISIBLE_DEVICES is set to name no card, as "" and -1 do."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()
    return not (named[:1].isdigit() or named.startswith(("GPU-", "MIG-")))


def present() -> bool:
    """Whether there is a physical NVIDIA card that is meant for this process, working or not."""
    if any(os.access(file, os.R_OK | os.W_OK) for file in DEVICE_FILES.glob("nvidia[0-9]*")):
        return True
    return any(map(_lacks_its_driver, PCI_DEVICES.glob("*")))


def _lacks_its_driver(device: Path) -> bool:
    """A card that has a driver and no device file is kept from this container or job, or lent to a virtual machine."""
    vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
    driver = (device / "driver").resolve().name
    return vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CLASS) and driver not in ("nvidia", "vfio-pci")
