"""PyTorch's planners, which here only carry settings."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class DefaultSavePlanner:
    """Saves each part of each value once."""


@dataclass(kw_only=True)
class DefaultLoadPlanner:
    """With `allow_partial_load`, values that the checkpoint lacks stay as they are."""

    allow_partial_load: bool = False


class _EmptyStateDictLoadPlanner(DefaultLoadPlanner):
    """Fills an empty dict with all that the checkpoint has."""


def check_planner(planner: object, *known: type) -> None:
    if planner is not None and type(planner) not in known:
        raise NotImplementedError(f"got a {type(planner).__name__}; pass a {known[0].__name__}")
