"""Signal processing."""

from novatorch.signal import windows

__all__ = ["windows"]
