"""Stands in for torch under `novatorch run`."""

from novatorch import _aliases

_aliases.install("torch")
