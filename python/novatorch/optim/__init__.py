"""Optimizers and learning-rate schedules, with PyTorch's names."""

# ruff: noqa: F401
from novatorch.optim import lr_scheduler
from novatorch.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam
from novatorch.optim.adaptive import Adadelta, Adagrad, RMSprop
from novatorch.optim.lbfgs import LBFGS
from novatorch.optim.lr_scheduler import LinearWarmupCosineDecay
from novatorch.optim.optimizer import Optimizer
from novatorch.optim.sgd import SGD

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "LinearWarmupCosineDecay",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
]
