"""Stands in for torch: see novatorch._compat.alias."""

from novatorch._compat import alias

alias.install("torch")
