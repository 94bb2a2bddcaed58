"""The short API's functions: those of novatorch.nn.functional, and gradient clipping."""

# ruff: noqa: F401, F403
from novatorch.nn.functional import *
from novatorch.nn.utils import clip_grad_norm, clip_grad_norm_
