"""Stands in for torchvision under `novatorch run`."""

from novatorch._compat import alias

alias.install("torchvision")
