"""oneDNN, which programs ask about and novatorch does not use.

Its settings only permit less precision, and float32 on the CPU always keeps all of it.
"""

from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

enabled = True
fp32_precision = "none"
matmul, conv, rnn = (SimpleNamespace(fp32_precision="none") for _ in range(3))


def is_available() -> bool:
    return False


def flags(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    """A block with other settings, which change nothing here."""
    return nullcontext()
