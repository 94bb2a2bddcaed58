"""The names from `typing` that older model code imports from here."""

from typing import Any, Dict, List, Optional, Tuple  # noqa: UP035

__all__ = ["Any", "Dict", "List", "Optional", "Tuple"]
