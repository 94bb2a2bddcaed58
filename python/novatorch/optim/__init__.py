"""Optimizers and learning-rate schedules, with PyTorch's names."""

# ruff: noqa: F401
from novatorch._compat.paths import also_import_as as _also_import_as
from novatorch.optim import adam, adaptive, lr_scheduler, swa_utils
from novatorch.optim._stateless import swap_in_optimizer_params_and_state
from novatorch.optim.adafactor import Adafactor
from novatorch.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam
from novatorch.optim.adaptive import Adadelta, Adagrad, RMSprop
from novatorch.optim.asgd import ASGD
from novatorch.optim.lbfgs import LBFGS
from novatorch.optim.lr_scheduler import LinearWarmupCosineDecay
from novatorch.optim.muon import Muon
from novatorch.optim.optimizer import Optimizer
from novatorch.optim.rprop import Rprop
from novatorch.optim.sgd import SGD
from novatorch.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "LinearWarmupCosineDecay",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "swap_in_optimizer_params_and_state",
]

_also_import_as(adam, __name__, "adamw", "adamax", "nadam", "radam")
_also_import_as(adaptive, __name__, "adadelta", "adagrad", "rmsprop")
