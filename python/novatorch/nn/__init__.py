"""Layers, losses and containers, with PyTorch's names."""

# ruff: noqa: F401, F403
from novatorch.nn import attention, functional, init, modules, parallel, parameter, utils
from novatorch.nn.modules import *
from novatorch.nn.parallel import DataParallel
from novatorch.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter
