"""Learning-rate schedules. Call a scheduler's `step` after the optimizer's."""

# ruff: noqa: F401
from novatorch.optim.lr_scheduler._base import (
    ChainedScheduler,
    LRScheduler,
    SequentialLR,
    _LRScheduler,
)
from novatorch.optim.lr_scheduler._cycles import (
    CosineAnnealingWarmRestarts,
    CyclicLR,
    LinearWarmupCosineDecay,
    OneCycleLR,
)
from novatorch.optim.lr_scheduler._factors import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from novatorch.optim.lr_scheduler._plateau import ReduceLROnPlateau
