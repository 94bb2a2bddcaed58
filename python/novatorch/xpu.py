"""Intel's GPUs, which programs ask about and novatorch does not use."""

from novatorch.backends.mps import is_available

__all__ = ["is_available"]
