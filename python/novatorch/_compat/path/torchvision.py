"""Stands in for torchvision: see novatorch._compat.alias."""

from novatorch._compat import alias

alias.install("torchvision")
