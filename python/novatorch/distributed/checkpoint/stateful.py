"""Objects that a checkpoint saves and loads through their own methods."""

from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Stateful(Protocol):
    """Such as a module, an optimizer or a scheduler."""

    def state_dict(self) -> dict[str, Any]:
        """What to save. Loading fills it, and passes it to `load_state_dict`."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes up what was loaded."""
