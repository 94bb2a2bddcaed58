"""How novatorch is set up on this machine."""

from novatorch import _C


def show() -> str:
    """The version, and the threads of CPU ops. `novatorch doctor` tells the rest."""
    return f"novatorch {_C.VERSION}\n  - {parallel_info()}\n  - Build settings: USE_MKL=OFF\n"


def parallel_info() -> str:
    return f"{_C.get_num_threads()} threads for CPU ops"
