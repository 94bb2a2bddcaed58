"""Finding the step of a backward pass that first gives NaN."""

from novatorch import _C


class set_detect_anomaly:
    """Sets the check at once. As a context manager, it restores the old setting afterwards."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = _C.is_anomaly_enabled()
        _C.set_anomaly_enabled(bool(mode and check_nan))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _C.set_anomaly_enabled(self._outer)


class detect_anomaly:
    """Inside the block, a backward step that gives NaN raises an error that names it."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan

    def __enter__(self) -> None:
        self._setting = set_detect_anomaly(True, self._check_nan)

    def __exit__(self, *exception: object) -> None:
        self._setting.__exit__()
