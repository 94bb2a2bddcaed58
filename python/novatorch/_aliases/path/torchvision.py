"""Stands in for torchvision under `novatorch run`."""

from novatorch import _aliases

_aliases.install("torchvision")
