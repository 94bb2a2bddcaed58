"""The summaries that libraries make themselves, and hand to a writer's file."""

from __future__ import annotations

from tensorboardX.summary import hparams

__all__ = ["hparams"]
