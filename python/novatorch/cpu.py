"""The CPU under the names of novatorch.cuda, for code that handles either."""

from novatorch._core import _types


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def synchronize(device: _types.Device | None = None) -> None:
    """Returns at once: work on the CPU is done when it is issued."""
