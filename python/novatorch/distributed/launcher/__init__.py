"""Starting a function as the ranks of a job."""

from novatorch.distributed.launcher.api import LaunchConfig, elastic_launch

__all__ = ["LaunchConfig", "elastic_launch"]
