"""The older spellings of novatorch.amp, which need no device type."""

import functools
import sys
from typing import Any

from novatorch import amp
from novatorch._compat.paths import also_import_as as _also_import_as
from novatorch._core import _types


class autocast(amp.autocast):
    """novatorch.autocast("cuda", ...)."""

    def __init__(
        self, enabled: bool = True, dtype: _types.dtype | None = None, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """novatorch.amp.GradScaler("cuda", ...)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


custom_fwd = functools.partial(amp.custom_fwd, device_type="cuda")
custom_bwd = functools.partial(amp.custom_bwd, device_type="cuda")

_also_import_as(sys.modules[__name__], __name__, "autocast_mode", "grad_scaler")
