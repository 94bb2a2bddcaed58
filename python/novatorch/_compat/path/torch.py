"""Stands in for torch under `novatorch run`."""

from novatorch._compat import alias

alias.install("torch")
