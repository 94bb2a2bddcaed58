"""The top-level functions that few programs call. The package loads when one is first asked for.

Each is composed of other ops. `Tensor` has those that are methods too, through `method`.
"""

# mypy: implicit-reexport
# ruff: noqa: F403

from novatorch._core import _out, _overrides
from novatorch._core.rare import (
    arithmetic,
    aten,
    control_flow,
    counting,
    differences,
    fake_quantize,
    lowrank,
    matrices,
    placing,
    probability,
    spectrogram,
    views,
)
from novatorch._core.rare.arithmetic import *
from novatorch._core.rare.aten import *
from novatorch._core.rare.control_flow import *
from novatorch._core.rare.counting import *
from novatorch._core.rare.differences import *
from novatorch._core.rare.fake_quantize import *
from novatorch._core.rare.lowrank import *
from novatorch._core.rare.matrices import *
from novatorch._core.rare.placing import *
from novatorch._core.rare.probability import *
from novatorch._core.rare.spectrogram import *
from novatorch._core.rare.views import *

FUNCTIONS = {name: getattr(control_flow, name) for name in control_flow.__all__}
for _family in (
    arithmetic,
    aten,
    counting,
    differences,
    fake_quantize,
    lowrank,
    matrices,
    placing,
    probability,
    spectrogram,
    views,
):
    _functions = {name: getattr(_family, name) for name in _family.__all__}
    _out.accept_out(set(_functions.values()))
    _overrides.make_overridable(_functions)
    FUNCTIONS |= _functions
