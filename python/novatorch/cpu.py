"""The CPU under the names of novatorch.cuda, for code that handles either."""

from novatorch._core import _types


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> str:
    return "cpu"


def set_device(device: _types.Device) -> None:
    """There is one CPU device, and it is always current."""


def synchronize(device: _types.Device | None = None) -> None:
    """Returns at once: work on the CPU is done when it is issued."""
